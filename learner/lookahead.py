"""Showing an algorithm its batches before it learns from them. On a CPU, a CNN's pass over several costs far less."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from brickyard.algorithms.base import Algorithm
from brickyard.networks.sparse.threads import helper

GROUP_BYTES = 2**23  # of the observations
GROWTH = 3  # a helper gets through so many batches while the learner learns from one


def with_lookahead(algorithm: Algorithm, decode: Callable[[int], Any], count: int, updates: int) -> Iterator[Any]:
    """So many batches, for the updates that follow that many. Each is learnt from before the next is asked for.

    The algorithm sees them in groups. A helper does its work on each while the group before is learnt from.
    """
    spaces, batch_size = algorithm.spec.spaces, algorithm.spec.settings.learner.batch_size
    largest = GROUP_BYTES // (batch_size * spaces.stack * spaces.frame_bytes)
    ready: deque[Any] = deque()
    decoded = group = 0
    for now in range(updates, updates + count):
        while decoded < count and len(ready) <= (group if helper.get() else 0):
            group = max(1, min(GROWTH * decoded if helper.get() else count, largest, count - decoded))
            upcoming = [decode(decoded + index) for index in range(group)]
            algorithm._look_ahead(upcoming, range(now, now + len(ready)), _begin)
            ready.extend(upcoming)
            decoded += group
        yield ready.popleft()


def _begin(work: Callable[[], Any]) -> Callable[[], Any]:
    return executor.submit(work).result if (executor := helper.get()) else cache(work)
