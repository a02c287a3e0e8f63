"""The kinds of data that an algorithm can ask for. Actors and the replay server collect and serve data by these."""

from dataclasses import dataclass
from typing import ClassVar

from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings

MAX_REQUEST_SAMPLES = 2**18


class Data:
    """The base of the kinds of data that `Algorithm.data_spec` can return."""

    n_step: int
    max_lag: int | None
    burn_in: int = 0

    def most_in_play(self, envs: int) -> int:
        """Return how many of `envs` environments can be playing at a time."""
        return envs

    def segment_steps(self, settings: Settings) -> int:
        """Return the number of new steps in a full segment, one that the end of an episode does not cut short."""
        return settings.actors.chunk_steps

    def most_steps_held(self, settings: Settings) -> int:
        """Return how many steps the replay server may have to hold."""
        return settings.replay.capacity

    def check(self, settings: Settings) -> None:
        """Raise `BadInput` if data of this kind cannot be served with these settings."""
        raise NotImplementedError


class Replayed(Data):
    """Data from the replay buffer, drawn by priority. It may be of any age."""

    max_lag = None

    def check(self, settings: Settings) -> None:
        replay, learner = settings.replay, settings.learner
        _check_counts(self, n_step=1)
        if replay.warmup_steps > replay.capacity:
            raise BadInput(
                f"replay.warmup_steps ({replay.warmup_steps:,}) is above replay.capacity ({replay.capacity:,})"
            )
        if replay.capacity < (longest := self.burn_in + self.segment_steps(settings) + self.n_step) * replay.shards:
            raise BadInput(
                f"replay.capacity ({replay.capacity:,}) must hold a segment in each shard: "
                f"{longest:,} steps x replay.shards = {longest * replay.shards:,}"
            )
        if learner.batch_size * learner.batches_per_request > MAX_REQUEST_SAMPLES:
            raise BadInput(f"learner.batch_size x learner.batches_per_request must be at most {MAX_REQUEST_SAMPLES:,}")


@dataclass(frozen=True)
class Transitions(Replayed):
    """Asks for transitions from the replay buffer, each with the discounted sum of up to `n_step` rewards.

    Return it from `Algorithm.data_spec`. Each update then gets a `Batch`.
    """

    n_step: int = 1


@dataclass(frozen=True)
class Logged(Transitions):
    """Asks for `Transitions` from the run's dataset alone. Such a run has no actors and no replay buffer."""


@dataclass(frozen=True)
class Sequences(Replayed):
    """Asks for sequences from the replay buffer, each of up to `steps` consecutive steps of one episode.

    Each step has its `n_step` return. A sequence is preceded by the last `burn_in` steps of the one before it, which
    warm up a recurrent state. Return it from `Algorithm.data_spec`. Each update then gets a `SequenceBatch`.
    """

    steps: int
    burn_in: int = 0
    n_step: int = 1

    def segment_steps(self, settings: Settings) -> int:
        return self.steps

    def check(self, settings: Settings) -> None:
        _check_counts(self, steps=1, burn_in=0)
        super().check(settings)
        learner, longest = settings.learner, self.burn_in + self.steps + self.n_step
        if learner.batch_size * learner.batches_per_request * longest > MAX_REQUEST_SAMPLES:
            raise BadInput(
                f"learner.batch_size counts sequences, here of up to {longest:,} steps; "
                f"with learner.batches_per_request that must make at most {MAX_REQUEST_SAMPLES:,} steps"
            )


class Queued(Data):
    """Data that is used once: `count` trajectories for each update, from weights at most `max_lag` updates old."""

    count: int
    max_lag: int
    whole_episodes: ClassVar[bool]
    n_step = 1

    def most_in_play(self, envs: int) -> int:
        return min(envs, self.count * (1 + self.max_lag))

    def longest_steps(self, settings: Settings) -> int:
        """Return the most steps that one trajectory can have."""
        raise NotImplementedError

    def check(self, settings: Settings) -> None:
        _check_counts(self, count=1, max_lag=0)
        if settings.replay.shards > 1:
            raise BadInput(f"rollouts and episodes are queued in one place, so replay.shards must be 1 for {self}")


@dataclass(frozen=True)
class Rollouts(Queued):
    """Asks for `count` on-policy rollouts for each update, played with weights at most `max_lag` updates old.

    A rollout is `steps` consecutive steps of one environment, and may span several episodes. Return it from
    `Algorithm.data_spec`. Each update then gets `Trajectories`.
    """

    count: int
    steps: int
    max_lag: int = 0
    whole_episodes = False

    def longest_steps(self, settings: Settings) -> int:
        return self.steps

    def check(self, settings: Settings) -> None:
        super().check(settings)
        _check_counts(self, steps=1)

    def most_steps_held(self, settings: Settings) -> int:
        return self.count * self.steps * (1 + self.max_lag)


@dataclass(frozen=True)
class Episodes(Queued):
    """Asks for `count` whole episodes for each update, all played with the current weights.

    Return it from `Algorithm.data_spec`. Each update then gets `Trajectories`.
    """

    count: int
    max_lag = 0
    whole_episodes = True

    def longest_steps(self, settings: Settings) -> int:
        """Return the length at which an episode is cut off, which bounds the memory that an update takes."""
        return settings.replay.capacity // self.count

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if not self.longest_steps(settings):
            raise BadInput(f"replay.capacity must hold a step of each of an update's {self.count:,} episodes")


def _check_counts(data: Data, **least: int) -> None:
    for name, bound in least.items():
        if not isinstance(value := getattr(data, name), int) or value < bound:
            raise BadInput(f"the algorithm asks for {data}, where {name} must be a whole number, {bound} or more")
