"""Helpers that measure how much work a function does in a second."""

import time
from collections.abc import Callable
from statistics import fmean

TURN_SECONDS = 0.25


def rate(work: Callable[[], int], seconds: float, warm_ups: int = 2) -> float:
    """Call `work` for about `seconds`, and return the units done in a second. Each call returns how many it did."""
    for _ in range(warm_ups):
        work()
    start, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        done += work()
    return done / elapsed


def rates(works: list[Callable[[], int]], seconds: float) -> list[float]:
    """Return the rate of each function. They take short turns, so a drift in the machine's speed affects all alike."""
    turns = [[rate(work, TURN_SECONDS, 1) for work in works] for _ in range(1 + round(seconds / TURN_SECONDS))]
    return [fmean(column) for column in zip(*turns, strict=True)]
