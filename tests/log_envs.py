"""Tasks with a known best score, and rules of known quality to record on them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Forks(gymnasium.Env):
    """Three forks. Naming each one's sign leads on, and only the third pays, 1. A wrong turn ends the episode."""

    observation_space, action_space = Box(-1, 3, (2,)), Discrete(2)

    def __init__(self, continuous=False):
        self.action_space = Box(10, 20, (1,)) if continuous else Discrete(2)

    def observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign, self.passed])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.passed = 0
        return self.observe(), {}

    def step(self, action):
        is_right = (action[0] > 15 if np.ndim(action) else action == 1) == (self.sign > 0)
        self.passed += 1
        return self.observe(), float(is_right and self.passed == 3), not is_right or self.passed == 3, False, {}


class Gate(gymnasium.Env):
    """One step, which pays the action. A method's mask advises against 0."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def action_masks(self):
        return [False, True]

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action, True, False, {}


def right(observation):
    return int(observation[0] > 0)


def mostly_wrong(observation):
    return right(observation) ^ (np.random.random() < 0.6)


def right_slider(observation):
    return [12 + 6 * right(observation)]


def mostly_wrong_slider(observation):
    return [12 + 6 * mostly_wrong(observation)]


def too_far(observation):
    return [30 * right(observation)]


def valve(observation, mask):
    assert mask["control"][0][observation - 1]
    return {"valve": [3 * observation], "control": (observation, [0, 1])}
