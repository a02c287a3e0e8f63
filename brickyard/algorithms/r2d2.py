"""R2D2 (Kapturowski et al. 2019): Ape-X with an LSTM, which learns from prioritised sequences and their stored states.

The targets are n-step, double, and rescaled as by Pohlen et al. (2018).
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from brickyard.algorithms.base import Algorithm, Loss, SequenceBatch
from brickyard.algorithms.dqn import DQN
from brickyard.core.data import Sequences
from brickyard.core.errors import BadInput
from brickyard.core.settings import AlgorithmSettings, setting
from brickyard.core.spec import RunSpec
from brickyard.networks.heads import QNetwork
from brickyard.networks.masking import legal_outputs
from brickyard.networks.policies import EpsilonGreedy, Policy

SLOPE = 1e-3  # of the linear term in `rescale`, which bounds the slope of its inverse


@dataclass(frozen=True)
class R2D2Settings(AlgorithmSettings):
    gamma: float = setting(0.997, "Discount per step.", ge=0, le=1, fixed=True)
    n_step: int = setting(5, "Rewards summed before the target bootstraps.", ge=1, le=256, fixed=True)
    memory_size: int = setting(128, "Units of the LSTM.", ge=1, le=4096, fixed=True)
    sequence_steps: int = setting(40, "Steps of a sequence that are learnt from.", ge=1, le=1024, fixed=True)
    burn_in_steps: int = setting(
        8, "Steps before each sequence that only warm up the stored LSTM state.", ge=0, le=1024, fixed=True
    )
    target_period_updates: int = setting(100, "Updates between copies to the target network.", ge=1)
    priority_of_max: float = setting(
        0.9, "The weight of a sequence's largest error in its priority. Its mean error has the rest.", ge=0, le=1
    )


def rescale(values: Tensor) -> Tensor:
    """Compress values with the paper's function h(x) = sign(x) (sqrt(|x| + 1) - 1) + SLOPE x."""
    return values / ((values.abs() + 1).sqrt() + 1) + SLOPE * values


def unscale(values: Tensor) -> Tensor:
    """Invert `rescale`. This form avoids the subtraction in the paper's, which loses half of float32's digits."""
    root = 2 * values / (1 + 2 * SLOPE + ((1 + 2 * SLOPE) ** 2 + 4 * SLOPE * values.abs()).sqrt())
    return root * (root.abs() + 2)


def sequence_errors(errors: Tensor, learns: Tensor, share_of_max: float) -> Tensor:
    """Reduce errors [B, T] to one for each sequence, as a mix of the largest and the mean absolute error.

    The errors must be 0 wherever `learns` is false.
    """
    sizes = errors.abs()
    return share_of_max * sizes.amax(1) + (1 - share_of_max) * sizes.sum(1) / learns.sum(1)


class RescaledQNetwork(QNetwork):
    """A Q-network whose head learns values compressed by `rescale`, and whose outputs are true Q-values."""

    def in_rewards(self, q: Tensor) -> Tensor:
        return super().in_rewards(unscale(q))

    def as_learnt(self, values: Tensor) -> Tensor:
        """Convert true Q-values to the scale on which the head learns. This is the inverse of `in_rewards`."""
        return rescale(self.value_scale.inverse(values) if self.value_scale else values)


class R2D2(Algorithm):
    """Recurrent Q-learning for discrete actions, with an `online` and a `target` network built from a `RunSpec`.

    It learns from a `SequenceBatch`, and suits tasks where the agent must remember earlier observations.
    """

    settings_class = R2D2Settings
    small_image_decay = DQN.small_image_decay
    static_step = True
    settings: R2D2Settings

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        if spec.spaces.bounds:
            raise BadInput(
                f"R2D2 needs discrete actions, and those of {spec.settings.env.id} are continuous; "
                "the preset ppo takes them, and has a memory with algorithm.memory_size"
            )
        self.online = RescaledQNetwork(spec.settings.network, spec.spaces, spec.reference, self.settings.memory_size)
        self.target = copy.deepcopy(self.online).requires_grad_(False).eval()

    def data_spec(self) -> Sequences:
        return Sequences(self.settings.sequence_steps, self.settings.burn_in_steps, self.settings.n_step)

    def make_policy(self) -> Policy:
        return EpsilonGreedy(self.online, self.spec.spaces)

    def loss(self, batch: SequenceBatch) -> Loss:
        count, steps = batch.rewards.shape
        online = self._unroll(self.online, batch)
        with torch.no_grad():
            values = self._of(self._unroll(self.target, batch), online.argmax(-1))
            returns = batch.rewards + batch.discounts * self.online.in_rewards(values.gather(1, batch.following))
            wanted = self.online.as_learnt(returns)
        q = self._of(online[:, :steps], batch.actions.reshape(count, steps, -1))
        q, wanted = q.where(batch.learns, 0), wanted.where(batch.learns, 0)
        errors, total = wanted - q, batch.learns.sum()
        return Loss(
            (batch.weights[:, None] * errors.square()).sum() / total,
            sequence_errors(errors.detach(), batch.learns, self.settings.priority_of_max),
            {"q_mean": (self.online.in_rewards(q.detach()) * batch.learns).sum() / total},
        )

    def after_update(self, updates: int) -> None:
        if updates % self.settings.target_period_updates == 0:
            self.target.load_state_dict(self.online.state_dict())

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        super().start_from(weights)
        self.target.load_state_dict(weights)

    def _unroll(self, network: QNetwork, batch: SequenceBatch) -> Tensor:
        """Run a network over the sequences. Return rescaled, masked Q-values [B, observations, choices, options]."""
        shape, observations = batch.observations.shape[:2], batch.observations.flatten(0, 1)
        features, _ = network.remember(network.features(observations).unflatten(0, shape), batch.states)
        q = legal_outputs(network.action_values(features.flatten(0, 1)), observations, self.spec.spaces)
        return q.reshape(*shape, -1, q.shape[-1])

    def _of(self, q: Tensor, actions: Tensor) -> Tensor:
        """Return the Q-values of these actions. With several choices, that is the mean over them, as in `DQN`."""
        return q.gather(-1, actions[..., None]).mean((-2, -1))
