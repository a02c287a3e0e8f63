"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (Schulman et al. 2016).

This file uses only Brickyard's public names, so a copy of it is a place to start an algorithm of your own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional

from brickyard import (
    Algorithm,
    AlgorithmSettings,
    BadInput,
    Loss,
    Network,
    Policy,
    PolicyNetwork,
    Rollouts,
    RunSpec,
    StochasticPolicy,
    Trajectories,
    discounted_sums,
    setting,
)

SCALE_DECAY = 0.9  # how much earlier updates count in the returns' mean and spread
TINY = 1e-8


@dataclass(frozen=True)
class PPOSettings(AlgorithmSettings):
    rollouts_per_update: int = setting(16, "Rollouts in an update, each from one environment.", ge=1, le=2**20)
    rollout_steps: int = setting(
        128,
        "Steps in a rollout. 0 is 64, or as few as 16 for a batched simulator of over 512 copies.",
        ge=0,
        le=100_000,
    )
    max_lag: int = setting(
        1, "How many updates old a rollout's weights may be. With 0 the actors and the learner take turns.", ge=0, le=16
    )
    epochs: int = setting(10, "Passes over an update's steps, in minibatches of `learner.batch_size`.", ge=1, le=1000)
    gae_lambda: float = setting(0.95, "GAE's lambda: 0 trusts the critic after one step, and 1 never.", ge=0, le=1)
    clip_range: float = setting(
        0.2, "PPO's clip: the objective stops improving once the probability ratio is this far from 1.", gt=0
    )
    entropy_bonus: float = setting(0.0, "The weight of the policy's entropy.", ge=0)
    entropy_fall: float = setting(
        0.0, "The share of `entropy_bonus` that goes, evenly, by the run's limit.", ge=0, le=1
    )
    kl_weight: float = setting(
        0.0, "The weight of the KL divergence from the policy with which the update began. It shortens the step.", ge=0
    )
    value_weight: float = setting(0.5, "The weight of the critic's loss.", ge=0)
    shared_torso: bool = setting(
        False, "Make the critic a head on the policy's torso, not a separate network.", fixed=True
    )
    memory_size: int = setting(0, "Units of an LSTM, which the critic shares. 0 is none.", ge=0, le=4096, fixed=True)
    sequence_steps: int = setting(32, "With a memory: the most steps through which a gradient goes back.", ge=1)


class Minibatch(NamedTuple):
    """B steps of an update's rollouts, for one gradient step."""

    observations: Tensor  # [B, ...]
    actions: Tensor  # [B], or [B, dimensions]
    log_probs: Tensor  # [B] of those actions, under the weights with which the update began
    advantages: Tensor  # [B], standardised, and weighted for the lag
    returns: Tensor  # [B], standardised


class RecurrentMinibatch(NamedTuple):
    """A `Minibatch` for a policy with an LSTM. Its B rows are S sequences of up to T steps, concatenated."""

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    states: Tensor  # [S, state_size] before each sequence
    real: Tensor  # [B], each row's index in the flattened [S, T] grid of padded sequences
    padded: Tensor  # [S, T], the row at each place of that grid; an arbitrary row in the padding


def gae(rewards: Tensor, discounts: Tensor, values: Tensor, next_values: Tensor, last: Tensor, lam: float) -> Tensor:
    """Return the generalised advantage estimates [N] of concatenated trajectories.

    The sum stops at each `last` step, which still bootstraps unless its discount is 0.
    """
    return discounted_sums(rewards + discounts * next_values - values, lam * discounts * ~last)


def common_error(rewards: Tensor, discounts: Tensor, values: Tensor, next_values: Tensor) -> Tensor:
    """Return what to add to every value to take out a temporal-difference error that all the steps share.

    That is 0 unless the shared error stands well out from the errors' variation.
    """
    errors, leaks = rewards + discounts * next_values - values, 1 - discounts
    lift = torch.where(leaks.sum() > 0, errors.sum() / leaks.sum(), 0)
    variation = (errors - leaks * lift).square().mean()
    return lift * (1 - 9 * variation / (errors.mean().square() + TINY)).clamp(min=0)


def clipped_objective(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Return PPO's clipped surrogate objective [B], which is to be maximised."""
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages)


def sequences(last: Tensor, most_steps: int) -> tuple[Tensor, Tensor]:
    """Split the rows into sequences of up to `most_steps`, and return the first row and the length of each.

    No sequence continues past a `last` row.
    """
    rows = torch.arange(len(last))
    began = (rows * last.roll(1)).cummax(0).values
    starts = rows[(rows - began) % most_steps == 0]
    return starts, starts.diff(append=torch.tensor([len(last)]))


def shuffled(last: Tensor, most_steps: int) -> Tensor:
    """Return the rows in an order that keeps each of their `sequences` together, and is otherwise random."""
    starts, lengths = sequences(last, most_steps)
    return torch.randperm(len(starts)).repeat_interleave(lengths).argsort(stable=True)


class PPO(Algorithm):
    """Proximal policy optimisation for any kind of action, built from a `RunSpec`.

    `online` is the policy's network. `critic` predicts standardised returns, as a separate network or as a head on the
    policy's torso. With `algorithm.memory_size` the two share an LSTM.

        brickyard.train("ppo", env="Acrobot-v1", settings={"algorithm.epochs": 4})
    """

    settings_class = PPOSettings
    critic_warmup_updates = 10
    static_step = True
    settings: PPOSettings

    def __init__(self, spec: RunSpec) -> None:
        super().__init__(spec)
        rows = max(self.settings.rollouts_per_update, spec.settings.actors.envs * spec.batched)
        self.rollout_steps = self.settings.rollout_steps or min(max(2**15 // rows, 16), 64)
        if rows * self.rollout_steps < 2:
            raise BadInput(
                "PPO compares an update's steps with each other, so it needs at least two: "
                "raise algorithm.rollout_steps or algorithm.rollouts_per_update"
            )
        network = spec.settings.network
        self.online = PolicyNetwork(network, spec.spaces, spec.reference, self.settings.memory_size)
        self.most_sequences = 0  # in a minibatch on a GPU
        self.shared = self.settings.shared_torso or self.settings.memory_size > 0
        if self.shared:
            self.critic: nn.Module = nn.Linear(self.online.head.in_features, 1)
        else:
            self.critic = Network(network, spec.spaces, spec.reference, outputs=1, central=True)
        # The critic predicts standardised returns, so rewards may be of any size.
        self.moments = nn.Buffer(torch.zeros(3))  # decayed sums of 1, the returns' mean and their variance

    def data_spec(self) -> Rollouts:
        return Rollouts(self.settings.rollouts_per_update, self.rollout_steps, self.settings.max_lag)

    def make_policy(self) -> Policy:
        return StochasticPolicy(self.online, self.spec.spaces)

    def minibatches(self, data: Trajectories) -> Iterator[Minibatch | RecurrentMinibatch]:
        log_probs, values, next_values, states = self.review(data)
        columns = data.actions, log_probs, *self.targets(data, log_probs, values, next_values)
        # Equal parts, so that no step of the optimiser rests on a few samples left over.
        full = max(len(data), self.spec.data.count * self.rollout_steps * self.spec.rows_per_copy)  # type: ignore[attr-defined]
        parts = -(-full // self.spec.settings.learner.batch_size)
        if len(data) < full:  # not every row acted at every step. A few steps then go twice, to keep one shape
            size = full // parts
            parts = -(-len(data) // size)
            full = parts * size
        for _ in range(self.settings.epochs):
            order = (
                torch.randperm(len(data)) if states is None else shuffled(data.last.cpu(), self.settings.sequence_steps)
            )
            order = order.repeat(-(-full // len(data)))[:full]
            dealt = (
                each.tensor_split(parts)
                for each in (order, *(column.index_select(0, order.to(column.device)) for column in columns))
            )
            for rows, *others in zip(*dealt, strict=True):
                batch = Minibatch(data.observations(rows), *others)
                yield batch if states is None else RecurrentMinibatch(*batch, *self.in_sequences(rows, data, states))

    def in_sequences(self, rows: Tensor, data: Trajectories, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Lay a minibatch's rows out in a grid of sequences, as the last three fields of a `RecurrentMinibatch`."""
        most_steps = self.settings.sequence_steps
        starts, lengths = sequences(data.last.cpu()[rows] | (rows.roll(-1) != rows + 1), most_steps)
        if not states.is_cpu:  # a CUDA graph needs one shape, so the grid has room to spare, and never shrinks
            if len(starts) > self.most_sequences:
                self.most_sequences = min(4 * len(starts), len(rows))
            starts, lengths = (functional.pad(each, (0, self.most_sequences - len(each))) for each in (starts, lengths))
        real = torch.arange(int(lengths.max()) if states.is_cpu else most_steps) < lengths[:, None]
        places = real.flatten().nonzero()[:, 0], real.flatten().cumsum(0).view_as(real) - 1
        return states[rows[starts]], places[0].to(states.device), places[1].to(states.device)

    @torch.no_grad()
    def review(self, data: Trajectories) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Run an update's steps through the current weights, before learning from them.

        Return the actions' log-probabilities, the standardised values and those of the next observations, [N] each, and
        the LSTM's state before each step, or None if there is no LSTM.
        """
        size, log_probs, values = max(self.spec.settings.learner.batch_size, 256), [], []
        chunks, before, after = torch.arange(len(data)).split(size), None, None
        memory: list[Tensor] = []  # the features with the LSTM's outputs, if there is one
        if self.settings.memory_size:
            features = torch.cat([self.online.features(data.observations(rows)) for rows in chunks])
            *memory, before, after = self.unroll(features, data)
        for rows, actions in zip(chunks, data.actions.split(size), strict=True):
            log_prob, value = self._score(data.observations(rows), actions, *(each[rows] for each in memory))
            log_probs.append(log_prob)
            values.append(value)
        log_prob, value = torch.cat(log_probs), torch.cat(values)
        next_value = value.roll(-1)
        for rows in data.last.nonzero().squeeze(1).cpu().split(size):  # a time limit, or the end of a rollout
            observations = data.next_observations(rows)
            if after is not None:
                memory = [self.online.remember(self.online.features(observations)[:, None], after[rows])[0][:, 0]]
            next_value[rows] = self._score(observations, data.actions[rows], *memory)[1]
        return log_prob, value, next_value, before

    @cached_property
    def _score(self) -> Callable[..., tuple[Tensor, ...]]:
        """A function that gives the log-probabilities of actions [B, ...], and the values of their observations."""

        def score(observations: Tensor, actions: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
            policy, values = self.evaluate(observations, features)
            return policy.log_prob(actions), values

        return self.traced(score)

    def unroll(self, features: Tensor, data: Trajectories) -> tuple[Tensor, Tensor, Tensor]:
        """Run the LSTM over each rollout, starting from the actor's state and resetting it where an episode ends.

        Return the features with the LSTM's outputs appended, and the states before and after each step.
        """
        real = torch.arange(int(data.lengths.max())) < data.lengths[:, None]
        padded = real.flatten().cumsum(0).view_as(real) - 1  # a shorter rollout repeats its last step
        state, steps = data.states, []
        for now, ended in zip(features[padded].split(1, 1), data.ended[padded].split(1, 1), strict=True):
            recalled, after = self.online.remember(now, state)
            steps.append((recalled[:, 0], state, after))
            state = after * ~ended
        features, before, after = (torch.stack(column, 1)[real] for column in zip(*steps, strict=True))
        return features, before, after

    @torch.no_grad()
    def targets(self, data: Trajectories, log_prob: Tensor, value: Tensor, next_value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the standardised advantages and returns, [N] each, and update the returns' running statistics."""
        mean, spread = self.scale()
        value, next_value = mean + spread * value, mean + spread * next_value
        # Bootstrapping takes hundreds of updates to reach values that a constant reward has lifted far from 0.
        lift = common_error(data.rewards, data.discounts, value, next_value)
        value, next_value = value + lift, next_value + lift
        self.moments[1] += lift * self.moments[0]
        advantages = gae(data.rewards, data.discounts, value, next_value, data.last, self.settings.gae_lambda)
        returns = value + advantages
        moments = returns.new_ones(()), returns.mean(), returns.var(correction=0)
        self.moments.mul_(SCALE_DECAY).add_(torch.stack(moments))
        mean, spread = self.scale()

        # The rollouts may come from older weights. The ratio is still clipped around the current weights, and
        # importance weights correct for the difference (Hilton et al. 2022). With no lag they are 1, as in plain PPO.
        importance = (log_prob - data.columns["log_prob"]).exp().clamp(max=2)
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + TINY)
        return importance * advantages, (returns - mean) / (spread + TINY)

    def loss(self, batch: Minibatch | RecurrentMinibatch) -> Loss:
        settings, features = self.settings, None
        if isinstance(batch, RecurrentMinibatch):
            features, _ = self.online.remember(self.online.features(batch.observations)[batch.padded], batch.states)
            features = features.flatten(0, 1)[batch.real]
        policy, values = self.evaluate(batch.observations, features)
        log_ratios = policy.log_prob(batch.actions) - batch.log_probs
        ratios = log_ratios.exp()
        policy_loss = -clipped_objective(ratios, batch.advantages, settings.clip_range).mean()
        value_loss, entropy = (values - batch.returns).square().mean(), policy.entropy().mean()
        logs = {"entropy": entropy, "policy_loss": policy_loss, "value_loss": value_loss}
        with torch.no_grad():
            logs["approx_kl"] = (ratios - 1 - log_ratios).mean()
            logs["clip_fraction"] = ((ratios - 1).abs() > settings.clip_range).float().mean()
        bonus = settings.entropy_bonus * (1 - settings.entropy_fall * self.progress if settings.entropy_fall else 1)
        if settings.kl_weight:  # unlike the clip, this makes a step as small as its advantage is
            policy_loss = policy_loss + settings.kl_weight * (ratios - 1 - log_ratios).mean()
        return Loss(policy_loss + settings.value_weight * value_loss - bonus * entropy, logs=logs)

    def evaluate(self, observations: Tensor, features: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """Return the distribution of actions and the standardised values [B]. A shared torso reuses `features`."""
        if self.shared:
            features = self.online.features(observations) if features is None else features
            outputs = self.online.outputs(features, observations)
            return self.online.distribution(outputs), self.critic(features).squeeze(1)
        return self.online.distribution(self.online(observations)), self.critic(observations).squeeze(1)

    def scale(self) -> tuple[Tensor, Tensor]:
        """Return the running mean and standard deviation of the returns."""
        mean, variance = self.moments[1:] / self.moments[0].clamp(min=1)
        return mean, variance.sqrt()
