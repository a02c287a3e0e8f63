"""The game of `user_envs`, with the numbers and the habits that real simulators have. Used as `awkward_envs:NAME`."""

import datetime
import random
import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from user_envs import ROUNDS, Lamps, Masked, Panel


class Gauge(Lamps):
    """One number tells the lamp. In its place may come `missing`, and then the first lamp is the lit one."""

    observation_space = Dict(gauge=Box(-np.inf, np.inf, (2,), np.float64))

    def __init__(self, missing=0.0, share=0.0, zero=0.0, step=1.0):
        self.missing, self.share, self.zero, self.step_size = float(missing), share, zero, step

    def light(self):
        self.lost = self.np_random.random() < self.share
        return 0 if self.lost else super().light()

    def show(self):
        return {"gauge": np.array([7, self.missing if self.lost else self.zero + self.step_size * (1 + self.lit)])}


class GaugeInFloat32(Gauge):
    observation_space = Dict(gauge=Box(-np.inf, np.inf, (2,)))


class Trapdoor(Lamps):
    """A fourth action ends the game with a penalty."""

    action_space = Discrete(4)

    def __init__(self, penalty):
        self.penalty = penalty

    def step(self, action):
        seen, reward, over, _, info = super().step(action)
        return (seen, self.penalty, True, False, info) if action == 3 else (seen, reward, over, False, info)


class Salaried(Lamps):
    """Every round also pays a salary, and only a time limit ends the game."""

    def __init__(self, salary, terminates=False):
        self.salary, self.terminates = salary, terminates

    def step(self, action):
        seen, reward, over, _, info = super().step(action)
        return seen, reward + self.salary, over and self.terminates, over, info


class Gamble(Lamps):
    """Action 0 pays 1. The others pay 1.5, but one time in forty -100, and so -1 on average."""

    def pay(self, action):
        return 1.0 if action == 0 else -100.0 if self.np_random.random() < 0.025 else 1.5


gymnasium.register("Gamble-v0", Gamble, reward_threshold=4.5)


class Knob(Lamps):
    """The lamps ask for the settings -1, 0 and 1 times `size`. A miss by `size` costs a round's whole pay."""

    def __init__(self, low=-1.0, high=1.0, size=1.0):
        self.action_space, self.size = Box(float(low), float(high), (1,)), size

    def pay(self, action):
        return 1 - abs(float(action[0]) / self.size - (self.lit - 1))


class Cliff(Knob):
    def step(self, action):
        seen, reward, over, _, info = super().step(action)
        return (seen, -1e5, True, False, info) if action[0] > 0.9 else (seen, reward, over, False, info)


class Throttle(Knob):
    def pay(self, action):
        return -abs(float(action[0]) - 300)


class Fuel(Knob):
    """It charges for every action, and a prize that needs large ones is yet to be found."""

    def pay(self, action):
        return 0.01 * self.lit - float(action[0]) ** 2


class Calendar(Lamps):
    """It goes through its days in order, whatever the seed, and a round pays the number of the day."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(seed=seed)

    def pay(self, action):
        return self.day


class Marathon(Lamps):
    def step(self, action):
        self.round += 1
        return self.show(), 1.0, self.round == 28_000, False, {}


class Levelled(Lamps):
    def __init__(self, level=0, bonus=0):
        self.level, self.bonus = level, bonus

    def pay(self, action):
        return self.level + self.bonus


class Shifted(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(10 + (action - 9) % 4)


class ShiftedWithMask(Shifted):
    def action_masks(self):
        return np.roll(self.env.action_masks(), -1)


def shifted(source, with_mask=False):
    return (ShiftedWithMask if with_mask else Shifted)(Masked(source))


class Twice(gymnasium.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        return result if result[2] else self.env.step(action)


def repeated():
    return Twice(Masked())


class MaskedPair(Lamps):
    action_space = MultiDiscrete([2, 2])

    def action_masks(self):
        return [True, False, True, True]

    def pay(self, action):
        assert action[0] == 0, "an illegal action"
        return 0.0


def flattened_pair():
    return gymnasium.wrappers.TransformAction(MaskedPair(), lambda action: np.array(divmod(action, 2)), Discrete(4))


class Loud(Masked):
    def step(self, action, loud):
        assert self.volume == loud
        return super().step(action)


class Insider(gymnasium.Wrapper):
    """It knows the environment beneath it well."""

    def step(self, action):
        self.env.volume = self.env.round
        return self.env.step(action, loud=self.env.round)


def insider():
    return Insider(Loud())


class NoMaskAtTheEnd(Lamps):
    def __init__(self, truncates):
        self.truncates = truncates

    def step(self, action):
        seen, reward, over, _, info = super().step(action)
        return seen, reward, over and not self.truncates, over and self.truncates, info

    def action_masks(self):
        return [[True] * 3 for _ in range(ROUNDS)][self.round]


class IdleDial(Panel):
    def __init__(self):
        super().__init__("dials")

    def action_masks(self):
        return [1, 1, 1], [0] * 5

    def pay(self, action):
        return float(action[0] == self.lit and action[1] == -2)


class Pairs(Lamps):
    action_space = MultiDiscrete([2, 2])

    def __init__(self, form):
        self.form = {"array": np.array, "list": list, "tuple": tuple}[form]

    def action_masks(self):
        return self.form([[True, True], [True, False]])

    def pay(self, action):
        return 0.0


class Unfloatable:
    def __array__(self, *_, **__):
        raise KeyError("not an array")


class Chatty(Lamps):
    def tell(self):
        odd = [
            np.timedelta64(2, "D"),
            datetime.date(2020, 1, 1),
            10**400,
            1j,
            np.complex64(1j),
            Unfloatable(),
            [[1], []],
        ]
        return {**dict(enumerate(odd)), "hits": self.hits}


class TorchDice(Lamps):
    """It seeds every generator when it is made, and imports torch only when it needs it."""

    def __init__(self):
        random.seed(0)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(0)

    def tell(self):
        import torch

        return {"draw": torch.rand((), requires_grad=True), "python": random.random()}


class TorchModes(Lamps):
    def __init__(self):
        import torch

        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)


class Asserting(Lamps):
    def __init__(self):
        assert self is None


class Wide(Lamps):
    observation_space = Box(0, 1, (10_000,))

    def show(self):
        return self.np_random.random(10_000, np.float32)


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(0, 0.01, 3)


class SeededNoise(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.random = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.random.normal(0, 0.01, 3)


class Negated(gymnasium.Wrapper):
    def reset(self, **options):
        seen, info = self.env.reset(**options)
        return -seen, info

    def step(self, action):
        seen, *rest = self.env.step(action)
        return -seen, *rest


def negated():
    return Negated(Lamps())


def centred():
    from user_envs import Centred

    return Centred(Lamps())
