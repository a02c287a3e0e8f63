"""Soft actor-critic (Haarnoja et al. 2018): twin critics, a squashed Gaussian and a learnt temperature.

The critics, the actor and the temperature take one step together, each on its own term of one loss.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from brickyard.algorithms.base import Algorithm, Batch, Loss
from brickyard.core.data import Transitions
from brickyard.core.errors import BadInput
from brickyard.core.settings import AlgorithmSettings, setting
from brickyard.core.spec import RunSpec
from brickyard.networks.heads import Network
from brickyard.networks.normalisers import Adaptive
from brickyard.networks.policies import Policy, SquashedGaussian
from brickyard.networks.value_scale import ValueScale

LEAST_LOG_STD, MOST_LOG_STD = -5.0, 2.0
IMITATION_WEIGHT = 10.0  # against Q-values, in units of reward
LARGE_ERROR = 3.0  # a batch whose errors have a larger root mean square counts as if they were scaled down to it


@dataclass(frozen=True)
class SACSettings(AlgorithmSettings):
    n_step: int = setting(1, "Rewards summed before the target bootstraps.", ge=1, le=256, fixed=True)
    tau: float = setting(
        0.005, "The Polyak rate: how far the target critics move towards the critics at each update.", gt=0, le=1
    )
    initial_temperature: float = setting(1.0, "The entropy's weight at the start, in the rewards' unit.", gt=0)
    target_entropy: float = setting(-1.0, "The entropy per action dimension that the temperature is tuned to keep.")


def squash(means: Tensor, log_stds: Tensor, noise: Tensor, reach: float = 1.0) -> tuple[Tensor, Tensor]:
    """Return actions [B, dimensions] within `reach` of 0, from standard normal `noise`, and their log-densities [B]."""
    drawn = torch.addcmul(means, log_stds.exp(), noise) / reach
    log_slopes = 2 * (math.log(2) - drawn - functional.softplus(-2 * drawn))  # of tanh; finite where that is flat
    return reach * drawn.tanh(), -(noise.square() / 2 + log_stds + math.log(2 * math.pi) / 2 + log_slopes).sum(1)


def soft_targets(rewards: Tensor, discounts: Tensor, twin_q: Tensor, log_probs: Tensor, temperature: Tensor) -> Tensor:
    """Return the soft Bellman targets [B], given the two target critics' values [2, B] of the next actions."""
    return rewards + discounts * (twin_q.amin(0) - temperature * log_probs)


class GaussianNetwork(Network):
    """SAC's actor network. It gives [B, 2, dimensions]: the means and log standard deviations before tanh."""

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec.settings.network, spec.spaces, spec.reference, 2 * spec.spaces.actions)

    def forward(self, observations: Tensor) -> Tensor:
        means, log_stds = super().forward(observations).chunk(2, 1)
        return torch.stack([means, log_stds.clamp(LEAST_LOG_STD, MOST_LOG_STD)], 1)


class TwinMLP(nn.Module):
    """Two independent ReLU MLPs, run as one batched product for each layer. Maps [B, inputs] to [2, B]."""

    def __init__(self, widths: tuple[int, ...], layer_norm: bool) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise((*widths, 1)):
            self.weights.append(torch.empty(2, before, after).uniform_(-(before**-0.5), before**-0.5))
            self.biases.append(torch.empty(2, 1, after).uniform_(-(before**-0.5), before**-0.5))

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """Return both outputs [2, B]. If `frozen`, gradients reach the inputs but not the weights."""
        layers = zip(self.weights, self.biases, strict=True)
        *hidden, last = [(weight.detach(), bias.detach()) if frozen else (weight, bias) for weight, bias in layers]
        values = inputs.expand(2, -1, -1)
        for weight, bias in hidden:
            values = torch.baddbmm(bias, values, weight)
            values = (functional.layer_norm(values, values.shape[2:]) if self.layer_norm else values).relu_()
        return torch.baddbmm(last[1], values, last[0]).squeeze(2)


class Critics(Network):
    """SAC's two Q-functions. They share the torso that gives `features`: a CNN, or for vectors only the normaliser."""

    def __init__(self, spec: RunSpec, make_twins: Callable[[int], nn.Module] | None = None) -> None:
        """`make_twins` builds what stands on the features and the action, from their size. By default a `TwinMLP`."""
        network = spec.settings.network
        super().__init__(replace(network, mlp_widths=()), spec.spaces, spec.reference, outputs=1)
        inputs = self.head.in_features + spec.spaces.outputs
        del self.head
        self.twins: Any = (
            make_twins(inputs) if make_twins else TwinMLP((inputs, *network.mlp_widths), network.layer_norm)
        )
        self.value_scale = ValueScale() if network.normalise_rewards else None

    def q(self, features: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        """Return the twins' outputs [2, B], which `in_rewards` turns into values."""
        return self.twins(torch.cat([features, actions], 1), frozen)

    def in_rewards(self, q: Tensor) -> Tensor:
        return self.value_scale(q) if self.value_scale else q

    @torch.no_grad()
    def follow(self, leader: "Critics", share: float) -> None:
        """Move this share of the way to the leader's parameters, and copy the statistics of a user's layers.

        The learner itself keeps the built-in normalisers alike.
        """
        if "_pairs" not in vars(self):
            layers = zip(self.modules(), leader.modules(), strict=True)
            own = [(a.buffers(False), b.buffers(False)) for a, b in layers if not isinstance(a, Adaptive)]
            buffers = [pair for ours, theirs in own for pair in zip(ours, theirs, strict=True)]
            self._pairs: Any = list(self.parameters()), list(leader.parameters()), buffers
        ours, theirs, buffers = self._pairs
        torch._foreach_lerp_(ours, theirs, share)
        for copied, buffer in buffers:
            copied.copy_(buffer)


class SAC(Algorithm):
    """Soft actor-critic for bounded continuous actions, built from a `RunSpec`.

    `online` is the policy's network, `critics` holds the two Q-functions, and `target` is their moving average.

        brickyard.train("sac", env="Pendulum-v1", steps=20_000)
    """

    settings_class = SACSettings
    critic_warmup_updates = 3000
    pretraining_updates, imitation_half_life_updates = 5000, 3000
    static_step = True
    settings: SACSettings

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        if spec.spaces.choices or not (spec.spaces.bounds and spec.spaces.bounds.finite):
            found = "have no bounds" if spec.spaces.is_continuous else "have discrete choices"
            raise BadInput(
                f"SAC needs continuous actions between bounds, and those of {spec.settings.env.id} {found}; "
                "the preset ppo takes them"
            )
        self.reach = spec.spaces.bounds.reach
        self.online = GaussianNetwork(spec)
        self.critics = self.make_critics(spec)
        self.target = copy.deepcopy(self.critics).requires_grad_(False).eval()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(self.settings.initial_temperature)))

    def make_critics(self, spec: RunSpec) -> Critics:
        return Critics(spec)

    def data_spec(self) -> Transitions:
        return Transitions(self.settings.n_step)

    def make_policy(self) -> Policy:
        return SquashedGaussian(self.online, self.spec.spaces)

    def draw(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Sample reparameterised actions [B, dimensions] from the policy, and return them with their log-densities."""
        means, log_stds = self.online(observations).unbind(1)
        return squash(means, log_stds, torch.randn_like(means), self.reach)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return the TD targets [B] of both critics for the actions taken."""
        actions, log_probs = self.draw(batch.next_observations)
        twin_q = self.target.in_rewards(self.target.q(self.target.features(batch.next_observations), actions))
        return soft_targets(batch.rewards, batch.discounts, twin_q, log_probs, self.log_temperature.exp() * self.unit)

    def critic_loss(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critics' loss and their errors [2, B], given the features of the batch's observations."""
        q = self.critics.in_rewards(self.critics.q(features, batch.actions))
        return self.squared_loss(q, self.targets(batch), batch.weights)

    def squared_loss(self, q: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        errors = (targets - q) / (self.critics.value_scale.error_unit(q) if self.critics.value_scale else 1)
        loss = (weights * errors.square()).mean()
        # One unforeseen huge penalty would swamp Adam's moments for thousands of steps. Only the gradient is damped.
        damped = loss / (loss.detach().sqrt() / LARGE_ERROR).clamp(min=1.0)
        return damped + (loss - damped).detach(), errors.detach()

    def actor_rows(self, count: int) -> slice:
        """Return which of a batch's samples the actor learns from."""
        return slice(count)

    def loss(self, batch: Batch) -> Loss:
        features, temperature = self.critics.features(batch.observations), self.log_temperature.detach().exp()
        critic_loss, errors = self.critic_loss(batch, features)

        actions, log_probs = self.draw(batch.observations[rows := self.actor_rows(len(features))])
        value, entropy = self.critics.q(features.detach()[rows], actions, frozen=True).mean(), -log_probs.mean()
        actor_loss = -value - temperature * entropy
        surplus = entropy.detach() - self.settings.target_entropy * self.spec.spaces.actions

        q_mean = self.critics.in_rewards(value.detach())
        logs = {"q_mean": q_mean, "critic_loss": critic_loss, "entropy": entropy, "temperature": temperature}
        total = critic_loss + actor_loss + self.log_temperature * surplus
        return Loss(total, errors.abs().mean(0), logs)

    def imitation(self, batch: Batch) -> Tensor:
        best = self.reach * (self.online(batch.observations)[:, 0] / self.reach).tanh()
        return IMITATION_WEIGHT * (best - batch.actions).square().sum(1)

    def after_update(self, updates: int) -> None:
        self.target.follow(self.critics, self.settings.tau)

    @property
    def unit(self) -> Tensor | float:
        """The size of reward that a critic's output of 1 stands for. The temperature is measured in this unit."""
        return self.critics.value_scale.unit if self.critics.value_scale else 1.0
