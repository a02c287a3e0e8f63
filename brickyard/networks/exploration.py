"""The epsilon ladder of Ape-X (Horgan et al. 2018), which gives each environment its own exploration rate."""

from typing import NamedTuple

import numpy as np

from brickyard.core.messages import Standing
from brickyard.core.settings import Settings

MOST_SHOWN = 1024


class Epsilons(NamedTuple):
    """The chance of a random action in each of one actor's rows."""

    values: np.ndarray  # [rows]
    scored: np.ndarray  # [rows] whether the row's episodes count towards the run's score

    @classmethod
    def alike(cls, rows: int, value: float = 0.0) -> "Epsilons":
        return cls(np.full(rows, value), np.ones(rows, bool))

    @property
    def shown(self) -> np.ndarray:
        """The values, or an even sample of them if they are too many for a status."""
        return self.values[:: -(-len(self.values) // MOST_SHOWN)]


def fall_left(settings: Settings, steps: int, updates: int) -> float:
    """Return the fraction of epsilon's decay that remains: 1 while epsilon is 1, and 0 once it has its final value."""
    exploration = settings.exploration
    if exploration.random_warmup and steps < settings.replay.warmup_steps:
        return 1.0
    if exploration.epsilon_decay_updates:
        return max(0.0, 1 - updates / exploration.epsilon_decay_updates)
    return max(0.0, 1 - steps / exploration.epsilon_decay_steps) if exploration.epsilon_decay_steps else 0.0


def epsilon_ladder(settings: Settings, standing: Standing) -> Epsilons:
    """Return the current epsilons of an actor's environments.

    Each actor takes every `actors`-th rung, so that losing one actor loses neither end of the ladder. Only the least
    exploring quarter of all environments counts towards the score, unless they all have the same epsilon.

    Until a reward is met there is nothing to learn, and a greedy policy is mostly stuck. So the more exploring half
    begins its decay only then. The other half does not wait, since some rewards come only of keeping to one action.
    """
    base, alpha, envs = settings.exploration.epsilon_base, settings.exploration.epsilon_alpha, settings.actors.envs
    top = standing.actors * envs - 1
    mine = standing.rank + standing.actors * np.arange(envs)
    final, all_alike = base ** (1 + alpha * mine / max(top, 1)), alpha == 0 or base in (0, 1)
    left, delayed = (
        fall_left(settings, standing.steps - waited, standing.updates) for waited in (0, standing.rewardless_steps)
    )
    lefts = left if all_alike else np.where(mine < top / 2, delayed, left)
    return Epsilons(final + (1 - final) * lefts, (mine >= 0.75 * top) | all_alike)
