"""The base class of all algorithms, and the types of the data that the learner gives them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.core.blocks import NewSteps
from brickyard.core.data import Data
from brickyard.core.settings import TORSOS, AlgorithmSettings
from brickyard.core.spec import RunSpec
from brickyard.core.user_code import import_object
from brickyard.networks.policies import Policy
from brickyard.networks.tracing.rows import TracedRows
from brickyard.networks.tracing.trace import suits_a_trace


class Batch(NamedTuple):
    """The B transitions for one update of an algorithm that asks for `Transitions`.

    Each column that the policy records follows as a further field.
    """

    observations: Tensor  # [B, ...]
    next_observations: Tensor  # [B, ...], up to n steps later
    actions: Tensor  # [B], or [B, dimensions]
    rewards: Tensor  # [B], the discounted sum over those steps
    discounts: Tensor  # [B], 0 if the episode terminated within them
    weights: Tensor  # [B], importance weights


class SequenceBatch(NamedTuple):
    """The B sequences for one update of an algorithm that asks for `Sequences`, padded at their ends to T steps.

    Each column that the policy records follows as a further field.
    """

    observations: Tensor  # [B, T + 1 or more, ...]: those of the steps, and those that they bootstrap from
    states: Tensor  # [B, state_size], the actor's recurrent state before the first step
    actions: Tensor  # [B, T], or [B, T, dimensions]
    rewards: Tensor  # [B, T], the discounted sums over up to n steps
    discounts: Tensor  # [B, T], 0 if the episode terminated within them
    following: Tensor  # [B, T], the index of the observation that each step bootstraps from
    learns: Tensor  # [B, T], false for the burn-in and the padding
    weights: Tensor  # [B], importance weights


@dataclass(frozen=True)
class Trajectories:
    """The `Rollouts` or `Episodes` for one update, concatenated into N rows with one step each.

    Observations are read by calling a function with a tensor of rows: `data.observations(torch.arange(len(data)))`.
    """

    observations: Callable[[Tensor], Tensor]  # decodes the observations of the given rows
    next_observations: Callable[[Tensor], Tensor]  # the observations that those steps led to, before any reset
    actions: Tensor  # [N], or [N, dimensions]
    rewards: Tensor  # [N]
    discounts: Tensor  # [N], gamma, or 0 where the episode terminated
    ended: Tensor  # [N], whether the episode ended there, by termination or by a time limit
    last: Tensor  # [N], the next row does not follow from this one: the episode or the trajectory ended
    columns: Mapping[str, Tensor]  # [N, ...] each, what the policy added
    states: Tensor  # [trajectories, state_size], the policy's recurrent state before each trajectory
    lengths: Tensor  # [trajectories], on the CPU: the steps of each

    def __len__(self) -> int:
        return len(self.rewards)


class Loss(NamedTuple):
    """What `Algorithm.loss` returns: the value to minimise, each sample's error, and scalars to log."""

    value: Tensor  # [], to be minimised
    errors: Tensor | None = None  # [B]; their absolute values set the samples' new priorities
    logs: Mapping[str, Tensor] = MappingProxyType({})  # [] each; their means go to the run's metrics


def _keep_variances_positive(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Raise centred RMSprop's mean squares slightly, so that it never takes the root of a negative number.

    It takes the root of E[g^2] - E[g]^2, which rounding can bring below 0 under a steady gradient.
    """
    if squares := [state["square_avg"] for state in optimizer.state.values() if state]:
        torch._foreach_mul_(squares, 1 + 1e-5)
        torch._foreach_add_(squares, 1e-30)


class Algorithm(nn.Module):
    """The base class of a learning algorithm: a torch module that holds its networks and defines its loss.

    A subclass builds its networks from the `RunSpec` in `__init__`, and implements `data_spec`, `make_policy` and
    `loss`. The setting `algorithm.name` selects it:

        brickyard.train("cartpole", settings={"algorithm.name": "my_module:MyAlgorithm"})

    Checkpoints hold its whole `state_dict`. The actors and the policy file get only that of the policy's network. Any
    process that needs the policy builds the algorithm and calls `make_policy`, so the network is defined only once.
    """

    settings_class: ClassVar[type[AlgorithmSettings]] = AlgorithmSettings
    accumulates_gradients: ClassVar[bool] = False  # if true, the optimisers step once per update, not per minibatch
    critic_warmup_updates: ClassVar[int] = 0  # after `start_from`, the policy is frozen for this many updates
    pretraining_updates: ClassVar[int] = 0  # on the logs alone, if the run has any, before play begins
    imitation_half_life_updates: ClassVar[int] = 0  # of the weight of `imitation`; with 0 that is never used
    small_image_decay: ClassVar[float] = 0.0  # the default `learner.weight_decay` with `network.pool_images`
    # Set this if `loss` does the same tensor operations each time. It may then be recorded, and replayed far faster.
    static_step: bool = False
    settings: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.static_step = vars(cls).get("static_step", False)  # a parent's promise says nothing of a subclass's code

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self.settings = self.settings_class(**spec.settings.algorithm)
        self.spec = spec
        self.progress = nn.Buffer(torch.zeros(()), persistent=False)  # the share of the run that is done

    @property
    def is_static(self) -> bool:
        """Whether its operations may be recorded. A built-in algorithm cannot promise that of a user's torso."""
        settings = self.spec.settings
        if settings.network.torso in TORSOS or ":" in settings.algorithm.name:
            return self.static_step
        return self.static_step and getattr(import_object(settings.network.torso), "static_step", False) is True

    @property
    def may_be_traced(self) -> bool:
        return self.is_static and self.spec.settings.learner.trace and suits_a_trace(self)

    def traced(self, function: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
        """Return a faster form of a function that runs the networks outside `loss`. It gives no gradient.

        The function must take and return tensors [B, ...] whose rows are independent. It is as static as the step is.
        """
        is_possible, fast = self.may_be_traced, TracedRows(function, self)

        @torch.no_grad()
        def run(*tensors: Tensor) -> tuple[Tensor, ...]:
            if not (is_possible and self.static_step and tensors[0].is_cpu):
                return function(*tensors)
            return tuple(map(torch.from_numpy, fast(*map(Tensor.numpy, tensors))))

        return run

    def data_spec(self) -> Data:
        """Return the data that the algorithm learns from: `Transitions`, `Sequences`, `Rollouts` or `Episodes`."""
        raise NotImplementedError(
            "an algorithm needs data_spec(), which returns Transitions, Sequences, Rollouts or Episodes"
        )

    def make_policy(self) -> Policy:
        """Return the policy that acts. Its network must be one of the algorithm's own modules."""
        raise NotImplementedError("an algorithm needs make_policy(), which returns a brickyard.Policy")

    def minibatches(self, data: Any) -> Iterator[Any]:
        """Split one update's data into the minibatches that `loss` takes, as named tuples of tensors [B, ...].

        The data is a `Batch`, a `SequenceBatch` or `Trajectories`. By default it is the only minibatch.
        """
        yield data

    def loss(self, batch: Any) -> Loss:
        """Return the loss of one minibatch."""
        raise NotImplementedError("an algorithm needs loss(batch), which returns a brickyard.Loss")

    def imitation(self, batch: Any) -> Tensor:
        """Return a loss [B] that is least if the policy takes each sample's action.

        In a run with logs it is added for the logged samples, with a weight that fades. That keeps the policy near the
        logs until its values can be trusted.
        """
        raise NotImplementedError("an algorithm with imitation_half_life_updates needs imitation(batch)")

    def after_update(self, updates: int) -> None:
        """Called after each update with the count of updates so far. It must change tensors only in place."""

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Return the optimisers, keyed by their names in checkpoints. They all step together."""
        return {"optimizer": self.make_optimizer(p for p in self.parameters() if p.requires_grad)}

    def make_optimizer(self, parameters: Iterable[Tensor], learning_rate: float | None = None) -> torch.optim.Optimizer:
        """Return an optimiser for these parameters, of the kind that the `learner` settings describe."""
        settings, moved = self.spec.settings.learner, list(parameters)
        options: dict[str, Any] = {"lr": learning_rate or settings.learning_rate, "eps": settings.optimizer_epsilon}
        if settings.schedule != "constant":  # a CUDA graph or a trace would freeze a float
            options["lr"] = torch.tensor(options["lr"], device=moved[0].device)
        if settings.optimizer == "adam":
            options |= {"weight_decay": settings.weight_decay or 0, "decoupled_weight_decay": True}
            return torch.optim.Adam(moved, fused=True, capturable=moved[0].is_cuda, **options)
        optimizer = torch.optim.RMSprop(
            moved, alpha=0.95, centered=True, foreach=True, capturable=moved[0].is_cuda, **options
        )
        optimizer.register_step_pre_hook(_keep_variances_positive)
        return optimizer

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Load the weights of another run's policy into this policy's network."""
        self.make_policy().network.load_state_dict(weights)

    def after_init(self) -> None:
        """Called once the `__init__` of every subclass has run."""

    def make_error_estimator(self) -> Callable[[NewSteps], np.ndarray] | None:
        """Return a function with which an actor estimates `Loss.errors` for new steps, to set their first priorities.

        With None, new steps get the highest priority so far.
        """
        return None
