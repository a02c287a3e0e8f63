"""Keeping the score of each row's episode, and the outcomes of those that have ended."""

import numpy as np

from brickyard.actors.time_step import TimeStep
from brickyard.core.reports import episode_dtype
from brickyard.networks.exploration import Epsilons


class Scoreboard:
    def __init__(self, rows: int, info_keys: int) -> None:
        self._scores, self._lengths = np.zeros(rows), np.zeros(rows, np.int64)
        self._dtype = episode_dtype(info_keys)
        self._ended: list[tuple[np.ndarray, ...]] = []  # the fields of `episode_dtype`, for each step that ended some

    def count(self, rows: np.ndarray | slice, result: TimeStep, epsilons: Epsilons, at_step: int) -> None:
        """Add a step of these rows."""
        self._scores[rows] += result.scores
        self._lengths[rows] += result.acted
        if len(ended := result.ended.nonzero()[0]):
            over = ended if isinstance(rows, slice) else rows[ended]
            own = self._scores[over], self._lengths[over], epsilons.values[over], epsilons.scored[over]
            self._ended.append((*own, result.truncated[ended], np.full(len(over), at_step), result.infos[ended]))
            self.forget(over)

    def forget(self, rows: np.ndarray) -> None:
        self._scores[rows] = self._lengths[rows] = 0

    def take(self) -> np.ndarray:
        """Return the episodes that have ended since the last call, oldest first."""
        fields, self._ended = list(map(np.concatenate, zip(*self._ended, strict=True))), []
        episodes = np.empty(len(fields[0]) if fields else 0, self._dtype)
        for name, field in zip(self._dtype.names or (), fields, strict=False):
            episodes[name] = field
        return episodes
