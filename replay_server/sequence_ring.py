"""A ring buffer that samples whole segments, each with the policy's recurrent state at its start."""

import numpy as np

from brickyard.core.segments import Segment
from brickyard.replay_server.ring import Ring

START_OVERHEAD_BYTES = 200  # an entry in the dict, its key, its tuple and the state's header


class SequenceRing(Ring):
    """A `Ring` in which each segment is one sequence, and is sampled whole.

    A segment's key and priority are those of its first step. Its other steps have priority 0 and are never drawn.
    """

    def __init__(self, capacity: int, max_bytes: int, dtype: np.dtype, patch_bytes: int) -> None:
        super().__init__(capacity, max_bytes, dtype, patch_bytes)
        self._starts: dict[int, tuple[bytes, int]] = {}  # by segment key: the policy's state, and the burn-in steps

    def sample_segments(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[Segment]]:
        """Draw `count` segments by priority, and return their keys, their probabilities and the segments."""
        _, keys, probabilities = self._draw(count, random)
        return keys, probabilities, [self._segment(key)._replace(priorities=None) for key in keys.tolist()]

    def _first_priorities(self, segment: Segment) -> np.ndarray:
        return super()._first_priorities(segment) * (np.arange(len(segment.steps)) == 0)

    def _segment(self, key: int) -> Segment:
        state, burn_in = self._starts[key]
        return super()._segment(key)._replace(state=state, burn_in=burn_in)

    def _append(self, segment: Segment) -> None:
        self._starts[self.end] = segment.state, segment.burn_in
        self.bytes += len(segment.state) + START_OVERHEAD_BYTES
        super()._append(segment)

    def _evict(self) -> None:
        self.bytes -= len(self._starts.pop(self.oldest)[0]) + START_OVERHEAD_BYTES
        super()._evict()
