"""n-step Q-learning with a target network (Mnih et al. 2015), optionally double (van Hasselt et al. 2016)."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brickyard.core.networks import QNetwork
from brickyard.core.settings import AlgorithmSettings

PRIORITY_FLOOR = 1e-3  # keeps a step with no error in the draw


class Batch(NamedTuple):
    observations: Tensor  # [B, ...]
    next_observations: Tensor  # [B, ...], up to n steps later
    actions: Tensor  # [B]
    rewards: Tensor  # [B], the discounted sum over those steps
    discounts: Tensor  # [B], 0 if the episode terminated within them
    weights: Tensor  # [B], importance weights


class Loss(NamedTuple):
    value: Tensor  # []
    errors: Tensor  # [B]
    q_mean: Tensor  # []


def targets(rewards: Tensor, discounts: Tensor, picking_q: Tensor, scoring_q: Tensor) -> Tensor:
    """Bootstrapped returns [B]: `picking_q` [B, actions] chooses the next action and `scoring_q` values it."""
    return rewards + discounts * scoring_q.gather(1, picking_q.argmax(1, keepdim=True)).squeeze(1)


def priorities(errors: np.ndarray, exponent: float) -> np.ndarray:
    """Proportional priorities (Schaul et al. 2016)."""
    return (np.abs(errors) + PRIORITY_FLOOR) ** exponent


class QLearning(nn.Module):
    def __init__(self, settings: AlgorithmSettings, network: QNetwork) -> None:
        super().__init__()
        self.settings = settings
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)

    def loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            scoring_q = self.target(batch.next_observations)
            picking_q = self.online(batch.next_observations) if self.settings.double_q else scoring_q
            wanted = targets(batch.rewards, batch.discounts, picking_q, scoring_q)
        q = self.online(batch.observations).gather(1, batch.actions[:, None]).squeeze(1)
        penalty = functional.huber_loss if self.settings.loss == "huber" else functional.mse_loss
        value = (batch.weights * penalty(q, wanted, reduction="none")).mean()
        return Loss(value, wanted - q.detach(), q.detach().mean())

    def after_update(self, updates: int) -> None:
        if updates % self.settings.target_period_updates == 0:
            self.target.load_state_dict(self.online.state_dict())
