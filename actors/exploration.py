"""The epsilon ladder of Ape-X (Horgan et al. 2018), with a rung for each environment."""

from typing import NamedTuple

import numpy as np

from brickyard.core.settings import ExplorationSettings


class Rungs(NamedTuple):
    """One actor's part of the ladder."""

    epsilons: np.ndarray  # [E]
    headline: np.ndarray  # [E] whether the environment's games count towards the run's score


def rungs(settings: ExplorationSettings, rank: int, actors: int, envs: int, steps: int) -> Rungs:
    """Actor `rank` takes every `actors`-th rung, so that losing one actor loses neither end of the ladder.

    The least exploring quarter of all the environments makes the headline score.
    """
    top = actors * envs - 1
    mine = rank + actors * np.arange(envs)
    final = settings.epsilon_base ** (1 + settings.epsilon_alpha * mine / max(top, 1))
    remaining = max(0.0, 1 - steps / settings.epsilon_decay_steps) if settings.epsilon_decay_steps else 0.0
    all_alike = settings.epsilon_alpha == 0 or settings.epsilon_base in (0, 1)
    return Rungs(final + (1 - final) * remaining, (mine >= 0.75 * top) | all_alike)
