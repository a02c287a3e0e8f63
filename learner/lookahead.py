"""Showing an algorithm its batches before it learns from them. On a CPU, a CNN's pass over several costs far less."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

from brickyard.algorithms.base import Algorithm

GROUP_BYTES = 2**23  # of the observations
GROWTH = 3  # a helper gets through so many batches while the learner learns from one


class Lookahead:
    def __init__(self, algorithm: Algorithm) -> None:
        spaces, batch_size = algorithm.spec.spaces, algorithm.spec.settings.learner.batch_size
        self._algorithm = algorithm
        self._largest_group = GROUP_BYTES // (batch_size * spaces.stack * spaces.frame_bytes)
        self._helper = ThreadPoolExecutor(1, "targets", torch.set_flush_denormal, (True,))
        self.helped = False  # a second thread does the algorithm's work, a group ahead of the learner

    def over(self, decode: Callable[[int], Any], count: int, updates: int) -> Iterator[Any]:
        """So many batches, for the updates that follow that many. Each is learnt from before the next is asked for."""
        ready: deque[Any] = deque()
        decoded = group = 0
        for now in range(updates, updates + count):
            while decoded < count and len(ready) <= (group if self.helped else 0):
                group = max(1, min(GROWTH * decoded if self.helped else count, self._largest_group, count - decoded))
                upcoming = [decode(decoded + index) for index in range(group)]
                self._algorithm._foresee(upcoming, range(now, now + len(ready)), self._begin)
                ready.extend(upcoming)
                decoded += group
            yield ready.popleft()

    def _begin(self, work: Callable[[], Any]) -> Callable[[], Any]:
        return self._helper.submit(work).result if self.helped else cache(work)
