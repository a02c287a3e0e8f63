"""What users might write, used as `own_algorithms:NAME`."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import brickyard


class Negated(nn.Module):
    """The same weights as the built-in network, and the opposite opinion."""

    def __init__(self, network):
        super().__init__()
        self.torso, self.head = network.torso, network.head

    def forward(self, observations):
        return -self.head(self.torso(observations))[:, 1:]


class Contrary(brickyard.DQN):
    def __init__(self, argument):
        super().__init__(argument)
        self.online = Negated(self.online)


class Projected(brickyard.DQN):
    """A network of another shape, with random numbers that are in no `state_dict`."""

    def __init__(self, argument):
        super().__init__(argument)
        self.online = nn.Sequential(nn.Linear(16, 3))
        projection = torch.randn(3, 16)
        self.online.register_forward_pre_hook(lambda _, inputs: inputs[0] @ projection)


class Mirrored(brickyard.Reinforce):
    def __init__(self, argument):
        super().__init__(argument)
        self.online.distribution = lambda outputs: torch.distributions.Categorical(logits=-outputs)


class Extended(brickyard.DQN):
    """It adds a parameter, and leaves the policy alone."""

    def __init__(self, argument):
        super().__init__(argument)
        self.policy = nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        td = super().loss(batch)
        value = td.value + (self.policy - 1).square()
        return brickyard.Loss(value, td.errors, {"added": self.policy})


class Optimistic(brickyard.DQN):
    def targets(self, batch):
        return 7 + 3 * super().targets(batch)


class Unsavable(brickyard.DQN):
    def state_dict(self, *arguments, **options):
        if Path(self.settings.options["unless"]).exists():
            raise KeyError("the state broke")
        return super().state_dict(*arguments, **options)


class ExtraState(brickyard.DQN):
    def get_extra_state(self):
        return {"a": 1}


@dataclass(frozen=True)
class BanditSettings(brickyard.AlgorithmSettings):
    optimism: float = brickyard.setting(0.0, "Added to every reward.", ge=0, fixed=True)


class Noting(brickyard.EpsilonGreedy):
    def step(self, observations, state, exploration):
        actions = super().step(observations, state, exploration).actions
        return brickyard.Step(actions, {"chosen": np.eye(self.spaces.actions, dtype=np.float32)[actions]})


class Bandit(brickyard.Algorithm):
    """A whole new algorithm on transitions, with a setting, a column and an optimiser of its own."""

    settings_class = BanditSettings

    def __init__(self, spec):
        super().__init__(spec)
        self.values = nn.Linear(*spec.spaces.observation_shape, spec.spaces.actions)

    def data_spec(self):
        return brickyard.Transitions()

    def make_policy(self):
        return Noting(self.values, self.spec.spaces)

    def make_optimizers(self):
        return {"sgd": torch.optim.SGD(self.parameters(), 0.3, momentum=0.5)}

    def loss(self, batch):
        errors = batch.rewards + self.settings.optimism - (self.values(batch.observations) * batch.chosen).sum(1)
        return brickyard.Loss(errors.square().mean(), errors)


class Counting(brickyard.Policy):
    """It remembers how many steps of the episode it has taken, and turns as the corridor needs without looking."""

    state_size = 1

    def step(self, observations, state, exploration):
        return brickyard.Step((state[:, 0] != 1).astype(int), {"count": state[:, 0]}, state + 1)


class Rows(NamedTuple):
    rewards: torch.Tensor


class Counter(brickyard.Algorithm):
    def __init__(self, spec):
        super().__init__(spec)
        self.idle = nn.Linear(1, 1)

    def data_spec(self):
        return brickyard.Rollouts(count=3, steps=5)

    def make_policy(self):
        return Counting(self.idle, self.spec.spaces)

    def minibatches(self, data):
        yield Rows(data.rewards)

    def loss(self, batch):
        return brickyard.Loss(self.idle.bias.square().sum())


def batch_normed(shape):
    return nn.Sequential(nn.BatchNorm1d(shape[0]), nn.Linear(shape[0], 4))


class OnPolicyQ(brickyard.DQN):
    """Epsilon-greedy rollouts, from a policy that spoils its observations."""

    def data_spec(self):
        return brickyard.Rollouts(count=2, steps=3)

    def make_policy(self):
        class Spoiling(brickyard.EpsilonGreedy):
            def step(self, observations, state, exploration):
                observations += 100
                return super().step(observations, state, exploration)

        return Spoiling(self.online, self.spec.spaces)
