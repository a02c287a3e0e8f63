"""Policies, which choose actions. Actors, evaluation, video, export and `load_policy` all use the same one."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.core.errors import NonFinite
from brickyard.core.messages import Standing
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.cuda_graphs import through_the_gpu
from brickyard.networks.exploration import Epsilons, epsilon_ladder
from brickyard.networks.heads import Network, PolicyNetwork
from brickyard.networks.masking import legal_outputs
from brickyard.networks.tracing.rows import TracedRows, eagerly
from brickyard.networks.tracing.trace import suits_a_trace

HUGE_WEIGHT = 1e9


class Exploration(NamedTuple):
    """Tells `Policy.step` how to explore, and gives it the random generator to use."""

    epsilon: np.ndarray | float  # [B], or one for all: the chance of a random action
    sample: bool  # whether a stochastic policy samples its action instead of taking the likeliest
    random: np.random.Generator


class Step(NamedTuple):
    """What `Policy.step` returns for B observations: the actions, any values to store, and the next state."""

    actions: np.ndarray  # [B] or [B, choices], counted from 0; or [B, dimensions], where -1 and 1 are the bounds
    columns: Mapping[str, np.ndarray] = MappingProxyType({})  # [B, ...] each, to be stored with the step
    state: np.ndarray | None = None  # [B, state_size] for the next step, if the policy has a memory


class Policy:
    """The base class of a policy, which chooses actions with a `network` for an environment with these `spaces`.

    A subclass implements `step`. Everything that it learns must be in the network's `state_dict`, because nothing else
    is sent to the actors or saved in the policy file.
    """

    outputs_name = "outputs"  # what an exported file calls the network's outputs
    stochastic = False  # it explores by drawing its actions, so actors give it no epsilon
    state_size = 0  # floats that it remembers from step to step. They are 0 at the start of an episode
    atari_epsilon = 0.0  # with which it is evaluated on Atari, unless the settings say
    _faster: Callable[..., list[np.ndarray]] | None = None  # does `forward` to arrays
    is_traced = False

    def __init__(self, network: nn.Module, spaces: Spaces) -> None:
        self.network = network
        self.spaces = spaces
        self.recurrent = isinstance(network, Network) and network.state_size > 0
        if isinstance(network, Network) and self.recurrent:
            self.state_size = network.state_size

    def step(self, observations: np.ndarray, state: np.ndarray, exploration: Exploration) -> Step:
        """Choose actions for observations [B, ...], given the recurrent state [B, state_size]."""
        raise NotImplementedError

    def exploration_rates(self, spec: RunSpec, standing: Standing, rows: int) -> Epsilons:
        """Return how often each of an actor's rows is to act at random, at this point of a run."""
        if self.stochastic:
            return Epsilons.alike(rows)
        ladder = epsilon_ladder(spec.settings, standing)  # on-policy, not all of `actors.envs` may be in play
        return Epsilons._make(column.repeat(spec.rows_per_copy)[:rows] for column in ladder)

    def best_actions(self, outputs: Tensor) -> Tensor:
        """Return the actions that `step` would choose from these outputs with no exploration, in torch, for export."""
        return outputs if self.spaces.bounds else outputs.argmax(-1)

    def forward(self, observations: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's outputs and the next state. Illegal actions are masked even if the network does not."""
        network: Any = self.network
        outputs, state = network.step(observations, state) if self.recurrent else (network(observations), state)
        return legal_outputs(outputs, observations, self.spaces), state

    def advance(self, observations: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run `forward` on numpy arrays, with no gradient. Raise `NonFinite` if an output is not finite."""
        outputs, after = (
            self._faster(observations, state) if self._faster else eagerly(self.forward, observations, state)
        )
        if not np.isfinite(outputs).all():
            wild = any(not abs(weights).max() < HUGE_WEIGHT for weights in self.network.parameters())
            cause = "its weights are damaged or have diverged" if wild else "are the observations or rewards huge?"
            raise NonFinite(f"the network gave a non-finite output; {cause}")
        return outputs, after

    def use_a_trace(self) -> None:
        """From now on replay `forward` from a recording, where that is faster. It must be static."""
        if suits_a_trace(self.network):
            self._faster, self.is_traced = TracedRows(self.forward, self.network), True

    def use_the_gpu(self, is_static: bool) -> None:
        """From now on run `forward` on the GPU, and as a CUDA graph if it is static.

        `network` stays on the CPU for all else. Its copy on the GPU follows each `load_state_dict`.
        """
        twin = copy.deepcopy(self)
        twin.network.cuda()

        def follow(network: nn.Module, _: object) -> None:
            twin.network.load_state_dict(network.state_dict())

        self.network.register_load_state_dict_post_hook(follow)
        # TF32's rounding would make a replay fail its comparison with the eager function.
        forward = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)(twin.forward)
        graphed = TracedRows(forward, twin.network, on_gpu=True)
        self._faster = graphed if is_static else partial(eagerly, through_the_gpu(forward))

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        """Return the network's outputs in numpy. A recurrent network starts from a state of zeros."""
        return self.advance(observations, np.zeros((len(observations), self.state_size), np.float32))[0]

    def with_random_actions(
        self, actions: np.ndarray, observations: np.ndarray, exploration: Exploration
    ) -> np.ndarray:
        """Replace each action, with probability epsilon, by a uniformly random legal one.

        With several choices at once, each choice is replaced independently.
        """
        epsilon, _, random = exploration
        if not np.count_nonzero(epsilon):
            return actions
        explores = epsilon > random.random(actions.shape if self.spaces.choices else len(actions)).T
        if not np.count_nonzero(explores):
            return actions
        return np.where(explores, self.spaces.random_actions(observations, random).T, actions.T).T


class EpsilonGreedy(Policy):
    """A policy that takes the action with the highest Q-value, or with probability epsilon a random one.

    It takes a network that gives Q-values [B, actions], such as a `QNetwork`, and the environment's spaces.
    """

    outputs_name = "q_values"
    atari_epsilon = 0.05  # a greedy policy may never serve the ball, so the papers add a few random actions

    def step(self, observations: np.ndarray, state: np.ndarray, exploration: Exploration) -> Step:
        q, state = self.advance(observations, state)
        actions = self.with_random_actions(greedy := q.argmax(-1), observations, exploration)
        taken, best = _pick(q, actions), _pick(q, greedy)
        if self.spaces.choices:
            taken, best = taken.mean(1), best.mean(1)
        return Step(actions, {"_q_taken": taken, "_q_best": best}, state)


class StochasticPolicy(Policy):
    """A policy that samples its actions from `network.distribution(outputs)`, and records their `log_prob`.

    It takes a network with that method, such as a `PolicyNetwork`, and the environment's spaces.
    """

    network: Any
    stochastic = True

    def __init__(self, network: nn.Module, spaces: Spaces) -> None:
        super().__init__(network, spaces)
        self.outputs_name = "logits_and_means" if spaces.is_mixed else "means" if spaces.bounds else "logits"
        # The built-in distributions are sampled in numpy, which is several times as fast on so few numbers.
        self._is_ours = getattr(self.network.distribution, "__func__", None) is PolicyNetwork.distribution
        self._is_ours &= not spaces.is_mixed

    def step(self, observations: np.ndarray, state: np.ndarray, exploration: Exploration) -> Step:
        outputs, state = self.advance(observations, state)
        if not exploration.sample:
            with torch.no_grad():
                best = self.best_actions(torch.from_numpy(outputs)).numpy()
            return Step(self.with_random_actions(best, observations, exploration), state=state)
        draw = self._draw_any if not self._is_ours else self._draw_gaussian if self.spaces.bounds else _draw_categorical
        actions, log_probs = draw(outputs, exploration.random)
        actions = self.with_random_actions(actions, observations, exploration)
        return Step(actions, {"log_prob": log_probs.astype(np.float32)}, state)

    def best_actions(self, outputs: Tensor) -> Tensor:
        return super().best_actions(outputs) if self._is_ours else self.network.distribution(outputs).mode.detach()

    def _draw_gaussian(self, means: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        log_std = np.array(self.network.log_std.tolist()[: means.shape[1]], np.float32)  # an agent may have fewer
        noise = random.standard_normal(means.shape, np.float32)
        return means + np.exp(log_std) * noise, -(noise**2 / 2 + log_std + math.log(2 * math.pi) / 2).sum(1)

    def _draw_any(self, outputs: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            distribution = self.network.distribution(torch.from_numpy(outputs))
            torch.default_generator.manual_seed(int(random.integers(2**63)))
            actions = distribution.sample()
            return actions.numpy(), distribution.log_prob(actions).numpy()


class SquashedGaussian(Policy):
    """SAC's policy, which samples from a Gaussian and squashes the result with tanh.

    Its network gives [B, 2, dimensions]: the means and the log standard deviations.
    """

    outputs_name = "means_and_log_stds"
    stochastic = True

    def step(self, observations: np.ndarray, state: np.ndarray, exploration: Exploration) -> Step:
        means, log_stds = self.outputs(observations).swapaxes(0, 1)
        noise = exploration.random.standard_normal(means.shape, np.float32) if exploration.sample else 0
        actions = self._reach * np.tanh((means + np.exp(log_stds) * noise) / self._reach)
        return Step(self.with_random_actions(actions, observations, exploration))

    def best_actions(self, outputs: Tensor) -> Tensor:
        return self._reach * (outputs[:, 0] / self._reach).tanh()

    @property
    def _reach(self) -> float:
        assert self.spaces.bounds
        return self.spaces.bounds.reach


def _draw_categorical(logits: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample actions from the logits' softmax, and return them with their log-probabilities."""
    options = np.ascontiguousarray(np.moveaxis(logits, -1, 0))  # numpy is slow along a short last axis
    options = options - options.max(0)
    totals = np.exp(options).cumsum(0)
    # With a draw above 0 and at most the total, an option whose chance is 0 is never taken.
    actions = np.count_nonzero(totals < (1 - random.random(totals.shape[1:], np.float32)) * totals[-1], 0)
    log_probs = np.take_along_axis(options, actions[None], 0)[0] - np.log(totals[-1])
    return actions, log_probs if log_probs.ndim == 1 else log_probs.sum(1)


def _pick(outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return outputs.reshape(actions.size, -1)[np.arange(actions.size), actions.ravel()].reshape(actions.shape)
