"""REINFORCE with a baseline (Williams 1992; Sutton and Barto 2018, section 13.4)."""

from dataclasses import dataclass

import torch

from brickyard.algorithms.base import Loss
from brickyard.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings, Steps
from brickyard.core.settings import setting
from brickyard.core.spec import RunSpec
from brickyard.networks.heads import Network


@dataclass(frozen=True)
class ReinforceSettings(PolicyGradientSettings):
    baseline_learning_rate: float = setting(1e-3, "The step size of the baseline's optimiser.", gt=0)


class Reinforce(PolicyGradient):
    """Policy gradient with a learnt baseline that has its own network and its own optimiser."""

    settings_class = ReinforceSettings
    static_step = True

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        self.baseline = Network(spec.settings.network, spec.spaces, spec.reference, outputs=1)

    def loss(self, batch: Steps) -> Loss:
        advantages = batch.returns - self.baseline(batch.observations).squeeze(1)
        policy_loss, entropy = self.policy_loss(self.online(batch.observations), batch.actions, advantages)
        baseline_loss = advantages.square().mean()
        # Each loss reaches only its own network, so one backward pass through their sum serves both.
        logs = {"policy_loss": policy_loss, "baseline_loss": baseline_loss, "entropy": entropy}
        return Loss(policy_loss + baseline_loss, logs=logs)

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {
            "optimizer": self.make_optimizer(self.online.parameters()),
            "baseline_optimizer": self.make_optimizer(self.baseline.parameters(), self.settings.baseline_learning_rate),
        }
