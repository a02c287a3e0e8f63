"""Choosing the fastest of several equivalent implementations, by timing them now and then."""

import time
from collections.abc import Callable, Hashable, Sequence

TRIES = 3  # timings of each implementation; the first may include compiling, and any may be interrupted
LEAST_PAUSE_SECONDS = 20.0
PAUSE_TO_TRIAL = 200  # the pause lasts this many times as long as a trial, so trials take 0.5% of the time


class Fastest:
    """Remembers which implementation was fastest for each task, and repeats the trial after a pause."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._known: dict[Hashable, tuple[int, float]] = {}  # by task: the winner's index, and when it expires

    def choose(self, task: Hashable, ways: Sequence[Callable[[], object]]) -> int:
        """Return the index of the fastest of `ways`. They are run and timed only if `task` has no recent result."""
        start = self._clock()
        if task not in self._known or start >= self._known[task][1]:
            turns = [[self._seconds(way) for way in ways] for _ in range(TRIES)]
            best = [min(seconds) for seconds in zip(*turns, strict=True)]
            pause = max(LEAST_PAUSE_SECONDS, PAUSE_TO_TRIAL * TRIES * sum(best))
            self._known[task] = best.index(min(best)), self._clock() + pause
        return self._known[task][0]

    def _seconds(self, way: Callable[[], object]) -> float:
        start = self._clock()
        way()
        return self._clock() - start
