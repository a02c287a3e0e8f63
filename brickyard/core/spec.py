"""The description of a run from which every actor, replay shard and learner is built."""

from dataclasses import dataclass, field

import numpy as np

from brickyard.core.codec import Codec
from brickyard.core.data import Data, Transitions
from brickyard.core.segments import Column, step_dtype
from brickyard.core.settings import AlgorithmSection, Settings
from brickyard.core.spaces import Spaces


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
    env_draws_from_torch: bool = field(default=False, kw_only=True)  # it uses torch's global generator
    # The remaining fields are filled in from the algorithm, once it has been built from the fields above.
    data: Data = field(default_factory=Transitions)
    gamma: float = 1.0
    columns: tuple[Column, ...] = ()  # that its policy adds to each step
    state_size: int = 0  # of its policy's memory
    policy_outputs: str = ""  # what its policy's network gives: `q_values`, `logits`, ...
    policy_algorithm: AlgorithmSection = field(default_factory=AlgorithmSection)  # rebuilds the policy from its file
    acting_in_numpy: bytes | None = None  # the pickled numpy policy, for actors that do not import torch

    @property
    def step_dtype(self) -> np.dtype:
        return step_dtype(self.spaces, self.columns)

    @property
    def longest_segment_steps(self) -> int:
        """The most steps that a segment can hold.

        That includes `n_step` extra steps, because an episode's last segment also takes those whose n-step returns were
        still incomplete.
        """
        return self.data.burn_in + self.data.segment_steps(self.settings) + self.data.n_step

    def codec(self) -> Codec:
        return Codec(self.reference, self.spaces.stack + self.longest_segment_steps)

    def random(self, incarnation: int) -> np.random.Generator:
        """Return a worker's random generator. Each worker that a run starts has a new `incarnation`, so none repeat."""
        return np.random.default_rng([self.settings.seed, incarnation])
