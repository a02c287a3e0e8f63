"""Implicit Q-learning (IQL, Kostrikov et al. 2021), which improves on a dataset without trying any new action.

A state's value is an upper expectile of the Q-values of the logged actions there, which stands for the best of them.
The policy then clones the logs, with more weight on the actions that beat that value.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from brickyard.algorithms.base import Batch, Loss
from brickyard.algorithms.bc import BC
from brickyard.algorithms.sac import Critics
from brickyard.core.data import Logged
from brickyard.core.settings import AlgorithmSettings, setting
from brickyard.core.spec import RunSpec
from brickyard.networks.heads import Network

MOST_LOG_WEIGHT = 4.0


@dataclass(frozen=True)
class IQLSettings(AlgorithmSettings):
    n_step: int = setting(3, "Rewards summed before the target bootstraps.", ge=1, le=256, fixed=True)
    tau: float = setting(0.01, "How far the target critics move towards the critics at each update.", gt=0, le=1)
    expectile: float = setting(0.7, "0.5 values the logged actions' mean, and nearer 1 the best of them.", ge=0.5, lt=1)
    sharpness: float = setting(
        2.0, "An action's weight is e to this times its advantage, in the advantages' spreads. 0 only clones.", ge=0
    )


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """Return the mean squared error, in which the errors above 0 count `expectile` and the others the rest of 1."""
    return (torch.where(errors.detach() > 0, expectile, 1 - expectile) * errors.square()).mean()


def advantage_weights(advantages: Tensor, sharpness: float) -> Tensor:
    """Return the weights [B] with which to clone, whose mean is 1. They do not depend on the rewards' size."""
    centred = advantages - advantages.mean()
    weights = (sharpness * centred / (centred.square().mean().sqrt() + 1e-8)).clamp(max=MOST_LOG_WEIGHT).exp()
    return weights / weights.mean()


class IQL(BC):
    """Learns from `--data` alone, for any kind of action, with twin `critics`, their `target`, and a state `value`.

    brickyard.train("offline", data="logs/hopper")
    """

    settings_class = IQLSettings
    static_step = True
    settings: IQLSettings

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        self.critics = Critics(spec)
        self.target = copy.deepcopy(self.critics).requires_grad_(False).eval()
        self.value = Network(spec.settings.network, spec.spaces, spec.reference, outputs=1)

    def data_spec(self) -> Logged:
        return Logged(self.settings.n_step)

    def encoded(self, actions: Tensor) -> Tensor:
        """Return actions as the critics take them, [B, outputs]: each choice one-hot, and then the numbers."""
        spaces, flat = self.spec.spaces, actions.reshape(len(actions), -1)
        counts = spaces.choices.counts if spaces.choices else () if spaces.bounds else (spaces.actions,)
        chosen = [flat[:, at, None] == torch.arange(count, device=flat.device) for at, count in enumerate(counts)]
        return torch.cat([each.float() for each in (*chosen, flat[:, len(counts) :])], 1)

    def loss(self, batch: Batch) -> Loss:
        critics, actions = self.critics, self.encoded(batch.actions)
        with torch.no_grad():
            targets = batch.rewards + batch.discounts * critics.in_rewards(self.value(batch.next_observations)[:, 0])
            settled = self.target.q(self.target.features(batch.observations), actions).amin(0)
        q = critics.in_rewards(critics.q(critics.features(batch.observations), actions))
        errors = (targets - q) / (critics.value_scale.error_unit(q) if critics.value_scale else 1)
        critic_loss = errors.square().mean()
        advantages = settled - self.value(batch.observations)[:, 0]
        value_loss = expectile_loss(advantages, self.settings.expectile)
        cloning = self.cloning_loss(batch, advantage_weights(advantages.detach(), self.settings.sharpness))
        logs = {"q_mean": q.mean(), "critic_loss": critic_loss, "value_loss": value_loss, "policy_loss": cloning.value}
        return Loss(critic_loss + value_loss + cloning.value, cloning.errors, logs)

    def after_update(self, updates: int) -> None:
        self.target.follow(self.critics, self.settings.tau)
