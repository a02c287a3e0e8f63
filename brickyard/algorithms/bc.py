"""Behaviour cloning (Pomerleau 1988): supervised learning of the actions in a dataset."""

import math

import torch
from torch import Tensor

from brickyard.algorithms.base import Algorithm, Batch, Loss
from brickyard.core.data import Logged
from brickyard.core.spec import RunSpec
from brickyard.networks.heads import PolicyNetwork
from brickyard.networks.masking import by_choice
from brickyard.networks.policies import Policy, StochasticPolicy

LEAST_SPREAD = 0.1  # a rule has no spread at all, and a clone with none could not go on to explore


class BC(Algorithm):
    """Clones the actions in `--data`, of any kind. `online` is the policy's network, the same as PPO's.

    brickyard.train("bc", data="logs/lander")
    """

    static_step = True

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        self.online = PolicyNetwork(spec.settings.network, spec.spaces, spec.reference)

    def data_spec(self) -> Logged:
        return Logged()

    def make_policy(self) -> Policy:
        return StochasticPolicy(self.online, self.spec.spaces)

    def loss(self, batch: Batch) -> Loss:
        return self.cloning_loss(batch, batch.weights)

    def cloning_loss(self, batch: Batch, weights: Tensor) -> Loss:
        """Return the weighted mean of the choices' cross-entropy and the continuous numbers' squared error."""
        spaces, outputs = self.spec.spaces, self.online(batch.observations)
        if (log_std := self.online.log_std) is None:
            errors = -self.online.distribution(outputs).log_prob(batch.actions)
            return Loss((weights * errors).mean(), errors.detach())
        squares = (outputs[:, -len(log_std) :] - batch.actions[:, -len(log_std) :]).square()
        errors = squares.sum(1)
        if spaces.choices:
            logits = by_choice(outputs[:, : spaces.options], spaces.choices.counts)
            chosen = batch.actions[:, : len(spaces.choices.counts), None].long()
            errors = errors - logits.log_softmax(2).gather(2, chosen).sum((1, 2))
        # The spread follows the errors, and does not weight them: a likelihood would neglect the hardest dimension.
        spread = (squares.detach().mean(0).log() / 2).clamp(min=math.log(LEAST_SPREAD))
        return Loss((weights * errors).mean() + torch.square(log_std - spread).mean(), errors.detach())
