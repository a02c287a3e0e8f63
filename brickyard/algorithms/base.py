"""What an algorithm is, and what the learner hands to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.core.data import Data
from brickyard.core.segments import NewSteps
from brickyard.core.settings import AlgorithmSettings
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Policy


class Batch(NamedTuple):
    """`Transitions` for one update. Columns that the policy adds follow as further fields."""

    observations: Tensor  # [B, ...]
    next_observations: Tensor  # [B, ...], up to n steps later
    actions: Tensor  # [B], or [B, dimensions]
    rewards: Tensor  # [B], the discounted sum over those steps
    discounts: Tensor  # [B], 0 if the episode terminated within them
    weights: Tensor  # [B], importance weights


class SequenceBatch(NamedTuple):
    """`Sequences` for one update, padded at their ends to T steps. Columns that the policy adds follow."""

    observations: Tensor  # [B, T + 1 or more, ...]: those of the steps, and those that they bootstrap from
    states: Tensor  # [B, state_size], the actor's before the first
    actions: Tensor  # [B, T], or [B, T, dimensions]
    rewards: Tensor  # [B, T], the discounted sums over up to n steps
    discounts: Tensor  # [B, T], 0 if the episode terminated within them
    following: Tensor  # [B, T], which of the observations comes after those steps
    learns: Tensor  # [B, T], false for the burn-in and the padding
    weights: Tensor  # [B], importance weights


@dataclass(frozen=True)
class Trajectories:
    """The `Rollouts` or `Episodes` for one update, end to end: N steps in all."""

    observations: Callable[[Tensor], Tensor]  # of these rows, decoded when they are asked for
    next_observations: Callable[[Tensor], Tensor]  # what those steps led to, before any reset
    actions: Tensor  # [N], or [N, dimensions]
    rewards: Tensor  # [N]
    discounts: Tensor  # [N], gamma, or 0 where the episode terminated
    ended: Tensor  # [N], the episode ended there, if only at a time limit
    last: Tensor  # [N], the next row does not follow from this one: the episode or the trajectory ended
    columns: Mapping[str, Tensor]  # [N, ...] each, what the policy added
    states: Tensor  # [trajectories, state_size], the policy's before each

    def __len__(self) -> int:
        return len(self.rewards)


class Loss(NamedTuple):
    value: Tensor  # [], to be minimised
    errors: Tensor | None = None  # [B]; the new priorities of transitions follow from their sizes
    logs: Mapping[str, Tensor] = MappingProxyType({})  # [] each; their means go to the run's metrics


def _keep_variances_positive(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Centred RMSprop takes the root of E[g^2] - E[g]^2, which under a steady gradient may be rounded below 0."""
    if squares := [state["square_avg"] for state in optimizer.state.values() if state]:
        torch._foreach_mul_(squares, 1 + 1e-5)
        torch._foreach_add_(squares, 1e-30)


Begin = Callable[[Callable[[], Any]], Callable[[], Any]]  # starts work, and gives what waits for its result


class Algorithm(nn.Module):
    """Its `state_dict` goes into checkpoints whole, and that of its policy's network to the actors and the policy file.

    Whoever needs the policy builds the algorithm and asks it, so there is no second account of the network.
    """

    settings_class: ClassVar[type[AlgorithmSettings]] = AlgorithmSettings
    accumulates_gradients: ClassVar[bool] = False  # an update's minibatches make one step of the optimisers, together
    critic_warmup_updates: ClassVar[int] = 0  # after `start_from`, the policy stays as it is for so many updates
    settings: Any

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self.settings = self.settings_class(**spec.settings.algorithm)
        self.spec = spec

    def data_spec(self) -> Data:
        raise NotImplementedError(
            "an algorithm needs data_spec(), which returns Transitions, Sequences, Rollouts or Episodes"
        )

    def make_policy(self) -> Policy:
        raise NotImplementedError("an algorithm needs make_policy(), which returns a brickyard.Policy")

    def minibatches(self, data: Any) -> Iterator[Any]:
        """Turn one update's `Batch` or `Trajectories` into what `loss` takes: named tuples of tensors [B, ...]."""
        yield data

    def loss(self, batch: Any) -> Loss:
        raise NotImplementedError("an algorithm needs loss(batch), which returns a brickyard.Loss")

    def after_update(self, updates: int) -> None:
        """Called with the count of updates so far. Tensors must be changed in place."""

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """By their names in checkpoints. All of them step after each backward pass."""
        return {"optimizer": self.make_optimizer(p for p in self.parameters() if p.requires_grad)}

    def make_optimizer(self, parameters: Iterable[Tensor], learning_rate: float | None = None) -> torch.optim.Optimizer:
        """The one that the `learner` settings describe."""
        settings, moved = self.spec.settings.learner, list(parameters)
        options: dict[str, Any] = {"lr": learning_rate or settings.learning_rate, "eps": settings.optimizer_epsilon}
        if settings.schedule != "constant":  # a CUDA graph or a trace would freeze a float
            options["lr"] = torch.tensor(options["lr"], device=moved[0].device)
        if settings.optimizer == "adam":
            return torch.optim.Adam(moved, fused=True, capturable=moved[0].is_cuda, **options)
        optimizer = torch.optim.RMSprop(
            moved, alpha=0.95, centered=True, foreach=True, capturable=moved[0].is_cuda, **options
        )
        optimizer.register_step_pre_hook(_keep_variances_positive)
        return optimizer

    def _look_ahead(self, upcoming: list[Any], updates: range, begin: Begin) -> None:
        """Later updates' data, for work that costs less for all at once. `updates` are those that come first."""

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take another run's policy."""
        self.make_policy().network.load_state_dict(weights)

    def after_init(self) -> None:
        """Called once the `__init__` of every subclass has run."""

    def make_error_estimator(self) -> Callable[[NewSteps], np.ndarray] | None:
        """For an actor's copy: a way to foresee `Loss.errors`. With none, new steps get the highest priority yet."""
        return None
