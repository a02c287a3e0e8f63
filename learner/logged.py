"""The logged steps that a learner holds itself, and draws from beside the replay or in its place."""

import numpy as np

from brickyard.core.blocks import patches_of, unpack
from brickyard.core.messages import LOGS, Sample
from brickyard.core.spec import RunSpec


class LoggedSteps:
    """Takes a packed block. Its steps are never evicted, and are drawn uniformly."""

    def __init__(self, message: bytes, spec: RunSpec) -> None:
        block = unpack(message, spec.step_dtype, spec.segment_dtype)
        self._steps, self._patches = block.steps, block.patches.repeat(block.lengths)
        self._patch_bytes = spec.codec().patch_dtype.itemsize * spec.compressed

    def sample(self, count: int, probability: float, random: np.random.Generator) -> Sample:
        """Draw steps as a shard would. The `probability` that they are said to have sets their importance weights."""
        steps = self._steps.take(keys := random.integers(len(self._steps), size=count))
        patches = patches_of(steps, self._patches[keys], self._patch_bytes) if self._patch_bytes else b""
        return Sample(LOGS, keys, np.full(count, probability), steps, patches)
