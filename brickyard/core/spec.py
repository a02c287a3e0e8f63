"""The description of a run from which every actor, replay shard and learner is built."""

from dataclasses import dataclass, field

import numpy as np

from brickyard.core.blocks import MOST_PLAIN_BYTES, Column, segment_dtype, step_dtype
from brickyard.core.codec import Codec
from brickyard.core.data import Data, Logged, Sequences, Transitions
from brickyard.core.settings import AlgorithmSection, Settings
from brickyard.core.spaces import Spaces

MOST_HELD_STEPS = 2**13  # about how many transitions of vectors a batched simulator's actor holds back


@dataclass(frozen=True)
class RunSpec:
    """A run's settings, its environment's spaces, and what its algorithm needs of the actors and the replay.

    An algorithm's `__init__` gets one, and builds its networks from `settings`, `spaces` and `reference`.
    """

    settings: Settings
    spaces: Spaces
    reference: np.ndarray  # one frame; stored frames and the small CNN's input are differences from it
    replay_bytes: int = 0  # the ceiling over all shards
    build_seconds: float = field(default=0.0, kw_only=True)  # to make one environment and reset it
    batched: bool = field(default=False, kw_only=True)  # an actor's rows are one simulator, and move only together
    env_runs_alone: bool = field(default=False, kw_only=True)  # a process can hold only one copy, or one batch
    relabels_goals: bool = field(default=False, kw_only=True)  # its actors add steps in hindsight
    draws_from_logs: bool = field(default=False, kw_only=True)  # half of each batch, or all if it has no actors
    # The remaining fields are filled in from the algorithm, once it has been built from the fields above.
    data: Data = field(default_factory=Transitions)
    gamma: float = 1.0
    columns: tuple[Column, ...] = ()  # that its policy adds to each step
    state_size: int = 0  # of its policy's memory
    policy_outputs: str = ""  # what its policy's network gives: `q_values`, `logits`, ...
    policy_algorithm: AlgorithmSection = field(default_factory=AlgorithmSection)  # rebuilds the policy from its file
    policy_is_stochastic: bool = False  # so it has no use for the `exploration` settings

    @property
    def compressed(self) -> bool:
        """Whether frames go through the codec. A small vector is held as it is, unless it is part of a sequence."""
        return self.spaces.stack > 1 or self.spaces.frame_bytes > MOST_PLAIN_BYTES or isinstance(self.data, Sequences)

    @property
    def is_offline(self) -> bool:
        return isinstance(self.data, Logged)

    @property
    def has_new_critic(self) -> bool:
        """Whether it starts with a trained policy, and with a critic that knows nothing yet."""
        return bool(self.settings.start_from or self.settings.data) and not self.draws_from_logs

    @property
    def rows_per_copy(self) -> int:
        return len(self.spaces.agents.names) if self.spaces.agents else 1

    @property
    def has_pool(self) -> bool:
        """Whether some games are played against past policies."""
        return bool(self.spaces.agents and self.settings.agents.pool_size)

    @property
    def step_dtype(self) -> np.dtype:
        return step_dtype(self.spaces, self.compressed, self.columns)

    @property
    def segment_dtype(self) -> np.dtype:
        return segment_dtype(self.state_size)

    @property
    def segment_steps(self) -> int:
        """The number of new steps in a full segment. Where none are compressed together, many rows need not wait."""
        steps = self.data.segment_steps(self.settings)
        if self.batched and isinstance(self.data, Transitions) and not self.compressed:
            return max(1, min(steps, MOST_HELD_STEPS // self.settings.actors.envs))
        return steps

    @property
    def longest_segment_steps(self) -> int:
        """The most steps that a segment can hold.

        That includes `n_step` extra steps, because an episode's last segment also takes those whose n-step returns were
        still incomplete.
        """
        return self.data.burn_in + self.segment_steps + self.data.n_step

    def codec(self) -> Codec:
        return Codec(self.reference, self.spaces.stack + self.longest_segment_steps)

    def random(self, incarnation: int) -> np.random.Generator:
        """Return a worker's random generator. Each worker that a run starts has a new `incarnation`, so none repeat."""
        return np.random.default_rng([self.settings.seed, incarnation])
