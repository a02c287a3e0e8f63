"""Showing an algorithm its batches before it learns from them, so that it can process several at once.

On a CPU, one pass of a CNN over several batches costs far less than a pass over each.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from brickyard.algorithms.base import Algorithm
from brickyard.networks.sparse.threads import helper

GROUP_BYTES = 2**23  # the most that the observations of one group of batches may take
GROWTH = 3  # the helper thread can process this many batches while the learner learns from one


def with_lookahead(algorithm: Algorithm, decode: Callable[[int], Any], count: int, updates: int) -> Iterator[Any]:
    """Yield `count` decoded batches, after showing them to the algorithm's `_look_ahead` in groups.

    `updates` is the number of updates done so far. The caller must learn from each batch before asking for the next. If
    there is a helper thread, it works on each group while the learner learns from the previous one.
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
    """Return a function that gives the result of `work`, which runs on the helper thread or else on first use."""
    return executor.submit(work).result if (executor := helper.get()) else cache(work)
