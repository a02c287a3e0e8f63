"""A sum tree whose operations take whole arrays."""

from itertools import pairwise

import numpy as np


class SumTree:
    """Parents are recomputed from their children, never adjusted, so rounding errors do not pile up."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; each below the root has an even length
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
        """The slots at which the running sum passes each mass. Never an empty slot, whatever the rounding."""
        nodes = np.zeros(len(masses), np.int64)
        for level in reversed(self._levels[:-1]):
            nodes *= 2
            left = level[nodes]
            go_right = (masses >= left) & (level[nodes + 1] > 0)
            masses = masses - left * go_right
            nodes += go_right
        return nodes
