"""DQN (Mnih et al. 2015) on n-step returns. Settings turn on Double, Averaged and quantile DQN, in any combination.

If an action is several choices at once, each choice has Q-values of its own, and the value of the whole action is their
mean (Seyde et al. 2023).
"""

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.algorithms.averaged_dqn import AveragedTarget
from brickyard.algorithms.base import Algorithm, Batch, Begin, Loss
from brickyard.algorithms.double_dqn import double_values
from brickyard.algorithms.dqn_priorities import first_errors
from brickyard.algorithms.quantile_dqn import QuantileNetwork, quantile_loss, quantiles_of
from brickyard.core.blocks import NewSteps
from brickyard.core.data import Transitions
from brickyard.core.errors import BadInput
from brickyard.core.settings import AlgorithmSettings, setting
from brickyard.core.spec import RunSpec
from brickyard.networks.augmentation import add_random_shift
from brickyard.networks.heads import QNetwork
from brickyard.networks.masking import legal_outputs
from brickyard.networks.policies import EpsilonGreedy, Policy
from brickyard.networks.value_scale import ValueScale


@dataclass(frozen=True)
class DQNSettings(AlgorithmSettings):
    n_step: int = setting(3, "Rewards summed before the target bootstraps.", ge=1, le=256, fixed=True)
    double_q: bool = setting(False, "The online network picks the next action and the target network scores it.")
    loss: Literal["huber", "mse"] = setting(
        "huber",
        "The penalty on the TD error. With `network.normalise_rewards`, `huber` never caps a step's own reward.",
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


class DQN(Algorithm):
    """Deep Q-learning for discrete actions, with an `online` and a `target` network built from a `RunSpec`.

    Subclass it to change `loss` or `targets`, or to replace `online` in `__init__`:

        class Mine(brickyard.DQN):
            def targets(self, batch):
                return super().targets(batch).clamp(-10, 10)
    """

    settings_class = DQNSettings
    settings: DQNSettings
    online: nn.Module
    target: nn.Module

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        if spec.spaces.bounds:
            raise BadInput(
                f"Q-learning needs discrete actions, and those of {spec.settings.env.id} are continuous; "
                "the presets sac, ppo, reinforce and batch-pg take them"
            )
        parts, quantiles = (spec.settings.network, spec.spaces, spec.reference), self.settings.quantiles
        if quantiles and self.settings.loss == "mse":
            raise BadInput('algorithm.quantiles needs algorithm.loss = "huber": a squared error finds no quantiles')
        self.online = QuantileNetwork(*parts, quantiles) if quantiles else QNetwork(*parts)
        self.target = self._new_target()
        self._queued_targets: deque[tuple[Batch, Callable[[], Sequence[Tensor]], int]] = deque()
        self._as_built = _identity(self.online), _identity(self.target)
        if self.settings.shift_pixels and spec.spaces.stack > 1:  # outside Atari a pixel may be a grid cell
            add_random_shift(self.online, self.settings.shift_pixels)

    def after_init(self) -> None:
        """Rebuild the target network if a subclass has changed the online network but not the target."""
        if self.settings.quantiles and not isinstance(self.online, QuantileNetwork):
            raise BadInput(f"{self.settings.name} has a network of its own, so it needs algorithm.quantiles = 0")
        online, target = self._as_built
        if _identity(self.online) != online and _identity(self.target) == target:
            self.target = self._new_target()

    def data_spec(self) -> Transitions:
        return Transitions(self.settings.n_step)

    def make_policy(self) -> Policy:
        return EpsilonGreedy(self.online, self.spec.spaces)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return the TD targets [B] for the actions taken. With N quantiles they are [B, N] samples of the return."""
        if self.settings.quantiles:
            return self._quantile_targets(batch)
        choosing_q = self._q(self.online, batch.next_observations) if self.settings.double_q else None
        scoring_q = legal_outputs(self._target_outputs(batch), batch.next_observations, self.spec.spaces)
        values = scoring_q.amax(-1) if choosing_q is None else double_values(choosing_q, scoring_q)
        return batch.rewards + batch.discounts * self._whole(values)

    def loss(self, batch: Batch) -> Loss:
        if self.settings.quantiles:
            return self._quantile_loss(batch)
        values = self._q(self.online, batch.observations)
        q, wanted = self._whole(values.gather(-1, batch.actions[..., None]).squeeze(-1)), self.targets(batch)
        if self.settings.gap_increase:  # Bellemare et al. (2016), with the online network's gaps, which cost nothing
            wanted = wanted - self.settings.gap_increase * (self._whole(values.detach().amax(-1)) - q.detach())
        logs = {"q_mean": q.detach().mean()}
        scale = self._value_scale
        unit = scale.error_unit(q) if scale else 1.0
        errors = (wanted - q) / unit
        if self.settings.loss == "mse":
            penalties = errors.square()
        else:  # a cap on a rare large loss would make a gamble look better than it is
            penalties = huber(errors, (2 * batch.rewards.abs() / unit).clamp(min=1.0) if scale else 1.0)
        return Loss((batch.weights * penalties).mean(), errors.detach(), logs)

    def after_update(self, updates: int) -> None:
        if updates % self.settings.target_period_updates == 0:
            self._copy_target()

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        super().start_from(weights)
        for _ in range(self.settings.averaged_targets):
            self._copy_target()

    def make_error_estimator(self) -> Callable[[NewSteps], np.ndarray] | None:
        """Return the estimator of TD errors, or None for a subclass, whose errors may need what an actor lacks."""
        if type(self) is not DQN:
            return None
        scale = self._value_scale
        return partial(
            first_errors, self.settings.gap_increase, (scale.unit, scale.base, scale.knee) if scale else None
        )

    @property
    def _value_scale(self) -> ValueScale | None:
        """The online network's `ValueScale`, or None if it has none, as a subclass's own network may not."""
        return getattr(self.online, "value_scale", None)

    def _look_ahead(self, upcoming: list[Batch], updates: range, begin: Begin) -> None:
        """Run the target network in one pass over all the upcoming batches that come before its next copy."""
        period = self.settings.target_period_updates
        if batches := upcoming[: max(0, period - updates.start % period - len(updates))]:
            following = [batch.next_observations for batch in batches]
            scores = begin(lambda: self._run_target(torch.cat(following)).chunk(len(batches)))
            self._queued_targets.extend((batch, scores, index) for index, batch in enumerate(batches))

    def _target_outputs(self, batch: Batch) -> Tensor:
        """Return the target network's outputs for a batch's next observations, from the look-ahead if it has them."""
        if not self._queued_targets or self._queued_targets[0][0] is not batch:
            return self._run_target(batch.next_observations)
        _, scores, index = self._queued_targets.popleft()
        return scores()[index]

    @torch.no_grad()
    def _run_target(self, observations: Tensor) -> Tensor:
        """Return the target network's Q-values, or with quantiles every quantile of them."""
        return self.target(observations, each=True) if self.settings.quantiles else self.target(observations)

    def _quantile_targets(self, batch: Batch) -> Tensor:
        following, spaces = batch.next_observations, self.spec.spaces
        quantiles = self._target_outputs(batch)
        q = self.online(following) if self.settings.double_q else legal_outputs(quantiles.mean(-1), following, spaces)
        return batch.rewards[:, None] + batch.discounts[:, None] * quantiles_of(quantiles, q.argmax(-1), spaces)

    def _quantile_loss(self, batch: Batch) -> Loss:
        """Return the quantile loss. Its errors are those of the quantiles' means, to match the actors' estimates."""
        scale, spaces = self._value_scale, self.spec.spaces
        every = self.online(batch.observations, each=True)
        taken, wanted = quantiles_of(every, batch.actions, spaces), self.targets(batch).reshape(len(batch.actions), -1)
        q = taken.detach().mean(1)
        unit = scale.error_unit(q[:, None]) if scale else 1
        if self.settings.gap_increase:
            best = self._whole(legal_outputs(every.detach().mean(-1), batch.observations, spaces).amax(-1))
            wanted = wanted - self.settings.gap_increase * (best - q)[:, None]
        penalties = quantile_loss(taken / unit, wanted / unit)
        return Loss((batch.weights * penalties).mean(), ((wanted - q[:, None]) / unit).mean(1), {"q_mean": q.mean()})

    def _q(self, network: nn.Module, observations: Tensor) -> Tensor:
        return legal_outputs(network(observations), observations, self.spec.spaces)

    def _whole(self, values: Tensor) -> Tensor:
        """Return the values [B] of whole actions, averaging over the choices if there are several."""
        return values.mean(1) if self.spec.spaces.choices else values

    def _new_target(self) -> nn.Module:
        frozen, snapshots = copy.deepcopy(self.online).requires_grad_(False).eval(), self.settings.averaged_targets
        return frozen if snapshots == 1 else AveragedTarget(frozen, snapshots)

    def _copy_target(self) -> None:
        snapshot = self.target.make_room() if isinstance(self.target, AveragedTarget) else self.target
        snapshot.load_state_dict(self.online.state_dict())


def _identity(network: nn.Module) -> list[nn.Module]:
    """Return a network's modules, as a list that compares unequal once any layer has been replaced."""
    return list(network.modules())
