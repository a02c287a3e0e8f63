"""A single Gymnasium environment with the same observations as the actors get, in which a user can run a policy."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from brickyard.actors.atari import AtariGames
from brickyard.actors.making import atari_rules, make_gymnasium, time_limit_to_add
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.tensors import on_host


def make_single(env: EnvSettings, atari: AtariSettings, kwargs: dict[str, Any]) -> Any:
    rules = atari_rules(replace(env, kwargs=env.kwargs | kwargs), atari.preprocess)
    made: Any = AtariGame(rules, atari) if rules else make_gymnasium(env, False, 1, **kwargs)
    limit = isinstance(made, VectorEnv) and time_limit_to_add(replace(env, kwargs=env.kwargs | kwargs))
    return BatchTimeLimit(made, limit) if limit else made


class BatchTimeLimit(VectorWrapper):
    """Marks a copy as truncated from its `limit`-th step on. As with a single environment, the caller must reset it."""

    def __init__(self, env: VectorEnv, limit: int) -> None:
        super().__init__(env)
        self._limit, self._lengths = limit, np.zeros(env.num_envs, int)
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._at_an_end = -1 if mode is AutoresetMode.NEXT_STEP else 0

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._lengths[(options or {}).get("reset_mask", slice(None))] = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._lengths += 1
        out_of_time = self._lengths >= self._limit
        self._lengths[np.ravel(on_host(terminated) | on_host(truncated)) != 0] = self._at_an_end
        return observations, rewards, terminated, on_host(truncated) | out_of_time, info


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
