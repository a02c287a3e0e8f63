"""Small environments with known answers or known faults, used as `toy_envs:NAME`."""

import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Toy(gymnasium.Env):
    """Pays 1 a step for ever. `mishap` happens once it is older than the launcher's trial of it."""

    def __init__(self, mishap=None, observations=None, step_seconds=0):
        self.observation_space = observations or Box(0, 1, (2,), np.float64)
        self.action_space = Discrete(2)
        self.mishap, self.step_seconds, self.age = mishap, step_seconds, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(2), {}

    def step(self, action):
        self.age += 1
        if self.step_seconds:
            time.sleep(self.step_seconds)
        mishap = self.mishap if self.age > 600 else None
        if mishap == "raises":
            raise KeyError("the toy broke")
        observation = np.full(2, np.inf if mishap == "observation" else 1.0)
        return observation, {"reward": np.nan, "huge": 1e30}.get(mishap, 1.0), False, False, {}


class Noise(gymnasium.Env):
    """Random observations, rewards and endings."""

    def __init__(self, shape, dtype):
        self.observation_space = Box(0, 255, shape, dtype)
        self.action_space = Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        space = self.observation_space
        return self.np_random.integers(256, size=space.shape).astype(space.dtype)

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observe(), float(self.np_random.integers(-3, 4)), self.np_random.random() < 0.07, False, {}


class Quiz(gymnasium.Env):
    """One step: shown which of the actions 5, 6 and 7 pays, choose."""

    observation_space = Box(0, 1, (3,), np.float64)
    action_space = Discrete(3, start=5)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = self.np_random.integers(3)
        return np.eye(3)[self.answer], {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.zeros(3), self.prize * (action == 5 + self.answer), True, False, {}


class Coin(Toy):
    """Lasts 1 step or 100, on the toss of a coin."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.left = self.np_random.choice([1, 100])
        return observation, info

    def step(self, action):
        self.left -= 1
        return np.ones(2), 1.0, self.left == 0, False, {}


def register(name, entry_point, max_episode_steps=None, **kwargs):
    gymnasium.register(f"{name}-v0", entry_point, max_episode_steps=max_episode_steps, kwargs=kwargs)


register("Endless", Toy)
register("TimeLimited", Toy, 4)
register("Slow", Toy, 20, step_seconds=0.002)
register("Raises", Toy, 20, mishap="raises")
register("NanReward", Toy, 20, mishap="reward")
register("InfObservation", Toy, 20, mishap="observation")
register("HugeReward", Toy, 20, mishap="huge")
register("DictObservation", Toy, observations=Dict(a=Discrete(2)))
register("WrongShape", Toy, observations=Box(0, 1, (3,)))
register("NoiseVector", Noise, 23, shape=(5,), dtype=np.float64)
register("NoiseBytes", Noise, 23, shape=(3, 7), dtype=np.uint8)
register("NoiseImage", Noise, 23, shape=(37, 41, 3), dtype=np.uint8)
register("NoiseLarge", Noise, 23, shape=(210, 160, 3), dtype=np.uint8)
register("Quiz", Quiz)
register("NoPrize", Quiz, prize=0.0)
register("Coin", Coin)
