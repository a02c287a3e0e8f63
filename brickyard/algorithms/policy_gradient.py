"""What REINFORCE and batch policy gradient share: standardised returns, and the gradient of the policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from brickyard.algorithms.base import Algorithm, Trajectories
from brickyard.algorithms.returns import discounted_sums
from brickyard.core.data import Episodes
from brickyard.core.settings import AlgorithmSettings, setting
from brickyard.core.spec import RunSpec
from brickyard.networks.heads import PolicyNetwork
from brickyard.networks.policies import Policy, StochasticPolicy

SMALLEST_SPREAD = 1e-6  # returns that are all alike become 0, and not NaN
REWARD_DECAY = 0.9  # how much earlier updates count in the value of an average step


@dataclass(frozen=True)
class PolicyGradientSettings(AlgorithmSettings):
    episodes_per_update: int = setting(1, "Whole episodes in an update.", ge=1, le=100_000)
    entropy_bonus: float = setting(0.0, "The weight of the policy's entropy.", ge=0)
    standardise_decay: float = setting(
        0.95, "The decay, per update, of the running mean and deviation that standardise the returns.", ge=0, lt=1
    )


class Steps(NamedTuple):
    """A minibatch of B steps from an update's episodes."""

    observations: Tensor  # [B, ...]
    actions: Tensor  # [B], or [B, dimensions]
    returns: Tensor  # [B], standardised


def rewards_to_go(rewards: Tensor, terminal: Tensor, gamma: float) -> Tensor:
    """Return for each step the discounted sum of its reward and the later ones, up to the next terminal step."""
    return discounted_sums(rewards, gamma * (~terminal).to(rewards.dtype))


class PolicyGradient(Algorithm):
    """The base of the algorithms that take one policy-gradient step for each set of whole episodes.

    An update's loss is the mean over all its steps. `loss` gets them one minibatch at a time and the gradients are
    accumulated, which bounds the memory.
    """

    settings_class = PolicyGradientSettings
    accumulates_gradients = True
    critic_warmup_updates = 10
    online: PolicyNetwork

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        self.online = PolicyNetwork(spec.settings.network, spec.spaces, spec.reference)
        self.moments = nn.Buffer(torch.zeros(3, dtype=torch.float64))  # decayed sums of 1, the mean and the mean square
        self.reward_sums = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # decayed sums of reward and 1 - discount

    def data_spec(self) -> Episodes:
        return Episodes(self.settings.episodes_per_update)

    def make_policy(self) -> Policy:
        return StochasticPolicy(self.online, self.spec.spaces)

    def minibatches(self, data: Trajectories) -> Iterator[Steps]:
        terminal = (data.discounts == 0) | data.last
        returns = self.standardise(rewards_to_go(self.centred(data), terminal, self.settings.gamma))
        for rows in torch.arange(len(data)).split(self.spec.settings.learner.batch_size):
            yield Steps(data.observations(rows), data.actions[rows], returns[rows])

    def centred(self, data: Trajectories) -> Tensor:
        """Return rewards whose sums are the returns less the value of an average state.

        A return that stops at a time limit then counts the rest as average, and does not tell how near the limit was.
        """
        sums = torch.stack([data.rewards.sum(), (1 - data.discounts).sum()]).double()
        rewards, leak = self.reward_sums if self.reward_sums[1] else sums
        average = rewards / leak if leak else 0
        self.reward_sums.mul_(REWARD_DECAY).add_(sums)
        return data.rewards.double() - (1 - data.discounts.double()) * average

    def standardise(self, returns: Tensor) -> Tensor:
        """Standardise all the returns [steps] of an update by their running mean and deviation, float64 to float32."""
        decay = self.settings.standardise_decay
        if len(returns) == 1:  # one return is its own mean, so only earlier ones can tell whether it is good
            decay = max(decay, REWARD_DECAY)
        self.moments.mul_(decay).add_(torch.stack([(returns**power).mean() for power in range(3)]))
        mean, square = self.moments[1:] / self.moments[0]
        return ((returns - mean) / (square - mean**2).clamp(min=SMALLEST_SPREAD**2).sqrt()).float()

    def policy_loss(self, outputs: Tensor, actions: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
        """Return the policy-gradient loss, including its entropy bonus, and the mean entropy."""
        policy = self.online.distribution(outputs)
        entropy = policy.entropy().mean()
        gain = (policy.log_prob(actions) * advantages.detach()).mean()
        return -gain - self.settings.entropy_bonus * entropy, entropy
