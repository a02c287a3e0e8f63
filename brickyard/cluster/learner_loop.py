"""The learner's conversation with the replay shards, through Ray."""

import time
from typing import Any

import ray
import torch

from brickyard.cluster.backoff import Backoff
from brickyard.cluster.controls import LearnerControl, Shards
from brickyard.cluster.shard_line import NoAnswer, ShardLine
from brickyard.core.blueprint import Blueprint
from brickyard.core.messages import NotYet, SampleRequest, Weights
from brickyard.core.reports import LearnerReport
from brickyard.core.torsos import compile_kernels
from learner.factory import make_learner
from learner.feed import Feed
from learner.hardware import choose_hardware, cpu_threads, without_denormals
from learner.prefetch import Prefetcher

RETRY_SECONDS = 0.03
WAIT_SECONDS = 0.1


class LearnerLoop:
    def __init__(self, blueprint: Blueprint, incarnation: int, state: bytes | None) -> None:
        self._settings = blueprint.settings
        torch.backends.cudnn.benchmark = True
        self._random = blueprint.random(incarnation)
        self.learner = make_learner(blueprint, choose_hardware(blueprint.settings), incarnation, time.perf_counter)
        if state:
            self.learner.restore(state)
        compile_kernels(self.learner.algorithm.online)
        self._publish()
        self._feed = Feed()
        self._line = ShardLine(blueprint.settings.cluster.silence_seconds)
        self._shards: Shards = {}
        self._calls: dict[int, Any] = {}
        self._backoff = Backoff(eager=True) if blueprint.on_policy else Backoff(eager=False, longest=1)
        self._publish_seconds = 0.0 if blueprint.on_policy else blueprint.settings.learner.publish_seconds
        self._prefetcher = Prefetcher(self._fetch)

    @without_denormals()
    def run_for(self, control: LearnerControl) -> LearnerReport:
        self._shards = control.shards
        if (threads := cpu_threads(self._settings, control.spare_cpus)) != torch.get_num_threads():
            torch.set_num_threads(threads)
        learner, publish_seconds = self.learner, self._publish_seconds
        deadline = time.monotonic() + control.seconds
        while time.monotonic() < deadline:
            if not learner.hungry:
                self._feed.settle(learner.update())
                continue
            if learner.version != self.published.version and time.monotonic() - self._published_at >= publish_seconds:
                with learner.stopwatch.timing("busy"):
                    self._publish()
            if (delivery := self._prefetcher.get(WAIT_SECONDS)) is not None:
                learner.accept(delivery)
        return learner.report()

    def _publish(self) -> None:
        """One copy in the object store, which crosses the network once for each node. Its reference does the rounds."""
        self.published = Weights(self.learner.version, ray.put(self.learner.weights()))
        self._published_at = time.monotonic()

    def _fetch(self) -> Any:
        """One round of asking the shards, on the prefetch thread."""
        shards, feed = self._shards, self._feed
        self._calls = {shard: call for shard, call in self._calls.items() if shard in shards}
        for shard, handle in shards.items():
            if feed.wants(shard) and shard not in self._calls:
                priorities = feed.priorities_for(shard, shards)
                request = SampleRequest(priorities, self.published, self.learner.version, feed.last_round)
                self._calls[shard] = handle.sample.remote(request)
        for shard, call in list(self._calls.items()):
            if (reply := self._line.answer(shard, call, WAIT_SECONDS)) is not NoAnswer.YET:
                feed.receive(shard, NotYet(worth_waiting=False) if reply is NoAnswer.EVER else reply)
                del self._calls[shard]
        if replies := feed.take(shards):
            self._backoff.reset()
            return self.learner.unpack(replies, self._random)
        self._backoff.sleep(RETRY_SECONDS)
        return None
