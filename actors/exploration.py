"""The epsilon ladder of Ape-X (Horgan et al. 2018), which gives each environment its own exploration rate."""

from typing import NamedTuple

import numpy as np

from brickyard.core.messages import Standing
from brickyard.core.settings import Settings

MOST_SHOWN = 1024


class Epsilons(NamedTuple):
    """The epsilons of one actor's E environments."""

    values: np.ndarray  # [E]
    scored: np.ndarray  # [E] whether the environment's episodes count towards the run's score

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
    """Return an actor's current epsilons.

    Each actor takes every `actors`-th rung, so that losing one actor loses neither end of the ladder. Only the least
    exploring quarter of all environments counts towards the score, unless they all have the same epsilon.
    """
    base, alpha, envs = settings.exploration.epsilon_base, settings.exploration.epsilon_alpha, settings.actors.envs
    rank, actors, steps, updates, _ = standing
    top = actors * envs - 1
    mine = rank + actors * np.arange(envs)
    final = base ** (1 + alpha * mine / max(top, 1))
    all_alike = alpha == 0 or base in (0, 1)
    return Epsilons(final + (1 - final) * fall_left(settings, steps, updates), (mine >= 0.75 * top) | all_alike)
