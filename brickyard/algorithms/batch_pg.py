"""Batch policy gradient (Sutton et al. 2000): each update uses many whole episodes, all played with the same weights.

The baseline is a second head on the policy's torso, as in Mnih et al. (2016), which halves the cost on pixels.
"""

from torch import nn

from brickyard.algorithms.base import Loss
from brickyard.algorithms.policy_gradient import PolicyGradient, Steps
from brickyard.core.spec import RunSpec

BASELINE_WEIGHT = 0.25


class BatchPG(PolicyGradient):
    """Policy gradient with a learnt baseline that shares the policy's torso and optimiser."""

    static_step = True

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        self.baseline = nn.Linear(self.online.head.in_features, 1)
        nn.init.zeros_(self.baseline.weight)
        nn.init.zeros_(self.baseline.bias)

    def loss(self, batch: Steps) -> Loss:
        features = self.online.features(batch.observations)
        advantages = batch.returns - self.baseline(features).squeeze(1)
        outputs = self.online.outputs(features, batch.observations)
        policy_loss, entropy = self.policy_loss(outputs, batch.actions, advantages)
        baseline_loss = advantages.square().mean()
        logs = {"policy_loss": policy_loss, "baseline_loss": baseline_loss, "entropy": entropy}
        return Loss(policy_loss + BASELINE_WEIGHT * baseline_loss, logs=logs)
