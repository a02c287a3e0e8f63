"""The interface of a vector of environments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from brickyard.core.spaces import Spaces


@dataclass(frozen=True)
class TimeStep:
    """The result of stepping E environments once. An environment whose episode ended has already been reset."""

    observations: np.ndarray  # [E, ...] to act on next
    frames: np.ndarray  # [E, ...] the frame that the action led to, before any reset
    scores: np.ndarray  # [E] the reward in the environment's own units
    rewards: np.ndarray  # [E] the reward to learn from
    terminal: np.ndarray  # [E] returns must not bootstrap past this step
    ended: np.ndarray  # [E] the episode is over
    truncated: np.ndarray  # [E] the episode is over only because of a time limit
    infos: Sequence[dict[str, float]] = ()  # [E] the `metrics.info_keys` entries of each `info`; may be empty


class Environments(Protocol):
    """A vector of environments that are stepped together, and reset themselves when an episode ends."""

    spaces: Spaces

    def reset(self, seed: int | None) -> np.ndarray: ...
    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        """Step the environments whose indices are in `which`, or all of them if it is None."""

    def restart(self, env: int) -> np.ndarray:
        """Abandon one environment's episode, and return the first observation of its next one."""

    def close(self) -> None: ...
