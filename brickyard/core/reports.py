"""The reports that the roles send to the driver. Counts and times cover the span since the role's previous report."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from brickyard.core.messages import Version

Clock = Callable[[], float]
Activity = Literal["busy", "paused", "decoding", "total", "cpu", "node_busy"]
Times = dict[Activity, float]


class Stopwatch:
    """Measures how many seconds a role spends on each activity."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lap_start = clock()
        self._activity: Activity | None = None
        self._times: Times = defaultdict(float)

    @contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        """Count the block's time towards `activity`. Time in a nested `timing` counts only for the inner activity."""
        outer, self._activity, start = self._activity, activity, self._clock()
        try:
            yield
        finally:
            self._activity, seconds = outer, self._clock() - start
            self._times[activity] += seconds
            if outer:
                self._times[outer] -= seconds

    def lap(self) -> Times:
        """Return the seconds of each activity since the last lap, with the elapsed time as "total", and start anew."""
        times, self._times = self._times, defaultdict(float)
        now = self._clock()
        times["total"], self._lap_start = now - self._lap_start, now
        return times


def episode_dtype(info_keys: int) -> np.dtype:
    """Return the structured dtype of a finished episode's outcome.

    It is `scored` if one of the least exploring rows played it, whose episodes make the run's score. `at_step` is how
    many of its report's steps had been played when it ended. `info` has the values of `metrics.info_keys`, or NaN.
    """
    fields = {"score": float, "length": int, "epsilon": float, "scored": bool, "truncated": bool, "at_step": int}
    return np.dtype([*fields.items(), ("info", float, (info_keys,))])


class PoolGame(NamedTuple):
    """The result of a game against a past policy."""

    opponent: int  # the step at which that joined the pool
    points: float  # for the present policy: 1 for a win, 0.5 for a draw and 0 for a loss


@dataclass(frozen=True)
class ActorReport:
    """What an actor has played since its previous report."""

    times: Times
    steps: int
    episodes: np.ndarray  # of `episode_dtype`, oldest first
    epsilons: np.ndarray  # of its rows, or of an even sample of them
    version: Version | None
    sent_steps: int  # steps sent to the replay since the actor started
    observation: np.ndarray | None = None  # an observation that it is about to act on, if one was requested
    warnings: list[str] = field(default_factory=list)
    pool_games: list[PoolGame] = field(default_factory=list)
    was_rewarded: bool = True  # whether it has ever met a reward other than 0


@dataclass(frozen=True)
class TableReport:
    """The state of a shard's replay buffer or queue. `size` is in steps."""

    size: int
    bytes: int
    stale_priorities: int = 0
    at_byte_ceiling: bool = False
    update_due: bool = False  # an update's trajectories are all there, and have not been learnt from yet


@dataclass(frozen=True)
class ReplayReport:
    """What a replay shard holds, and what it has received since its previous report."""

    times: Times
    table: TableReport
    inserted_steps: int
    lag_sum: int  # the sum, over those steps, of how many updates their actor's weights were behind the learner


@dataclass(frozen=True)
class LearnerReport:
    """What the learner has done since its previous report."""

    times: Times
    updates: int
    samples: int
    sums: dict[str, float]  # the loss and whatever else the algorithm logs, each summed over the updates
    device: str
    hardware: str  # a description for people to read
    warnings: list[str]
