"""Batched simulators as users write them."""

from functools import partial

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


class Walk(gymnasium.Env):
    """Random observations, rewards, masks and ends, with a time limit. It is the twin of its own batch."""

    def __init__(self, masks=None, choices=False):
        self.source, self.counts = masks, (2, 3) if choices else (4,)
        self.action_space = MultiDiscrete(self.counts, start=[1, 5]) if choices else Discrete(4, start=2)
        parts = {"place": Box(0, 1, (2,), np.float64), "lamp": Discrete(3, start=1)}
        self.observation_space = Dict(
            parts | ({"action_mask": Box(0, 1, (sum(self.counts),), np.int8)} if masks == "key" else {})
        )
        if masks == "method":
            self.action_masks = lambda: self.mask if self.age < 4 else None  # none is needed after the last step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show()

    def step(self, action):
        self.age += 1
        observation, info = self.show()
        reward = self.np_random.random() + np.sum(action)
        return observation, reward, self.np_random.random() < 0.2, self.age == 4, info

    def show(self):
        self.mask = np.concatenate([self.np_random.permutation(count) > 0 for count in self.counts]).astype(np.int8)
        observation = {"place": self.np_random.random(2), "lamp": int(self.np_random.integers(1, 4))}
        info = {"sums": {"age": self.age}} | ({"late": np.bool_(self.age % 2)} if self.age > 2 else {})
        (observation if self.source == "key" else info if self.source == "info" else {})["action_mask"] = self.mask
        return observation, info


class TupleMasks(gymnasium.Env):
    action_space, observation_space = MultiDiscrete([2, 3]), Dict(action_mask=Tuple([MultiBinary(2), MultiBinary(3)]))

    def reset(self, *, seed=None, options=None):
        return {"action_mask": (np.ones(2, np.int8), np.ones(3, np.int8))}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def walks(num_envs, mode, **kwargs):
    return SyncVectorEnv([partial(Walk, **kwargs)] * num_envs, copy=False, autoreset_mode=mode)


class Cues(VectorEnv):
    """Each step shows a cue, and answering it pays 1. An episode has 3 steps, or 2 or 4 in some rows.

    It reuses its buffers. With `masked`, a third action is illegal.
    """

    def __init__(self, num_envs, mode="NextStep", actions="discrete", tensors=False, flaw=None, render_mode=None):
        self.num_envs, self.mode, self.kind, self.tensors, self.flaw = num_envs, mode, actions, tensors, flaw
        self.metadata = {"render_modes": ["rgb_array"]} | ({} if flaw == "unsaid" else {"autoreset_mode": mode})
        self.render_mode = render_mode
        self.single_observation_space = Dict(lamp=Discrete(2), dial=Box(0, 1000, (1,)))
        self.single_action_space = Box(10, 14, (1,)) if actions == "box" else Discrete(2 + (actions == "masked"))
        self.lamps, self.ages, self.dials = *np.zeros((2, num_envs), np.int64), np.zeros((num_envs, 1), np.float32)
        self.spans = np.resize([3, 2, 4], num_envs) + 10**9 * (flaw == "endless")
        self.over = np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(options["reset_mask"] if options and self.flaw != "resets all" else slice(None))
        return self.show(), self.info()

    def step(self, actions):
        assert isinstance(actions, torch.Tensor) == self.tensors
        actions, resetting = np.asarray(actions), self.over.copy()
        assert not (self.mode == "Disabled" and resetting.any())
        assert self.kind != "masked" or (actions[~resetting] != 2).all()
        right = (
            np.clip((actions[:, 0] - 12) * (2 * self.lamps - 1), 0, 1) if self.kind == "box" else actions == self.lamps
        )
        self.ages += 1
        self.draw(slice(None))
        self.begin(resetting)
        self.over[:] = self.ages == self.spans
        ended, info, rewards = self.over.copy(), self.info(), right * ~resetting * 1.0
        if self.mode == "SameStep":
            if not self.flaw:
                info["final_obs"] = self.show({"lamp": self.lamps.copy(), "dial": self.dials.copy()})
            self.begin(ended)
        if self.flaw in ("nan", "one reward"):
            rewards = rewards * np.nan if self.flaw == "nan" else rewards.sum()
        odd = np.arange(self.num_envs) % 2 == 1
        return self.show(), *map(self.given, (rewards, ended & odd, ended & ~odd)), info

    def render(self):
        return [np.full((16, 16, 3), 200 * lamp, np.uint8) for lamp in self.lamps]

    def begin(self, rows):
        self.ages[rows], self.over[rows] = 0, False
        self.draw(rows)

    def draw(self, rows):
        self.lamps[rows] = self.np_random.integers(2, size=self.num_envs)[rows]
        self.dials[rows] = self.np_random.uniform(0, 1000, (self.num_envs, 1))[rows]

    def show(self, parts=None):
        return {key: self.given(part) for key, part in (parts or {"lamp": self.lamps, "dial": self.dials}).items()}

    def info(self):
        masks = np.tile([True, True, False], (self.num_envs, 1)) & (~self.over | (self.mode == "SameStep"))[:, None]
        return {"age": self.given(self.ages.copy())} | (
            {"action_mask": self.given(masks)} if self.kind == "masked" else {}
        )

    def given(self, array):
        return torch.as_tensor(array) if self.tensors else array


def six_cues():
    return Cues(6)


def normalised_within(num_envs, wrapper):
    return gymnasium.make_vec("CartPole-v1", num_envs, "sync", wrappers=[getattr(gymnasium.wrappers, wrapper)])


class OnePerProcess(Cues):
    is_open = False

    def __init__(self, num_envs):
        assert not OnePerProcess.is_open, "the simulator is running already"
        OnePerProcess.is_open = True
        super().__init__(num_envs)

    def close_extras(self):
        OnePerProcess.is_open = False


gymnasium.register(
    "SevenCues-v0", vector_entry_point=Cues, max_episode_steps=3, kwargs={"num_envs": 7, "flaw": "endless"}
)
MODES = [mode.value for mode in AutoresetMode]
