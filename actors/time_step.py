"""The interface of everything that an actor plays: arrays with a row for each copy of an environment."""

from typing import NamedTuple, Protocol

import numpy as np

from brickyard.core.spaces import Spaces

Seed = int | list[int] | None  # one for all the rows, or one for each


class TimeStep(NamedTuple):
    """The result of stepping E rows once. Nothing changes its arrays afterwards.

    A row whose episode ended has been reset already, or else its next step will only reset it.
    """

    observations: np.ndarray  # [E, ...] to act on next
    frames: np.ndarray  # [E, ...] the frame that the action led to, before any reset
    scores: np.ndarray  # [E] the reward in the environment's own units
    rewards: np.ndarray  # [E] the reward to learn from
    terminal: np.ndarray  # [E] returns must not bootstrap past this step
    ended: np.ndarray  # [E] the episode is over
    truncated: np.ndarray  # [E] the episode is over only because of a time limit
    acted: np.ndarray  # [E] false if the row has no transition: it was only reset, or it waits for its turn
    infos: np.ndarray  # [E, keys] the numbers of `metrics.info_keys` in each `info`, with NaN for a missing one

    def take(self, rows: np.ndarray) -> "TimeStep":
        return TimeStep._make(field[rows] for field in self)


class Environments(Protocol):
    """Copies of an environment that are stepped together, and reset themselves when an episode ends."""

    spaces: Spaces
    rows: int
    batched: bool  # they are one simulator, so all of them move or restart whenever one does

    def reset(self, seed: Seed) -> np.ndarray: ...
    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        """Step the rows whose indices are in `which`, or all of them if it is None."""

    def restart(self, rows: np.ndarray) -> np.ndarray:
        """Abandon these rows' episodes, and return the first observations of their next ones."""

    def set_progress(self, share: float) -> bool:
        """Tell an environment with a curriculum how much of the run is done. Return whether it has one."""

    def close(self) -> None: ...
