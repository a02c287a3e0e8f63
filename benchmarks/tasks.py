"""Small environments whose best scores are known. Their ids are like `benchmarks.tasks:Aim-v0`."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Discrete

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Aim(gymnasium.Env):
    """The agent shoots at ten targets that it can see. A shot costs its squared miss, so the best score is 0."""

    observation_space = Box(-0.7, 0.7, (2,))
    action_space = Box(np.array([2, -2]), np.array([4, 0]))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._next_target(), {}

    def step(self, action: np.ndarray) -> Step:
        if not self.action_space.contains(action):
            raise ValueError(f"{action} is out of bounds")
        miss = action - (3, -1) - self._target
        return self._next_target(), -float(miss @ miss), False, False, {}

    def _next_target(self) -> np.ndarray:
        self._target = self.np_random.uniform(-0.7, 0.7, 2).astype(np.float32)
        return self._target


class Roulette(gymnasium.Env):
    """The agent goes round 8 tables with 8 bets each. Every bet pays N(0, 1), so every true Q-value is 0."""

    observation_space = Discrete(8)
    action_space = Discrete(8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._table = 0
        return self._table, {}

    def step(self, action: int) -> Step:
        self._table = (self._table + 1) % 8
        return self._table, float(self.np_random.normal()), False, False, {}


class Recall(gymnasium.Env):
    """One of four cues is shown once, among noise. Naming it `delay` steps later pays 1, so chance scores 0.25."""

    observation_space = Box(0, 1, (6,))
    action_space = Discrete(4)

    def __init__(self, delay: int = 20) -> None:
        self._delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._age = self.np_random.integers(4), 0
        return self._observe(), {}

    def step(self, action: int) -> Step:
        asked, self._age = self._age == self._delay, self._age + 1
        return self._observe(), float(asked and action == self._cue), asked, False, {}

    def _observe(self) -> np.ndarray:
        cue = (np.arange(4) == self._cue) & (self._age == 0)
        return np.array([*cue, self._age == self._delay, self.np_random.random()], np.float32)


class Waiting(CartPoleEnv):
    """CartPole that waits as if for an outside simulator: 20 ms a step on average, and over 120 ms once in 100."""

    def step(self, action: Any) -> Step:
        time.sleep(0.02 * self.np_random.lognormal(-0.5, 1))
        return super().step(action)


gymnasium.register("Waiting-v0", f"{__name__}:Waiting", 475, max_episode_steps=500)
gymnasium.register("Recall-v0", f"{__name__}:Recall")
gymnasium.register("Aim-v0", f"{__name__}:Aim", max_episode_steps=10)
gymnasium.register("Roulette-v0", f"{__name__}:Roulette", max_episode_steps=40)
