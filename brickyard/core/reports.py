"""What the roles tell the driver. Counts and times cover the span since the role's previous report."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from brickyard.core.messages import Version

Clock = Callable[[], float]
Activity = Literal["busy", "paused", "decoding", "total", "cpu"]
Times = dict[Activity, float]


class Stopwatch:
    """Splits a role's time, in seconds, by activity."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lap_start = clock()
        self._times: Times = defaultdict(float)

    @contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        start = self._clock()
        yield
        self._times[activity] += self._clock() - start

    def lap(self) -> Times:
        times, self._times = self._times, defaultdict(float)
        now = self._clock()
        times["total"], self._lap_start = now - self._lap_start, now
        return times


@dataclass(frozen=True)
class Episode:
    score: float
    length: int
    epsilon: float
    truncated: bool
    headline: bool  # played by one of the least exploring environments
    at_step: int  # of the steps in its report, how many had been played when it ended


@dataclass(frozen=True)
class ActorReport:
    times: Times
    steps: int
    episodes: list[Episode]
    epsilons: list[float]
    version: Version | None
    sent_steps: int  # to the replay, since the actor started
    observation: np.ndarray | None = None  # one that it is about to act on, if it was asked


@dataclass(frozen=True)
class ReplayReport:
    times: Times
    size: int
    bytes: int
    inserted_steps: int
    lag_sum: int  # over those steps, the updates by which their actor's weights trailed the learner
    stale_priorities: int
    at_byte_ceiling: bool
    whole_round: bool = False  # one is waiting to be learnt from


@dataclass(frozen=True)
class LearnerReport:
    times: Times
    updates: int
    samples: int
    sums: dict[str, float]  # over the updates: the loss, and whatever else the algorithm logs
    hardware: str
    warnings: list[str]
