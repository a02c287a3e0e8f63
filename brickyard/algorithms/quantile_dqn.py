"""Quantile regression DQN (Dabney et al. 2018).

For each action the network predicts N quantiles of the return, and acts on their mean. Predicting the distribution of
returns is a richer task than predicting their mean, and the torso learns better features from it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Spaces
from brickyard.networks.heads import QNetwork


class QuantileNetwork(QNetwork):
    """A Q-network that predicts N quantiles of each action's return. Their mean is the Q-value."""

    def __init__(self, settings: NetworkSettings, spaces: Spaces, reference: np.ndarray | None, quantiles: int) -> None:
        super().__init__(settings, spaces, reference, values_each=quantiles)

    def action_values(self, features: Tensor) -> Tensor:
        return self.head_values(features).mean(-1)

    def forward(self, observations: Tensor, each: bool = False) -> Tensor:
        """Return the Q-values or, with `each`, all quantiles [B, outputs, N].

        The quantiles are in the units of the rewards, and action masks are not applied to them.
        """
        return self.in_rewards(self.head_values(self.features(observations))) if each else super().forward(observations)


def quantiles_of(quantiles: Tensor, actions: Tensor, spaces: Spaces) -> Tensor:
    """Select the quantiles [B, N] of the given actions from those of all outputs, [B, outputs, N].

    For a multi-discrete action, the result is the mean over its choices of the chosen options' quantiles.
    """
    counts = spaces.choices.counts if spaces.choices else (spaces.outputs,)
    picks = actions.reshape(len(actions), -1, 1).expand(-1, -1, quantiles.shape[2]).split(1, 1)
    chosen = [options.gather(1, pick) for options, pick in zip(quantiles.split(list(counts), 1), picks, strict=True)]
    return torch.cat(chosen, 1).mean(1)


def quantile_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Return the quantile Huber loss [B] of predicted `quantiles` [B, N] against samples [B, M] of the return.

    It is the mean over all N x M pairs, scaled so that it equals the plain Huber loss for N = 1.
    """
    count = quantiles.shape[1]
    levels = (torch.arange(count, device=quantiles.device)[:, None] + 0.5) / count
    predicted, wanted = torch.broadcast_tensors(quantiles[:, :, None], targets[:, None])
    weights = torch.where(wanted < predicted.detach(), 1 - levels, levels)
    return 2 * (weights * functional.huber_loss(predicted, wanted, reduction="none")).mean((1, 2))
