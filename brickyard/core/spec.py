"""All that is needed to build any role of a run."""

from dataclasses import dataclass, field

import numpy as np

from brickyard.core.codec import Codec
from brickyard.core.data import Data, Transitions
from brickyard.core.segments import Column, step_dtype
from brickyard.core.settings import AlgorithmSection, Settings
from brickyard.core.spaces import Spaces


@dataclass(frozen=True)
class RunSpec:
    settings: Settings
    spaces: Spaces
    reference: np.ndarray  # one frame; stored frames and the small CNN's input are differences from it
    replay_bytes: int = 0  # the ceiling over all shards
    build_seconds: float = field(default=0.0, kw_only=True)  # to make one environment and reset it
    env_draws_from_torch: bool = field(default=False, kw_only=True)  # from its global random generator
    # The rest is what the algorithm says once it has been built from the above.
    data: Data = field(default_factory=Transitions)
    gamma: float = 1.0
    columns: tuple[Column, ...] = ()  # that its policy adds to each step
    state_size: int = 0  # of its policy's memory
    policy_outputs: str = ""  # what its policy's network gives: `q_values`, `logits`, ...
    policy_algorithm: AlgorithmSection = field(default_factory=AlgorithmSection)  # a policy file's way to rebuild it
    acting_in_numpy: bytes | None = None  # for actors that go without torch

    @property
    def step_dtype(self) -> np.dtype:
        return step_dtype(self.spaces, self.columns)

    @property
    def longest_segment_steps(self) -> int:
        """An episode's last segment also takes the steps whose returns were still open."""
        return self.data.burn_in + self.data.segment_steps(self.settings) + self.data.n_step

    def codec(self) -> Codec:
        return Codec(self.reference, self.spaces.stack + self.longest_segment_steps)

    def random(self, incarnation: int) -> np.random.Generator:
        """A worker's random stream. A run numbers every worker that it starts, so no stream is used twice."""
        return np.random.default_rng([self.settings.seed, incarnation])
