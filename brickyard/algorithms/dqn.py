"""DQN (Mnih et al. 2015) on n-step returns. Settings turn on these variants, in any combination.

- Double DQN (van Hasselt et al. 2016). The maximum of noisy Q-values is too high, because the same noise both selects
  the action and inflates its value. So the online network selects the next action, and the target network scores it.
- Averaged-DQN (Anschel et al. 2017). Targets use the mean output of the last K copies of the online network, whose
  errors partly cancel before the maximum is taken.
- Quantile regression DQN (Dabney et al. 2018). The network predicts N quantiles of each return, and acts on their
  mean. That is a richer task, and the torso learns better features from it. Plain DQN is the case N = 1.

If an action is several choices at once, each choice has Q-values of its own, and the value of the whole action is their
mean (Seyde et al. 2023).
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.algorithms.base import Algorithm, Batch, Loss
from brickyard.core.blocks import NewSteps
from brickyard.core.data import Transitions
from brickyard.core.errors import BadInput
from brickyard.core.settings import AlgorithmSettings, NetworkSettings, setting
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.augmentation import add_random_shift
from brickyard.networks.heads import QNetwork
from brickyard.networks.masking import legal_outputs
from brickyard.networks.policies import EpsilonGreedy, Policy
from brickyard.networks.value_scale import ValueScale

MARGIN = 0.1  # in units of reward: imitation keeps a logged action ahead of the others by a few times this


@dataclass(frozen=True)
class DQNSettings(AlgorithmSettings):
    n_step: int = setting(3, "Rewards summed before the target bootstraps.", ge=1, le=256, fixed=True)
    double_q: bool = setting(False, "The online network picks the next action and the target network scores it.")
    loss: Literal["huber", "mse"] = setting(
        "huber",
        "The penalty on the TD error. With `network.normalise_rewards`, `huber` spares rewards and terminations.",
    )
    target_period_updates: int = setting(500, "Updates between copies to the target network.", ge=1)
    averaged_targets: int = setting(
        1, "Averaged-DQN's K: how many of the last target copies are averaged.", ge=1, le=100, fixed=True
    )
    quantiles: int = setting(
        0,
        "QR-DQN: learn this many quantiles of the return. 0 learns its mean.",
        ge=0,
        le=256,
        fixed=True,
    )
    gap_increase: float = setting(
        0.0,
        "Advantage learning: an action's target is lowered by this share of its gap to the best Q-value.",
        ge=0,
        lt=1,
    )
    shift_pixels: int = setting(
        0,
        "DrQ's augmentation, on Atari: each batch of observations is shifted at random by up to this many pixels.",
        ge=0,
        le=42,
    )


def huber(errors: Tensor, limit: Tensor | float) -> Tensor:
    """Return Huber's penalty for each error: half its square up to its `limit`, and growing in a line from there."""
    capped = errors.detach().clamp(-limit, limit)  # type: ignore[arg-type]
    return capped * (errors - capped / 2)


def huber_limits(rewards: Tensor, discounts: Tensor) -> Tensor:
    """Return the limits [B, 1] of Huber's penalty, given the rewards [B, 1] in the errors' unit and the discounts.

    The cap is against errors of the bootstrap. On what really happened it would pull the Q-values towards the median,
    and make a gamble look better than it is. So it spares a step's own reward, and a termination altogether.
    """
    return torch.where(discounts == 0, torch.inf, (2 * rewards.abs()).clamp(min=1.0))


def quantile_weights(errors: Tensor) -> Tensor:
    """Return the weights that make N predictions settle at evenly spaced quantiles, given their errors [B, N, M]."""
    count = errors.shape[1]
    levels = (2 * torch.arange(count, device=errors.device)[:, None] + 1) / count
    return torch.where(errors.detach() < 0, 2 - levels, levels)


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


class AveragedTarget(nn.Module):
    """A target network that averages the outputs of the last `count` copies of the online network."""

    taken: Tensor  # the number of copies so far; a tensor, so that checkpoints hold it and a CUDA graph sees it change

    def __init__(self, first: nn.Module, count: int) -> None:
        super().__init__()
        self.snapshots = nn.ModuleList(copy.deepcopy(first) for _ in range(count))
        self.register_buffer("taken", torch.tensor(1))

    def forward(self, observations: Tensor, **options: bool) -> Tensor:
        """Return the mean output [B, actions, ...] of the copies that have been taken so far."""
        outputs = torch.stack([snapshot(observations, **options) for snapshot in self.snapshots])
        exists = torch.arange(len(outputs), device=outputs.device) < self.taken
        return (outputs.movedim(0, -1) * exists).sum(-1) / exists.sum()

    def make_room(self) -> nn.Module:
        """Count a new copy, and return the network to overwrite with it: an unused one, or else the oldest."""
        slot = int(self.taken) % len(self.snapshots)
        self.taken += 1
        return self.snapshots[slot]


class DQN(Algorithm):
    """Deep Q-learning for discrete actions, with an `online` and a `target` network built from a `RunSpec`.

    Subclass it to change `loss` or `targets`, or to replace `online` in `__init__`:

        class Mine(brickyard.DQN):
            def targets(self, batch):
                return super().targets(batch).clamp(-10, 10)
    """

    settings_class = DQNSettings
    pretraining_updates, imitation_half_life_updates = 5000, 8000
    small_image_decay = 1.5  # it meets each image many times, and would learn its noise by heart
    static_step = True
    settings: DQNSettings
    online: nn.Module
    target: nn.Module

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        if spec.spaces.bounds:
            raise BadInput(
                f"Q-learning needs discrete actions, and those of {spec.settings.env.id} are "
                + ("partly continuous; the presets " if spec.spaces.choices else "continuous; the presets sac, ")
                + "ppo, reinforce and batch-pg take them"
            )
        parts, quantiles = (spec.settings.network, spec.spaces, spec.reference), self.settings.quantiles
        if quantiles and self.settings.loss == "mse":
            raise BadInput('algorithm.quantiles needs algorithm.loss = "huber": a squared error finds no quantiles')
        self.online = QuantileNetwork(*parts, quantiles) if quantiles else QNetwork(*parts)
        self.target = self._new_target()
        self._as_built = list(self.online.modules()), list(self.target.modules())
        if self.settings.shift_pixels and spec.spaces.stack > 1:  # outside Atari a pixel may be a grid cell
            add_random_shift(self.online, self.settings.shift_pixels)

    def after_init(self) -> None:
        """Rebuild the target network if a subclass has changed the online network but not the target."""
        if self.settings.quantiles and not isinstance(self.online, QuantileNetwork):
            raise BadInput(f"{self.settings.name} has a network of its own, so it needs algorithm.quantiles = 0")
        online, target = self._as_built
        if list(self.online.modules()) != online and list(self.target.modules()) == target:
            self.target = self._new_target()

    def data_spec(self) -> Transitions:
        return Transitions(self.settings.n_step)

    def make_policy(self) -> Policy:
        return EpsilonGreedy(self.online, self.spec.spaces)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return the TD targets [B] for the actions taken. With N quantiles they are [B, N] samples of the return."""
        q, returns_of = self._predict(self.target, batch.next_observations)
        if self.settings.double_q:
            q, _ = self._predict(self.online, batch.next_observations)
        targets = batch.rewards[:, None] + batch.discounts[:, None] * returns_of(q.argmax(-1))
        return targets if self.settings.quantiles else targets[:, 0]

    def loss(self, batch: Batch) -> Loss:
        """Compare each of the N predictions for the action taken with each sample of its target."""
        q, returns_of = self._predict(self.online, batch.observations)
        taken, wanted = returns_of(batch.actions), self.targets(batch).reshape(len(q), -1)
        value = taken.detach().mean(1, keepdim=True)
        if self.settings.gap_increase:  # Bellemare et al. (2016), with the online network's gaps, which cost nothing
            best = q.detach().amax(-1).reshape(len(q), -1).mean(1, keepdim=True)
            wanted = wanted - self.settings.gap_increase * (best - value)
        scale = self._value_scale
        unit = scale.error_unit(value) if scale else 1.0
        errors = (wanted / unit)[:, None] - (taken / unit)[:, :, None]
        if self.settings.quantiles:
            penalties = quantile_weights(errors) * huber(errors, 1.0)
        elif self.settings.loss == "mse":
            penalties = errors.square()
        else:
            limits = huber_limits(batch.rewards[:, None] / unit, batch.discounts[:, None])[..., None] if scale else 1.0
            penalties = huber(errors, limits)
        weighted = batch.weights * penalties.mean((1, 2))
        return Loss(weighted.mean(), errors.detach().mean((1, 2)), {"q_mean": value.mean()})

    def imitation(self, batch: Batch) -> Tensor:
        """Return how far the action's Q-value is below a soft maximum of all, as in DQfD (Hester et al. 2018)."""
        q, returns_of = self._predict(self.online, batch.observations)
        unit = self._value_scale.unit if self._value_scale else 1.0
        soft_best = (q / (MARGIN * unit)).logsumexp(-1).reshape(len(q), -1).mean(1)
        return MARGIN * soft_best - returns_of(batch.actions).mean(1) / unit

    def after_update(self, updates: int) -> None:
        if updates % self.settings.target_period_updates == 0:
            self._copy_target()

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        super().start_from(weights)
        for _ in range(self.settings.averaged_targets):
            self._copy_target()

    def make_error_estimator(self) -> Callable[[NewSteps], np.ndarray] | None:
        """Return the estimator of TD errors, or None for a subclass, whose errors may need what an actor lacks."""
        return self._first_errors if type(self) is DQN else None

    def _first_errors(self, steps: NewSteps) -> np.ndarray:
        """Return the errors that `loss` would find if an actor's network were both the online and the target one.

        That needs only the Q-values that the actor acted on (Horgan et al. 2018).
        """
        taken, best, scale = steps.columns["_q_taken"], steps.columns["_q_best"], self._value_scale
        wanted = steps.rewards + steps.discounts * steps.next_columns["_q_best"]
        unit = scale.error_unit(torch.from_numpy(taken)).numpy() if scale else 1
        return (wanted - self.settings.gap_increase * (best - taken) - taken) / unit

    def _predict(self, network: nn.Module, observations: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Return a network's legal Q-values, and a function that gives its N predictions [B, N] for some actions."""
        spaces = self.spec.spaces
        if self.settings.quantiles:
            every = network(observations, each=True)
            q = legal_outputs(every.mean(-1), observations, spaces)
            options = every.split(list(spaces.choices.counts), 1) if spaces.choices else [every]
        else:
            q = legal_outputs(network(observations), observations, spaces)
            options = [q[..., None]]

        def returns_of(actions: Tensor) -> Tensor:
            if len(options) > 1:
                return torch.stack(list(map(_chosen, options, actions.unbind(1))), 1).mean(1)
            chosen = _chosen(options[0], actions.reshape(options[0].shape[:-2]))
            return chosen.mean(1) if chosen.dim() > 2 else chosen

        return q, returns_of

    @property
    def _value_scale(self) -> ValueScale | None:
        """The online network's `ValueScale`, or None if it has none, as a subclass's own network may not."""
        return getattr(self.online, "value_scale", None)

    def _new_target(self) -> nn.Module:
        frozen, snapshots = copy.deepcopy(self.online).requires_grad_(False).eval(), self.settings.averaged_targets
        return frozen if snapshots == 1 else AveragedTarget(frozen, snapshots)

    def _copy_target(self) -> None:
        snapshot = self.target.make_room() if isinstance(self.target, AveragedTarget) else self.target
        snapshot.load_state_dict(self.online.state_dict())


def _chosen(predictions: Tensor, actions: Tensor) -> Tensor:
    """Select from predictions [..., options, N] those [..., N] of the actions [...]."""
    return predictions.gather(-2, actions[..., None, None].expand(*actions.shape, 1, predictions.shape[-1])).squeeze(-2)
