"""The loop in which the learner fetches samples from the replay shards, learns and publishes, through Ray."""

import time
from typing import Any

import ray

from brickyard.cluster.controls import LearnerControl, Shards
from brickyard.cluster.shard_calls import NoAnswer, ShardCalls
from brickyard.cluster.spare_cpus import SpareCpus
from brickyard.core.messages import NotYet, Weights
from brickyard.core.reports import LearnerReport
from brickyard.core.spec import RunSpec
from brickyard.learner.hardware import choose_hardware, without_denormals
from brickyard.learner.learner import Learner
from brickyard.learner.prefetch import Prefetcher
from brickyard.learner.replay_client import ReplayClient
from brickyard.networks.torsos import choose_kernels_by_timing, compile_kernels
from brickyard.networks.tracing.trace import compile_trace_kernels
from brickyard.training.resources import usable_cpus

RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.03, 0.25
WAIT_SECONDS = 0.1
INLINE_BYTES = 90_000  # weights this small fit in a call, and cost less there than a reference does


class LearnerLoop:
    """Drives one `Learner`, while a second thread fetches its samples."""

    def __init__(self, spec: RunSpec, incarnation: int, *start: bytes | None) -> None:
        """`start` has the arguments of `Learner.begin`."""
        self._settings = spec.settings
        self._random = spec.random(incarnation)
        hardware = choose_hardware(spec.settings, reserved=bool(ray.get_gpu_ids()))
        self.learner = Learner(spec, hardware, incarnation, time.perf_counter)
        self.learner.begin(*start)
        compile_kernels(self.learner.algorithm.make_policy().network)
        if hardware.device.type == "cpu" and self.learner.algorithm.may_be_traced:
            compile_trace_kernels(backward=True)
        choose_kernels_by_timing(self.learner.algorithm)
        self._spare = SpareCpus(usable_cpus())
        self._client = ReplayClient(self.learner.version)
        self._shard_calls = ShardCalls(spec.settings.cluster.silence_seconds)
        self._shards: Shards = {}
        self._calls: dict[int, Any] = {}
        self._queued = spec.data.max_lag is not None  # the actors wait for each set of weights
        self._publish_seconds = 0.0 if self._queued else spec.settings.learner.publish_seconds
        self._fed_at, self._retry_seconds = time.monotonic(), RETRY_SECONDS
        self._publish()
        self._prefetcher = Prefetcher(self._fetch)

    @without_denormals()
    def run_for(self, control: LearnerControl) -> LearnerReport:
        """Learn and publish weights for `control.seconds`, and return the learner's report."""
        self._shards = control.shards
        self.learner.use_cpus(self._spare.count(control.load, control.actors_load))
        learner, publish_seconds = self.learner, self._publish_seconds
        learner.set_progress(control.progress)
        learner.hear_games(control.steps, control.pool_games)
        deadline = time.monotonic() + control.seconds
        while time.monotonic() < deadline:
            if not learner.needs_data:
                self._client.settle(learner.step())
                continue
            if learner.version != self.published.version and time.monotonic() - self._published_at >= publish_seconds:
                with learner.stopwatch.timing("busy"):
                    self._publish()
            if (batches := self._prefetcher.get(WAIT_SECONDS)) is not None:
                learner.accept(batches)
        return learner.report()

    def _publish(self) -> None:
        """Make the current weights the ones that the shards pass on to the actors.

        Large weights go into the object store, and only their reference is passed on. They then cross the network once
        for each node.
        """
        weights = self.learner.weights()
        self.published = Weights(self.learner.version, weights if len(weights) < INLINE_BYTES else ray.put(weights))
        self._published_at = time.monotonic()
        for shard in self._shards.values() if self._queued else ():
            shard.publish.remote(self.published)

    def _fetch(self) -> Any:
        """Ask the shards for samples once, on the prefetch thread. Return the batches, or None if some are missing."""
        shards, client = self._shards, self._client
        self._calls = {shard: call for shard, call in self._calls.items() if shard in shards}
        for shard, handle in shards.items():
            if client.wants(shard) and shard not in self._calls:
                request = client.request(shard, shards, self.published, self.learner.version)
                self._calls[shard] = handle.sample.remote(request)
        has_waited = False  # a queue waits by itself before it says "not yet"
        for shard, call in list(self._calls.items()):
            reply = self._shard_calls.answer(shard, call, WAIT_SECONDS)
            has_waited = self._queued and reply is not NoAnswer.EVER
            if reply is not NoAnswer.YET:
                client.receive(shard, NotYet(worth_waiting=False) if reply is NoAnswer.EVER else reply)
                del self._calls[shard]
        if replies := client.take(shards):
            before, self._fed_at = self._fed_at, time.monotonic()
            # Asking about twice for each reply is enough: the limiter pauses no actor before a second one is due.
            self._retry_seconds = min(max(RETRY_SECONDS, (self._fed_at - before) / 2), LONGEST_RETRY_SECONDS)
            return self.learner.unpack(replies, self._random)
        if not has_waited:
            time.sleep(self._retry_seconds)
        return None
