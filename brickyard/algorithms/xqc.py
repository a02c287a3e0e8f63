"""SAC with the critics of XQC (Palenicek et al. 2025), at a size that suits a CPU.

Three things keep the critics' learning well conditioned, so that each step of play teaches more:

- Batch normalisation over the present and the next steps together (CrossQ, Bhatt et al. 2024).
- Weights of unit norm. Under normalisation their size only sets how far a gradient step turns them.
- A distribution over fixed returns, the *atoms*, learnt by cross-entropy (C51, Bellemare et al. 2017).
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from brickyard.algorithms.base import Batch
from brickyard.algorithms.sac import SAC, Critics, SACSettings, soft_targets
from brickyard.core.errors import BadInput
from brickyard.core.settings import setting
from brickyard.core.spec import RunSpec
from brickyard.networks.normalisers import LIMIT

LONGEST_HORIZON = 10_000  # steps, for a gamma of 1


@dataclass(frozen=True)
class XQCSettings(SACSettings):
    critic_width: int = setting(192, "Units in each hidden layer of a critic.", ge=1, le=16_384, fixed=True)
    critic_layers: int = setting(2, "Hidden layers in a critic.", ge=1, le=100, fixed=True)
    atoms: int = setting(51, "The returns over which a critic spreads its prediction.", ge=3, le=1001, fixed=True)
    actor_share: float = setting(0.5, "The share of each batch from which the actor learns.", gt=0, le=1)


class Atoms(nn.Module):
    """Returns, in units of reward, up to the most that a `horizon` of steps can give. They are closest around 0."""

    def __init__(self, count: int, horizon: float) -> None:
        super().__init__()
        self.knee = min(horizon, 100) / 5  # beyond this their spacing grows with their size
        self.half_span = math.asinh(LIMIT * horizon / self.knee)
        self.places = nn.Buffer(torch.linspace(-self.half_span, self.half_span, count), persistent=False)
        self.values = nn.Buffer(self.knee * self.places.sinh(), persistent=False)

    def mean(self, logits: Tensor) -> Tensor:
        return (logits.softmax(-1) @ self.values[:, None])[..., 0]

    def project(self, returns: Tensor, chances: Tensor) -> Tensor:
        """Share out the chances [B, N] of any returns [B, N] between the two nearest atoms. That keeps their mean."""
        count, most = len(self.values), self.knee * math.sinh(self.half_span)
        returns = returns.clamp(-most, most)
        places = ((returns / self.knee).asinh() + self.half_span) * ((count - 1) / (2 * self.half_span))
        below = places.long().clamp(0, count - 2)
        low, high = self.values.take(below), self.values.take(above := below + 1)
        upper = chances * (returns - low) / (high - low)
        return (
            chances.new_zeros(len(chances), count).scatter_add_(1, below, chances - upper).scatter_add_(1, above, upper)
        )


class NormalisedMLP(nn.Module):
    """One critic: layers of unit-norm weights, batch normalisation and ReLU, under a head of logits."""

    def __init__(self, widths: tuple[int, ...], first_logits: Tensor) -> None:
        super().__init__()
        self.weights = nn.ParameterList(functional.normalize(torch.randn(b, a), dim=1) for a, b in pairwise(widths))
        self.gains = nn.ParameterList(torch.ones(width) for width in widths[1:])
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])
        self.means = nn.Buffer(torch.zeros(len(widths) - 1, widths[-1]))
        self.variances = nn.Buffer(torch.ones(len(widths) - 1, widths[-1]))
        self.head = nn.Linear(widths[-1], len(first_logits))
        self.head.bias.data.copy_(first_logits)

    def forward(self, inputs: Tensor, rows: slice = slice(None), frozen: bool = False) -> Tensor:
        """Return the logits of these rows, normalised by the statistics of all the rows.

        If `frozen`, it is by running statistics instead, and gradients reach the inputs but not the weights.
        """

        def held(*parameters: Tensor) -> list[Tensor]:
            return [each.detach() if frozen else each for each in parameters]

        for index, layer in enumerate(zip(self.weights, self.gains, self.biases, strict=True)):
            weight, gain, bias = held(*layer)
            running = self.means[index], self.variances[index]
            inputs = functional.batch_norm(inputs @ weight.T, *running, gain, bias, not frozen, 0.01, 1e-3).relu_()
        return functional.linear(inputs[rows], *held(self.head.weight, self.head.bias))


class TwinDistributions(nn.Module):
    """Two independent critics over the same atoms. Like `TwinMLP`, it maps [B, inputs] to their values [2, B]."""

    def __init__(self, inputs: int, settings: XQCSettings) -> None:
        super().__init__()
        self.atoms = Atoms(settings.atoms, 1 / max(1 - settings.gamma**settings.n_step, 1 / LONGEST_HORIZON))
        widths = inputs, *[settings.critic_width] * settings.critic_layers
        # The outermost atoms start unlikely, as the least chance of them would outweigh a short episode's rewards.
        self.each = nn.ModuleList(NormalisedMLP(widths, -1.5 * self.atoms.places.abs()) for _ in range(2))

    def logits(self, inputs: Tensor, rows: slice = slice(None), frozen: bool = False) -> Tensor:
        return torch.stack([critic(inputs, rows, frozen) for critic in self.each])

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        return self.atoms.mean(self.logits(inputs, frozen=frozen))


class XQC(SAC):
    """Soft actor-critic that needs fewer steps than `SAC`, and more computing for each. The preset `sac` has it.

    brickyard.train("sac", env="HalfCheetah-v5", steps=100_000)
    """

    settings_class = XQCSettings
    static_step = True
    settings: XQCSettings

    def make_critics(self, spec: RunSpec) -> Critics:
        if not spec.settings.network.normalise_rewards:
            raise BadInput(
                "XQC's atoms are in units of reward, so it needs network.normalise_rewards; plain-sac does not"
            )
        return Critics(spec, lambda inputs: TwinDistributions(inputs, self.settings))

    def critic_loss(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        critics, atoms, count = self.critics, self.critics.twins.atoms, len(features)
        assert critics.value_scale
        with torch.no_grad():
            actions, log_probs = self.draw(batch.next_observations)
            next_features, both_actions = critics.features(batch.next_observations), torch.cat([batch.actions, actions])
        inputs = torch.cat([torch.cat([features, next_features]), both_actions], 1)
        logits = critics.twins.logits(inputs, slice(count))
        with torch.no_grad():
            if list(critics.torso.parameters()):  # or else the target's features are the same
                seen = torch.cat([batch.observations, batch.next_observations])
                inputs = torch.cat([self.target.features(seen), both_actions], 1)
            next_logits = self.target.twins.logits(inputs, slice(count, None))
            twin_q, temperature = atoms.mean(next_logits), self.log_temperature.exp() * self.unit
            targets = soft_targets(batch.rewards, batch.discounts, critics.in_rewards(twin_q), log_probs, temperature)
        if critics.value_scale.extra_steps:
            # Beside outsized penalties, the least chance of the lowest atom would drown every other reward.
            return self.squared_loss(critics.in_rewards(atoms.mean(logits)), targets, batch.weights)
        with torch.no_grad():
            chances = torch.where((twin_q[0] < twin_q[1])[:, None], next_logits[0], next_logits[1]).softmax(1)
            # The lower critic's distribution, shrunk by the discount around the target that its mean gives.
            wanted = critics.value_scale.inverse(targets)
            returns = wanted[:, None] + batch.discounts[:, None] * (atoms.values - twin_q.amin(0)[:, None])
            projected = atoms.project(returns, chances) * batch.weights[:, None]
            errors = wanted - atoms.mean(logits)
        return -(projected * logits.log_softmax(2)).sum() / count, errors

    def actor_rows(self, count: int) -> slice:
        return slice(math.ceil(self.settings.actor_share * count))

    @torch.no_grad()
    def after_update(self, updates: int) -> None:
        for critic in self.critics.twins.each:
            for weight in critic.weights:
                weight /= torch.linalg.vector_norm(weight, dim=1, keepdim=True)
        super().after_update(updates)
