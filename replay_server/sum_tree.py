"""A sum tree for sampling by priority, whose operations work on whole arrays at once."""

from itertools import pairwise

import numpy as np


class SumTree:
    """A binary tree whose leaves hold priorities and whose other nodes hold the sum of their children.

    Parents are recomputed from their children, never adjusted by a difference, so rounding errors do not accumulate.
    """

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; every level below the root has an even length
        width = capacity
        while width > 1 or not self._levels:
            self._levels.append(np.zeros(width + width % 2))
            width = (width + 1) // 2
        self._levels.append(np.zeros(1))

    @property
    def total(self) -> float:
        return float(self._levels[-1][0])

    def get(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0][slots]

    def set(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        self._levels[0][slots] = values
        for children, parents in pairwise(self._levels):
            slots = slots >> 1
            parents[slots] = children[2 * slots] + children[2 * slots + 1]

    def find(self, masses: np.ndarray) -> np.ndarray:
        """Return, for each mass, the slot at which the cumulative sum of priorities exceeds it.

        A slot with priority 0 is never returned, whatever the rounding errors.
        """
        nodes = np.zeros(len(masses), np.int64)
        for level in reversed(self._levels[:-1]):
            nodes *= 2
            left = level[nodes]
            go_right = (masses >= left) & (level[nodes + 1] > 0)
            masses = masses - left * go_right
            nodes += go_right
        return nodes
