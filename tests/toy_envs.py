"""Small environments with known answers or known faults, used as `toy_envs:NAME`."""

import ctypes
import sys
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple


class Toy(gymnasium.Env):
    """Pays 1 a step for ever. `mishap` happens once it is older than the launcher's trial of it."""

    def __init__(self, mishap=None, observations=None, step_seconds=0, actions=None, well_steps=600):
        self.observation_space = observations or Box(0, 1, (2,), np.float64)
        self.action_space = actions or Discrete(2)
        self.mishap, self.step_seconds, self.age, self.well_steps = mishap, step_seconds, 0, well_steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(2), {}

    def step(self, action):
        self.age += 1
        if self.step_seconds:
            time.sleep(self.step_seconds)
        mishap = self.mishap if self.age > self.well_steps else None
        if mishap == "raises":
            raise KeyError("the toy broke")
        if mishap == "exits":
            sys.exit(0)
        if mishap == "hangs":
            time.sleep(1000)
        if mishap == "hangs in C":
            lock = ctypes.create_string_buffer(64)
            ctypes.CDLL(None).pthread_mutex_lock(lock), ctypes.CDLL(None).pthread_mutex_lock(lock)
        if mishap == "shape":
            return np.ones(3), 1.0, False, False, {}
        observation = np.full(2, np.inf if mishap == "observation" else 1.0)
        return observation, {"reward": np.nan, "huge": 1e30}.get(mishap, 1.0), False, False, {}


class Noise(gymnasium.Env):
    """Random observations, rewards and endings."""

    def __init__(self, shape, dtype, ending=0.07):
        self.ending = ending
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
        return self.observe(), float(self.np_random.integers(-3, 4)), self.np_random.random() < self.ending, False, {}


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


class Disguised(gymnasium.ObservationWrapper):
    """The quiz, with its answer shown in another kind of space."""

    def __init__(self, space, show):
        super().__init__(Quiz())
        self.observation_space, self.show = space, show

    def observation(self, observation):
        return self.show(int(observation.argmax()))


def stripe(answer, shape):
    image = np.zeros(shape, np.uint8)
    image[..., answer * shape[-2] // 3 : (answer + 1) * shape[-2] // 3, :] = 255
    return image


DISGUISES = {
    "discrete": (Discrete(3, start=-1), lambda a: a - 1),
    "multi": (MultiDiscrete([2, 3], start=[4, 1]), lambda a: np.array([5, a + 1])),
    "tuple": (Tuple([Box(0, 1, (2,)), Discrete(3)]), lambda a: (np.ones(2, np.float32), a)),
    "dict": (
        Dict(z=MultiBinary(2), a=Dict(b=Tuple([Discrete(3)]))),
        lambda a: {"z": np.array([1, 0], np.int8), "a": {"b": (a,)}},
    ),
    "icon": (Box(0, 255, (5, 6, 3), np.uint8), lambda a: stripe(a, (5, 6, 3))),
    "image": (Box(0, 255, (38, 45, 6), np.uint8), lambda a: stripe(a, (38, 45, 6))),
    "planes": (Box(0, 255, (2, 36, 40), np.uint8), lambda a: stripe(a, (2, 36, 40))),
}


class Corridor(gymnasium.Env):
    """Three forks. Only the turns 1, 0, 1 lead to the prize, which comes at the end."""

    observation_space = Discrete(4)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turns = []
        return 0, {}

    def step(self, action):
        self.turns.append(action)
        right = self.turns == [1, 0, 1][: len(self.turns)]
        done = len(self.turns) == 3 or not right
        return len(self.turns), float(done and right), done, False, {}


class Cue(gymnasium.Env):
    """Three cues of 0 or 1, and answering each pays 1; or one cue, to be answered `delay` steps later."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, observations="vector", actions="discrete", delay=0, render_mode=None):
        self.shown_as, self.kind, self.delay, self.render_mode = observations, actions, delay, render_mode
        self.observation_space = {
            "vector": Box(0, 1, (2,)),
            "dict": Dict(lamp=Discrete(3), dial=Box(0, 1000, (1,))),
            "image": Box(0, 255, (36, 36, 1), np.uint8),
        }[observations]
        self.action_space = {
            "discrete": Discrete(2),
            "masked": Discrete(3),
            "choices": MultiDiscrete([2, 3], start=[0, 5]),
            "bits": MultiBinary(2),
            "box": Box(10, 14, (1,)),
            "unbounded": Box(-np.inf, np.inf, (1,)),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.cue = 0, int(self.np_random.integers(2))
        return self.observe()

    def step(self, action):
        assert self.kind != "masked" or action != 2
        if self.kind in ("box", "unbounded"):
            reward = np.clip((action[0] - 12) * (2 * self.cue - 1), 0, 1)
        else:
            wanted = {"choices": [self.cue, 6 + self.cue], "bits": [self.cue, 1 - self.cue]}.get(self.kind, self.cue)
            reward = float(np.array_equal(action, wanted))
        reward *= self.age >= self.delay
        self.age, self.cue = self.age + 1, self.cue if self.delay else int(self.np_random.integers(2))
        observation, info = self.observe()
        return observation, reward, self.age > (self.delay or 2), False, info

    def observe(self):
        lamp = 2 if self.delay and self.age else self.cue
        observation = {
            "vector": np.eye(3, 2, dtype=np.float32)[lamp],
            "dict": {"lamp": lamp, "dial": self.np_random.uniform(0, 1000, 1).astype(np.float32)},
            "image": stripe(lamp, (36, 36, 1)),
        }[self.shown_as]
        return observation, {"action_mask": np.array([True, True, False])} if self.kind == "masked" else {}

    def render(self):
        return stripe(self.cue, (36, 36, 3))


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
register("TextObservation", Toy, observations=Dict(a=Text(5)))
register("ManyButtons", Toy, actions=Tuple([Discrete(2), Text(2)]))
register("WrongShape", Toy, observations=Box(0, 1, (3,)))
register("NoiseVector", Noise, 23, shape=(5,), dtype=np.float64)
register("NoiseBytes", Noise, 23, shape=(3, 7), dtype=np.uint8)
register("NoiseImage", Noise, 23, shape=(37, 41, 3), dtype=np.uint8)
register("NoiseLarge", Noise, 23, shape=(210, 160, 3), dtype=np.uint8)
register("Quiz", Quiz)
register("NoPrize", Quiz, prize=0.0)
register("Coin", Coin)
register("Corridor", Corridor)
register("Disguised", lambda disguise: Disguised(*DISGUISES[disguise]))
