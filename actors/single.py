"""A single Gymnasium environment with the same observations as the actors get, in which a user can run a policy."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from brickyard.actors.atari import AtariGames
from brickyard.actors.making import atari_rules, make_gymnasium
from brickyard.core.settings import AtariSettings, EnvSettings


def make_single(env: EnvSettings, atari: AtariSettings, kwargs: dict[str, Any]) -> gymnasium.Env:
    rules = atari_rules(replace(env, kwargs=env.kwargs | kwargs), atari.preprocess)
    return AtariGame(rules, atari) if rules else make_gymnasium(env, False, 1, **kwargs)


class AtariGame(gymnasium.Env):
    """One preprocessed Atari game as a Gymnasium environment, with unclipped rewards and episodes of all lives."""

    def __init__(self, rules: dict[str, Any], settings: AtariSettings) -> None:
        self._games = AtariGames(rules, 1, settings)
        self.observation_space = gymnasium.spaces.Box(0, 255, self._games.spaces.observation_shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(self._games.spaces.actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._stack = self._games.reset(seed)[0]
        return self._stack, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        step = self._games.step(np.array([action]))
        self._stack, truncated = np.concatenate([self._stack[1:], step.frames]), bool(step.truncated[0])
        return self._stack, float(step.scores[0]), bool(step.ended[0]) and not truncated, truncated, {}
