"""A ring buffer that samples whole segments, each with the policy's recurrent state at its start."""

import numpy as np

from brickyard.core.blocks import Block
from brickyard.core.ragged import as_opaque, spans
from brickyard.replay_server.ring import SEGMENT_OVERHEAD_BYTES, Ring

START_OVERHEAD_BYTES = SEGMENT_OVERHEAD_BYTES + 150  # a second bytes object, and the pointers in a segment's slots


class SequenceRing(Ring):
    """A `Ring` in which each segment is one sequence, and is sampled whole.

    A segment's key and priority are those of its first step. Its other steps have priority 0 and are never drawn.
    """

    def __init__(self, capacity: int, max_bytes: int, dtype: np.dtype, state_size: int, patch_bytes: int) -> None:
        super().__init__(capacity, max_bytes, dtype, state_size, patch_bytes)
        self._records = np.empty(capacity, object)  # at each segment's first slot, its `segment_dtype` as bytes
        self._segment_bytes += 4 * state_size + START_OVERHEAD_BYTES

    def sample_segments(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Block]:
        """Draw `count` segments by priority, and return their keys, their probabilities and the segments."""
        _, keys, probabilities = self._draw(count, random)
        return keys, probabilities, self._block(keys)._replace(priorities=None)

    def _store(self, block: Block, slots: np.ndarray, first_slots: np.ndarray) -> None:
        super()._store(block, slots, first_slots)
        self._records[slots] = None
        self._records[first_slots] = as_opaque(block.segments).astype(object)

    def _first_priorities(self, block: Block) -> np.ndarray:
        return super()._first_priorities(block) * (spans(0, block.lengths) == 0)

    def _segments(self, first_slots: np.ndarray) -> np.ndarray:
        return np.frombuffer(b"".join(self._records[first_slots]), self._segment_dtype)
