"""Timing a piece of work."""

import time
from collections.abc import Callable


def rate(work: Callable[[], int], seconds: float, warm_ups: int = 2) -> float:
    """Units a second, where each call returns how many it did."""
    for _ in range(warm_ups):
        work()
    start, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        done += work()
    return done / elapsed
