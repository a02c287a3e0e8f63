"""Keeps a run's workers alive by starting, watching and replacing them."""

import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import TYPE_CHECKING, Any

from brickyard.cluster.controls import Shards
from brickyard.cluster.pages import split
from brickyard.cluster.worker import Process, Worker
from brickyard.core.errors import EnvironmentLost, NonFinite, RunFailed, WorkerLost, WorkerRaised
from brickyard.core.user_code import our_fingerprint
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.training.helpers import HelperThread
from brickyard.training.run import Run

if TYPE_CHECKING:
    from brickyard.cluster.placement import Placement
    from brickyard.cluster.runtime import RayRuntime

PAGES_IN_FLIGHT = 16
SHARDS_PER_ACTOR = 3
SURVEY_SECONDS = 2.0
OVERDUE_SECONDS = 10.0
SLOW_START_SECONDS = 40.0  # a process that has its CPU may take this long to answer on a crowded node
REMINDER_SECONDS = 60.0
STARTUP_PATIENCE = 6  # times `cluster.silence_seconds`: importing torch on a crowded node is slow
BUILDING_PATIENCE = 3  # times what the driver would take to make an actor's environments
ABOUT_A_GPU = re.compile(r"\b(cuda|gpu|egl)", re.IGNORECASE)


class Fleet:
    """Holds a run's learner, shards and actors, and sees that each has a process that answers."""

    def __init__(
        self, run: Run, runtime: "RayRuntime", placement: "Placement", name: str, hear: Callable[[Worker, Any], None]
    ) -> None:
        """Make a fleet with no process yet. `hear` will be called with each answer of a worker that is ready."""
        self._run = run
        self._runtime = runtime
        self._placement = placement
        self._reader = HelperThread("restore")
        self._name = name
        self._hear = hear
        self._code = our_fingerprint()
        self.learner = Worker("learner", 0)
        self.shards = [Worker("replay", index) for index in range(run.settings.replay.shards)]
        self.actors: list[Worker] = []
        self._listened_at = self._surveyed_at = time.monotonic()
        self._closing: list[tuple[Any, Any, float]] = []  # each closing actor's handle, call and deadline
        self._complaint: tuple[str, float] = ("", 0.0)

    @property
    def workers(self) -> list[Worker]:
        return [self.learner, *self.shards, *self.actors]

    def shards_of(self, rank: int, actors: int) -> Shards:
        """Return the shards that the actor of this rank, among `actors`, sends its steps to.

        Each actor gets only a few, or a large fleet would have more connections than a node allows. Neighbouring
        actors' shards overlap, so the actors that one shard pauses make up for the slow ones of the next.
        """
        count = len(self.shards)
        first, width = rank * count // actors, max(SHARDS_PER_ACTOR, 2 * -(-count // actors))
        mine = (worker for worker in self.shards if (worker.index - first) % count < width)
        return {
            process.incarnation: process.handle for worker in mine if (process := worker.ready)
        } or self.ready_shards()

    def ready_shards(self) -> Shards:
        return {process.incarnation: process.handle for worker in self.shards if (process := worker.ready)}

    def staff(self, actors: int) -> None:
        """Start the workers that are missing, for a fleet of this many actors.

        The learner is placed first, so that actors cannot take the CPU that it needs.
        """
        has_room = self.learner.placed or self._placement.need_not_wait
        self.actors += [Worker("actor", index) for index in range(len(self.actors), actors)]
        for worker in self.actors:
            unwanted = (worker.index >= actors and not worker.ready) or self._is_on_another_gpu(worker)
            if worker.process and (unwanted or not (worker.placed or has_room)):
                self.dismiss(worker)
        while len(self.actors) > actors and not self.actors[-1].process:
            self.actors.pop()
        now = time.monotonic()
        for worker in [self.learner, *self.shards, *self.actors[:actors]] if has_room else [self.learner]:
            if not worker.process and now >= worker.not_before:
                self._create(worker)
        if now - self._surveyed_at >= SURVEY_SECONDS:
            self._surveyed_at = now
            self._survey(now)

    def listen(self, seconds: float) -> None:
        """Wait, take every answer that has come, and give up on workers that are dead or silent."""
        time.sleep(seconds)
        self._reap()
        calls = [call for worker in self.workers if worker.process for call in worker.process.calls]
        answered = self._runtime.finished(calls)
        now, silence = time.monotonic(), self._run.settings.cluster.silence_seconds
        # If the driver itself was suspended, as by a laptop's lid, the silence is not the workers' fault.
        dozed, self._listened_at = now - self._listened_at > silence / 2, now
        for worker in self.workers:
            while (process := worker.process) and process.calls and process.calls[0] in answered:
                self._collect(worker, process, now)
            if process := worker.placed:
                if process.reading and process.reading.done():
                    self._go_on_starting(worker, process, now)
                building = BUILDING_PATIENCE * self._building_seconds * (worker.role == "actor")
                patience = silence if worker.ready else STARTUP_PATIENCE * silence + building
                if dozed or not process.calls:
                    process.heard_at = now
                elif now - process.heard_at > patience:
                    self._lose(
                        worker,
                        f"was silent for {patience:.0f} s (cluster.silence_seconds); its log may show where",
                        None,
                    )

    def dismiss(self, worker: Worker) -> None:
        """End the worker's process on purpose, which does not count as a fault."""
        if worker.process:
            self._release(worker, worker.process)
            worker.process = None

    def close(self) -> None:
        for worker in self.workers:
            self.dismiss(worker)
        while self._reap():
            time.sleep(0.05)

    @property
    def _building_seconds(self) -> float:
        """Estimate how long an actor takes to make its environments, from the driver's own trial."""
        spec = self._run.spec
        return spec.build_seconds * (1 if spec.batched else spec.data.most_in_play(spec.settings.actors.envs))

    def _is_on_another_gpu(self, actor: Worker) -> bool:
        """Return whether an actor is on a GPU that the learner has left, and that Ray may now give to others."""
        ours, theirs = (process and process.location for process in (actor.process, self.learner.process))
        is_apart = ours and theirs and (ours.node_id, ours.gpus) != (theirs.node_id, theirs.gpus)
        return self._placement.actors_share_gpu and bool(is_apart)

    def _release(self, worker: Worker, process: Process) -> None:
        """End a process. An actor first closes its environments, which may hold a licence or a process."""
        if worker.role == "actor" and process.startup:
            deadline = time.monotonic() + self._run.settings.cluster.silence_seconds
            self._closing.append((process.handle, process.handle.close.remote(), deadline))
        else:
            self._runtime.kill(process.handle)

    def _reap(self) -> bool:
        """Kill the actors that have closed their environments or taken too long. Return whether any is left."""
        closed, now = self._runtime.finished([call for _, call, _ in self._closing]), time.monotonic()
        for handle, call, deadline in list(self._closing):
            if call in closed or now > deadline:
                self._runtime.kill(handle)
                self._closing.remove((handle, call, deadline))
        return bool(self._closing)

    def _create(self, worker: Worker) -> None:
        incarnation = self._run.next_incarnation()
        home = self.learner.process.location if self.learner.process else None
        handle = self._placement.create(worker, self._name, incarnation, home)
        worker.process = Process(handle, incarnation, deque([handle.locate.remote()]))

    def _collect(self, worker: Worker, process: Process, now: float) -> None:
        """Take the answer to the process's oldest call, and act on it or on its failure."""
        call = process.calls.popleft()
        try:
            answer = self._runtime.result(call)
        except WorkerRaised as error:
            if worker.role == "actor" and self._run.settings.cluster.hide_gpus and ABOUT_A_GPU.search(str(error)):
                self._run.logger.warn_once(
                    "actors see no GPU; if your environment needs one, set cluster.hide_gpus=false"
                )
            if error.is_final:
                failure = NonFinite if isinstance(error.cause, NonFinite) else RunFailed
                raise failure(f"{worker}: {error.account}") from None
            if isinstance(error.cause, EnvironmentLost):
                self._lose(worker, f"is lost (a call may take nearly cluster.silence_seconds): {error.cause}", None)
            else:
                self._lose(worker, str(error), error.account)
            return
        except WorkerLost as error:
            self._lose(worker, str(error), None)
            return
        process.heard_at = now
        if worker.ready:
            self._hear(worker, answer)
            if call == process.farewell:
                self.dismiss(worker)
            return
        if process.startup is None:
            process.location, process.startup = answer, self._startup(worker, process)
            if answer.code != self._code:
                self._run.logger.warn_once(
                    f"workers on {answer.node} run other code of Brickyard's than the driver: it has changed since "
                    "the run began, or that node has its own; stop and resume with one version everywhere"
                )
        if not process.calls:
            self._go_on_starting(worker, process, now)

    def _go_on_starting(self, worker: Worker, process: Process, now: float) -> None:
        """Take the next step of the process's start, or mark it ready if none is left."""
        assert process.startup
        awaited = next(process.startup, None)
        process.reading = awaited if isinstance(awaited, Future) else None
        if isinstance(awaited, list):
            process.calls.extend(awaited)
        if awaited is not None:
            return
        process.ready_at = now
        if worker.lost_at is not None and process.location:
            took, worker.lost_at = round(now - worker.lost_at, 1), None
            message = f"{worker} is back, on {process.location.node}, after {took} s{process.origin}"
            self._run.event("replaced", message, worker=str(worker), took_seconds=took)

    def _startup(self, worker: Worker, process: Process) -> Iterator[list[Any] | Future]:
        """Yield the steps that make a process ready. Each is a list of calls, or a read, to wait for."""
        run, handle, checkpoint = self._run, process.handle, self._run.initial.checkpoint
        if worker.role == "actor":
            yield [handle.start.remote(self._placement.equip(run.spec), process.incarnation)]
            return
        if worker.restarts:
            checkpoint = yield from self._read(lambda: latest_checkpoint(run.folder.checkpoints, run.warn))
        process.origin = (
            f", from checkpoint {checkpoint.path.name}" if checkpoint else ", from nothing: no checkpoint yet"
        )
        if worker.role == "learner":
            state = (yield from self._read(checkpoint.learner_state)) if checkpoint else run.initial.state
            spec = self._placement.equip(run.spec)
            yield [handle.start.remote(spec, process.incarnation, state, run.initial.weights, run.initial.logs)]
            return
        yield [handle.start.remote(run.spec, process.incarnation)]
        saved = checkpoint and checkpoint.replay_pages(run.spec, worker.index)
        while saved and (pages := (yield from self._read(lambda: list(islice(saved, PAGES_IN_FLIGHT))))):
            yield [handle.restore.remote(*split(page)) for page in pages]

    def _read(self, work: Callable[[], Any]) -> Generator[Future, None, Any]:
        """Do the work on another thread, yield its future, and then return its result.

        A checkpoint may be gigabytes on a slow disk, and the other workers' heartbeats cannot wait for it.
        """
        yield (reading := self._reader(work))
        return reading.result()

    def _lose(self, worker: Worker, cause: str, traceback: str | None) -> None:
        """End a process that has failed, and record the fault. `traceback` is given if it raised an exception."""
        assert worker.process
        if traceback:
            self._release(worker, worker.process)
        else:
            self._runtime.kill(worker.process.handle)
        self._run.event("fault", f"{worker} {cause}", worker=str(worker), traceback=traceback)
        # A learner's work dies with it, unless a checkpoint was written.
        work_kept = worker is not self.learner or self._run.checkpointed_at > (worker.process.ready_at or 0)
        max_errors = self._run.settings.cluster.max_errors
        worker.lose(time.monotonic(), traceback or cause, traceback is not None, max_errors, work_kept)
        self._run.totals.restarts += 1

    def _survey(self, now: float) -> None:
        """Report the workers that cannot be placed, for Ray would wait in silence, and make room for the learner."""
        building = sum(bool(worker.placed and not worker.ready) for worker in self.actors)
        self._run.waiting_for = None
        if building and (seconds := self._building_seconds) > OVERDUE_SECONDS:
            self._run.waiting_for = (
                f"{building} actor(s) are making their environments, which takes about {seconds:.0f} s"
            )
        complaint = self._place_actors(now) if self.learner.placed else self._place_learner(now)
        if not complaint:
            self._run.about["unplaced"] = None
            return
        self._run.about["unplaced"] = message = f"{complaint}; the cluster has {self._placement.inventory()}"
        if complaint != self._complaint[0] or now - self._complaint[1] > REMINDER_SECONDS:
            self._complaint = complaint, now
            self._run.warn(message)

    def _place_actors(self, now: float) -> str | None:
        """Return a complaint about the actors that have no CPU, if there are any.

        A slow start looks like a lack of room, so only a cluster that is too small as a whole is reported at once.
        """
        waits = [now - w.process.heard_at for w in self.actors if w.process and not w.placed]
        is_bound = self._placement.actors_share_gpu and self._placement.wants("actor")  # to the learner's node
        if not waits or not (is_bound or self._placement.lacking("actor")):
            return None
        surplus = min(len(waits), len(self.actors) - self._placement.most_actors())
        waiting = max(surplus, sum(wait > SLOW_START_SECONDS for wait in waits))
        where = " on the learner's node, as actors.device is cuda" if is_bound else ""
        return f"{waiting} of {len(self.actors)} actors wait for 1 CPU each{where}" if waiting > 0 else None

    def _place_learner(self, now: float) -> str | None:
        """Return a complaint if the learner is overdue, and dismiss an actor if that would make room for it."""
        placement, process = self._placement, self.learner.process
        if process is None:
            return None
        if now - process.heard_at > REMINDER_SECONDS and not placement.wants("learner"):
            return "Ray cannot start the learner's process; raylet.err among its logs may say why"
        if not placement.wants("learner"):
            return None
        nodes = placement.can_host("learner")
        if nodes and now - process.heard_at < OVERDUE_SECONDS:
            return None
        in_the_way = [w for w in self.actors if (p := w.placed) and p.location and p.location.node_id in nodes]
        if in_the_way and set(placement.lacking("learner")) <= {"CPU"}:
            self._run.warn(f"{in_the_way[-1]} gives its CPU to the learner")
            self.dismiss(in_the_way[-1])
            process.heard_at = now
        return f"the learner waits for a node with {placement.wants('learner')} free"
