"""The classes that Ray runs as actors, one for each role, under the names that its dashboard shows.

They import their roles only in `start`. So a worker says at once where it landed, and a shard never loads torch.
"""

import os
import time

import ray

from brickyard.cluster.actor_loop import ActorLoop
from brickyard.cluster.controls import ActorControl, LearnerControl, Location
from brickyard.cluster.pages import split
from brickyard.cluster.shipping import CodeLocation
from brickyard.cluster.spare_cpus import NodeLoad
from brickyard.core import stalls
from brickyard.core.errors import BadInput
from brickyard.core.heap import release_free_memory
from brickyard.core.messages import InsertReply, NotYet, SampleRequest, Served, Version
from brickyard.core.process_variables import VISIBLE_GPUS
from brickyard.core.reports import ActorReport, LearnerReport, ReplayReport, Times
from brickyard.core.spec import RunSpec
from brickyard.core.user_code import our_fingerprint

CODE = our_fingerprint()  # taken at the import, as the files may have changed by the time a worker is forked
LOG_SECONDS = 10.0
# An actor breaks off a hung environment this long before the driver would give up on it, so that it can say where.
STALL_MARGIN_SECONDS = 4.0


def _break_off(stall: stalls.Stall) -> None:
    """Interrupt an environment that hangs."""
    stalls.warn_once(stall)  # to the actor's log, in case the environment cannot be interrupted
    stalls.interrupt(stall)


class Host:
    """Gives every role's Ray actor its name, its location, its CPU times and its log."""

    def __init__(self, title: str, code_location: CodeLocation, gpus: str | None) -> None:
        """Unless `gpus` is None, the worker sees only the GPUs that it lists."""
        # Ray lets a worker see all of its node's GPUs. They can be hidden only before torch or a user's code runs.
        if gpus is not None:
            os.environ[VISIBLE_GPUS] = gpus
        self._title = title
        self._logged_at = time.monotonic()
        self._cpu_seconds: float | None = None
        self._code_location = code_location
        self._node_load = NodeLoad()

    def __repr__(self) -> str:
        return self._title

    def locate(self) -> Location:
        node_id = ray.get_runtime_context().get_node_id()
        return Location(node_id, ray.util.get_node_ip_address(), os.getpid(), CODE, os.environ.get(VISIBLE_GPUS, ""))

    def _add_cpu_time(self, times: Times) -> None:
        """Add the CPU time of this process, and of its node, since the last report. Starting up does not count."""
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        times["cpu"] = 0.0 if before is None else self._cpu_seconds - before
        times["node_busy"] = self._node_load.share() * times["total"]

    def _every_few_seconds(self, times: Times, line: str) -> None:
        """If it is due, log the line and give freed memory back to the system.

        The log is the only place where the dashboard shows a worker's live numbers.
        """
        if time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            print(f"{time.strftime('%H:%M:%S')} {line}, busy {times['busy'] / times['total']:.0%}", flush=True)
            release_free_memory()


class Actor(Host):
    """Hosts an actor, which plays the environments."""

    def start(self, spec: RunSpec, incarnation: int) -> None:
        from brickyard.actors import actor

        self._code_location.make_importable()
        try:
            self.loop = ActorLoop(actor.Actor(spec, incarnation, time.perf_counter), spec, incarnation)
        except (BadInput, OSError) as error:
            if isinstance(error.__cause__ or error, OSError):
                raise BadInput(f"{error}. If the file is missing on this node, name it in env.files") from error
            raise
        self._ready_torch(spec)
        os.nice(4)  # so that the learner comes first where CPUs are short. Doing it sooner would slow the start

    def run_for(self, control: ActorControl) -> ActorReport:
        silence = self.loop.silence_seconds
        with stalls.handling(max(0.6 * silence, silence - STALL_MARGIN_SECONDS), _break_off):
            report = self.loop.run_for(control)
        self._add_cpu_time(report.times)
        epsilons = f"epsilon {report.epsilons.min():.3g} to {report.epsilons.max():.3g}"
        weights = f"weights of update {report.version.update:,}" if report.version else "no weights yet"
        self._every_few_seconds(report.times, f"{self.loop.actor.steps:,} steps, {epsilons}, {weights}")
        return report

    def close(self) -> None:
        if hasattr(self, "loop"):
            self.loop.actor.close()

    def _ready_torch(self, spec: RunSpec) -> None:
        """Set torch to one thread, and compile the network's kernels before the first step is timed."""
        import torch

        from brickyard.networks.torsos import SPARSE_FROM_SAMPLES, choose_kernels_by_timing, compile_kernels
        from brickyard.networks.tracing.trace import compile_trace_kernels

        torch.set_num_threads(1)
        if self.loop.actor.policy.is_traced:
            compile_trace_kernels(backward=False)
        if spec.settings.actors.envs >= SPARSE_FROM_SAMPLES and not spec.settings.actors_use_the_gpu:
            with torch.no_grad():
                compile_kernels(self.loop.actor.policy.network)
        choose_kernels_by_timing(self.loop.actor.policy.network)


class ReplayServer(Host):
    """Hosts one shard of the replay."""

    def start(self, spec: RunSpec, incarnation: int) -> None:
        from brickyard.replay_server import server

        self.server = server.ReplayServer(spec, incarnation, time.perf_counter)

    def insert(self, message: bytes, version: Version | None, actor: int) -> InsertReply:
        return self.server.insert(message, version, actor)

    def sample(self, request: SampleRequest) -> Served | NotYet:
        return self.server.sample(request)

    def page(self, keys: range | None) -> list[range | bytes]:
        """Return the keys that are still to be saved, followed by the pieces of the next page of a checkpoint."""
        message, rest = self.server.page(keys)
        return [rest, *split(message)]

    def restore(self, *pieces: bytes) -> None:
        self.server.restore(b"".join(pieces))

    def report(self, actors: list[int]) -> ReplayReport:
        """Tell the shard which actors are alive, by their incarnations, and return its report."""
        self.server.set_actors(actors)
        report = self.server.report()
        self._every_few_seconds(report.times, f"{report.table.size:,} steps in {report.table.bytes / 1e6:,.1f} MB")
        return report


class Learner(Host):
    """Hosts the learner."""

    def start(self, spec: RunSpec, incarnation: int, *start: bytes | None) -> None:
        from brickyard.cluster.learner_loop import LearnerLoop

        self._code_location.make_importable()
        self.loop = LearnerLoop(spec, incarnation, *start)

    def run_for(self, control: LearnerControl) -> tuple[LearnerReport, Version]:
        report = self.loop.run_for(control)
        self._add_cpu_time(report.times)
        loss = f", loss {report.sums['loss'] / report.updates:.3g}" if report.updates else ""
        self._every_few_seconds(report.times, f"update {self.loop.learner.version.update:,} on {report.hardware}{loss}")
        return report, self.loop.published.version

    def weights(self) -> bytes:
        return self.loop.learner.weights()

    def state(self) -> bytes:
        return self.loop.learner.state()
