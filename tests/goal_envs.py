"""Environments with goals, with nested actions, and with a curriculum."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Bits(gymnasium.Env):
    """Flip one bit a step until all match a goal. Each step but that last costs 1."""

    def __init__(self, size=10):
        self.size, bits = size, MultiBinary(size)
        self.observation_space, self.action_space = Dict(achieved_goal=bits, desired_goal=bits), Discrete(size)

    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any())

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.bits[0], self.steps = 1 - self.goal[0], 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.observe(), reward, reward == 0, self.steps == self.size, {"success": reward == 0}


class Walk(gymnasium.Env):
    """Goes from 0 to 3 whatever the actions. A goal pays 1, and the last step may be a crash that costs 10."""

    observation_space, action_space = Dict(achieved_goal=Discrete(9), desired_goal=Discrete(9)), Discrete(2)

    def __init__(self, goal=8, ends_at_goal=True, crashes=False):
        self.goal, self.ends_at_goal, self.crashes = goal, ends_at_goal, crashes

    def compute_reward(self, achieved, desired, info):
        assert info["place"] == achieved
        return float(achieved == desired)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return {"achieved_goal": 0, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place += 1
        there, crashed = self.place == self.goal, self.crashes and self.place == 3
        seen, ends = {"achieved_goal": self.place, "desired_goal": self.goal}, crashed or (there and self.ends_at_goal)
        return seen, there - 10.0 * crashed, ends, self.place == 3, {"place": self.place}


class WalkThatSays(Walk):
    def compute_terminated(self, achieved, desired, info):
        return False


class Valve(gymnasium.Env):
    """Five demands. A mode of 1 to 3 must match each, for 1, and a valve from 0 to 10 should be three times it, for 1.

    With `masked`, the mode after the right one is forbidden. Best 10.
    """

    observation_space = Discrete(3, start=1)

    def __init__(self, kind="mixed", masked=False):
        self.kind, self.masked = kind, masked
        mode, valve = Discrete(3, start=1), Box(0, 10, (1,))
        self.action_space = {
            "mixed": Dict(valve=valve, control=Tuple([mode, MultiBinary(2)])),
            "choices": Tuple([mode, Dict(valve=MultiDiscrete([10]))]),
            "numbers": Dict(mode=Box(0, 4, ()), valve=valve),
        }[kind]

    def observe(self):
        self.demand = int(self.np_random.integers(1, 4))
        modes = np.arange(3) != self.demand % 3
        mask = {"control": (modes, None)} if self.kind == "mixed" else (modes, None)
        return self.demand, {"action_mask": mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.kind == "choices":
            mode, valve = action[0], action[1]["valve"][0]
        else:
            mode, valve = action["control"][0] if self.kind == "mixed" else action["mode"], action["valve"][0]
        assert not (self.masked and mode == self.demand % 3 + 1)
        reward = 2 - min(abs(float(mode) - self.demand), 1) - abs(float(valve) - 3 * self.demand) / 5
        self.steps += 1
        seen, info = self.observe()
        return seen, reward, False, self.steps == 5, info


def valves():
    return gymnasium.vector.SyncVectorEnv([Valve] * 8)


class Level(gymnasium.Env):
    """One step, which pays `prize` plus 100 times the progress that it knew at its reset."""

    observation_space, action_space = Discrete(1), Discrete(2)
    progress = -1

    def __init__(self, prize=0, actions=2):
        self.prize, self.action_space = prize, Discrete(actions)

    def set_progress(self, share):
        self.progress = share

    def reset(self, *, seed=None, options=None):
        self.known = self.progress
        return 0, {}

    def step(self, action):
        return 0, self.prize + 100 * self.known, True, False, {}
