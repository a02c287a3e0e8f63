"""The data that an algorithm can ask for. The actors and the replay server know this much of it, and no more."""

from dataclasses import dataclass
from typing import ClassVar

from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings

MAX_REQUEST_SAMPLES = 2**18


class Data:
    n_step: int
    max_lag: int | None
    burn_in: int = 0

    def most_in_play(self, envs: int) -> int:
        """How many of that many environments can be playing at a time."""
        return envs

    def segment_steps(self, settings: Settings) -> int:
        """The new ones in a segment that no episode's end cuts short."""
        return settings.actors.chunk_steps

    def most_steps_held(self, settings: Settings) -> int:
        """Return how many steps the replay server may have to hold."""
        return settings.replay.capacity

    def check(self, settings: Settings) -> None:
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
    """n-step transitions."""

    n_step: int = 1


@dataclass(frozen=True)
class Sequences(Replayed):
    """Consecutive steps of one episode with their n-step returns, after `burn_in` that the sequence before had too."""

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
        """Of one trajectory."""
        raise NotImplementedError

    def check(self, settings: Settings) -> None:
        _check_counts(self, count=1, max_lag=0)
        if settings.replay.shards > 1:
            raise BadInput(f"rollouts and episodes are queued in one place, so replay.shards must be 1 for {self}")


@dataclass(frozen=True)
class Rollouts(Queued):
    """Each is `steps` consecutive steps of one environment, across the ends of its episodes."""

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
    """Whole episodes, all played on the current weights."""

    count: int
    max_lag = 0
    whole_episodes = True

    def longest_steps(self, settings: Settings) -> int:
        """Cutting episodes off here bounds the memory that an update takes."""
        return settings.replay.capacity // self.count

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if not self.longest_steps(settings):
            raise BadInput(f"replay.capacity must hold a step of each of an update's {self.count:,} episodes")


def _check_counts(data: Data, **least: int) -> None:
    for name, bound in least.items():
        if not isinstance(value := getattr(data, name), int) or value < bound:
            raise BadInput(f"the algorithm asks for {data}, where {name} must be a whole number, {bound} or more")
