"""The driver's records of its workers, and of the processes that do each one's job in turn."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal

from brickyard.cluster.controls import Location
from brickyard.core.errors import RunFailed
from brickyard.runs.folder import Status

Role = Literal["learner", "replay", "actor"]
ERROR_MEMORY_SECONDS = 600.0
SHORT_LIFE_SECONDS = 15.0
MAX_WASTED_LIVES = 10
LONGEST_BACKOFF_SECONDS = 8.0


@dataclass
class Process:
    """Tracks one Ray actor, which is pending until it has a location, and then starting until it is ready."""

    handle: Any
    incarnation: int
    calls: deque[Any]  # its unanswered calls, oldest first
    heard_at: float = field(default_factory=time.monotonic)
    location: Location | None = None
    startup: Iterator[list[Any] | Future] | None = None  # the steps of its start: calls, or reads from the disk
    reading: Future | None = None
    origin: str = ""  # where its state came from
    ready_at: float | None = None
    steps: int = 0
    shards_told: frozenset[int] = frozenset()
    load: float = 0.0  # its recent use of CPUs
    farewell: Any = None  # the call with which a leaving actor hands in what it holds
    details: Status = field(default_factory=dict)


@dataclass
class Worker:
    """Tracks one job in a run, such as `actor-3`, across the processes that do it one after another."""

    role: Role
    index: int
    process: Process | None = None
    restarts: int = 0
    lost_at: float | None = None  # when its process was lost, until the replacement is ready
    not_before: float = 0.0  # the earliest time at which to start the next process
    _error_times: list[float] = field(default_factory=list)
    _wasted_lives: int = 0

    def __str__(self) -> str:
        return self.role if self.role == "learner" else f"{self.role}-{self.index}"

    @property
    def placed(self) -> Process | None:
        """Return its process if Ray has started that on a node."""
        return self.process if self.process and self.process.location else None

    @property
    def ready(self) -> Process | None:
        """Return its process if that has finished starting."""
        return self.process if self.process and self.process.ready_at is not None else None

    def lose(self, now: float, cause: str, raised: bool, max_errors: int, work_kept: bool) -> None:
        """Count the loss of its process and set the wait before the next, or raise RunFailed to give up.

        An exception is a bug until shown otherwise, so few are forgiven. A death or a silence is usually the machine's
        doing, so any number are, as long as the worker gets something done in between.
        """
        assert self.process
        process, self.process = self.process, None
        self.lost_at = self.lost_at or now
        lasted = process.ready_at is not None and process.heard_at - process.ready_at >= SHORT_LIFE_SECONDS
        delivered = process.details.get("sent_steps")
        self._wasted_lives = 0 if delivered or (lasted and work_kept) else self._wasted_lives + 1
        if raised:
            self._error_times = [then for then in self._error_times if now - then < ERROR_MEMORY_SECONDS] + [now]
            if len(self._error_times) > max_errors:
                raise RunFailed(f"{self} raised more than cluster.max_errors ({max_errors}) times. The last:\n{cause}")
        elif self._wasted_lives >= MAX_WASTED_LIVES:
            raise RunFailed(f"{self} was lost {MAX_WASTED_LIVES} times in a row with no progress. At last it {cause}")
        self.restarts += 1
        self.not_before = now + min(0.25 * (2**self._wasted_lives - 1), LONGEST_BACKOFF_SECONDS)

    def describe(self) -> Status:
        """Return its entry in the `workers` of a status."""
        assert self.process and self.process.location
        where = {"node": self.process.location.node, "pid": self.process.location.pid}
        return {"role": self.role, "index": self.index, **where, "restarts": self.restarts, **self.process.details}
