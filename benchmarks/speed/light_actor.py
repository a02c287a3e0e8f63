"""The stand-in actor that `fleet` uses. It needs neither torch nor an emulator."""

import time

import numpy as np

from benchmarks.speed.recording import recorded, unpacked
from brickyard.cluster import hosts
from brickyard.cluster.actor_loop import ActorLoop
from brickyard.core.blocks import pack
from brickyard.core.messages import Standing, Ticket, Version
from brickyard.core.reports import ActorReport, Stopwatch, episode_dtype
from brickyard.core.spec import RunSpec

STEPS_PER_SECOND = 100
STEP_SECONDS = 0.1


class LightActor:
    """Sends recorded segments at a fixed rate, and talks to the shards as a real actor does."""

    def __init__(self, spec: RunSpec, incarnation: int) -> None:
        self.version: Version | None = None
        self.steps = self._sent_steps = self._reported_steps = 0
        self.stopwatch = Stopwatch(time.perf_counter)
        self._block = unpacked(recorded(spec.settings)[1])
        self._random = spec.random(incarnation)
        self._outbox: list[int] = []  # the segments' indices
        self._credit = 0.0

    @property
    def can_play(self) -> bool:
        return self.version is not None

    @property
    def outbox_steps(self) -> int:
        return self.steps - self._sent_steps

    def stand(self, standing: Standing) -> None:
        """Do nothing, as this actor does not explore."""

    def step(self) -> None:
        with self.stopwatch.timing("busy"):
            time.sleep(STEP_SECONDS)
        self._credit += STEPS_PER_SECOND * STEP_SECONDS
        while self._credit > 0:
            self._outbox.append(index := int(self._random.integers(len(self._block.segments))))
            self._credit -= (length := int(self._block.lengths[index]))
            self.steps += length

    def load_weights(self, version: Version, weights: bytes) -> None:
        """Keep only the version. Fetching the weights has already cost the other processes all that it would."""
        self.version = version

    def hold(self, ticket: Ticket | None) -> None:
        """Do nothing, as a replay buffer gives out no tickets."""

    def flush(self) -> None:
        """Do nothing, as this actor never holds part of a segment."""

    def close(self) -> None:
        """Do nothing, as there is nothing to release."""

    def warn(self, message: str) -> None:
        print(message)

    def take_message(self) -> bytes:
        segments, self._outbox, self._sent_steps = self._outbox, [], self.steps
        return pack(self._block.take(np.array(segments))) if segments else b""

    def report(self, with_observation: bool) -> ActorReport:
        steps, self._reported_steps = self.steps - self._reported_steps, self.steps
        return ActorReport(
            self.stopwatch.lap(), steps, np.empty(0, episode_dtype(0)), np.zeros(1), self.version, self._sent_steps
        )


class LightHost(hosts.Actor):
    """The Ray actor that runs a `LightActor` in place of a real one."""

    def start(self, spec: RunSpec, incarnation: int) -> None:
        self.loop = ActorLoop(LightActor(spec, incarnation), spec, incarnation)  # type: ignore[arg-type]
