"""A ring buffer of steps, sampled by priority and evicted one segment at a time, oldest first."""

import numpy as np

from brickyard.core.segments import Segment
from brickyard.replay_server.sum_tree import SumTree

SEGMENT_OVERHEAD_BYTES = 48  # the header of a bytes object, plus the allocator's own overhead


def index_bytes(dtype: np.dtype) -> int:
    """Return the bytes that the ring needs for each step, apart from its frames.

    These are the step's record, a pointer to its segment's patches, that segment's length, and two float64 nodes of the
    sum tree.
    """
    return dtype.itemsize + 8 + 2 + 16


class Ring:
    """Stores up to `capacity` steps within `max_bytes` of memory, and samples them by priority.

    A step's key is the number of steps inserted before it, so a key is never reused. Its slot is `key % capacity`. The
    keys now stored are `range(oldest, end)`.
    """

    def __init__(self, capacity: int, max_bytes: int, dtype: np.dtype, patch_bytes: int) -> None:
        self._capacity = capacity
        self._max_bytes = max_bytes
        self._patch_bytes = patch_bytes
        self._steps = np.zeros(capacity, dtype)
        self._patches = np.empty(capacity, object)
        self._segment_lengths = np.zeros(capacity, np.uint16)  # set at each segment's first slot
        self._tree = SumTree(capacity)
        self._highest = 0.0  # the highest priority that the learner has given
        self.oldest = 0
        self.end = 0
        self.bytes = capacity * index_bytes(dtype)
        self.at_byte_ceiling = False

    def __len__(self) -> int:
        return self.end - self.oldest

    def insert(self, segments: list[Segment]) -> int:
        """Store the segments and return their number of steps. Steps without priorities get the highest so far."""
        if not segments:
            return 0
        old_oldest, old_end = self.oldest, self.end
        for segment in segments:
            self._append(segment)
        # The tree is touched once for the whole message, which may have evicted its own first segments.
        self._tree.set(self._slots(old_oldest, min(self.oldest, old_end)), 0.0)
        first = max(old_end, self.oldest)
        given = np.concatenate([self._first_priorities(segment) for segment in segments])
        self._tree.set(self._slots(first, self.end), given[first - old_end :])
        return self.end - old_end

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, bytes]:
        """Draw `count` steps by priority, with stratified sampling.

        Returns their keys, probabilities and records, each [count], and the patches that encode their frames.
        """
        slots, keys, probabilities = self._draw(count, random)
        steps = self._steps.take(slots)  # for structured arrays, several times as fast as indexing
        bounds = (
            (steps[name].astype(np.int64) * self._patch_bytes).tolist()
            for name in ("key_end", "start", "end", "next_start", "next_end")
        )
        pieces: list[bytes] = []
        for patches, key_end, start, end, next_start, next_end in zip(self._patches[slots], *bounds, strict=True):
            pieces += patches[:key_end], patches[start:end], patches[next_start:next_end]
        return keys, probabilities, steps, b"".join(pieces)

    def reprioritise(self, keys: np.ndarray, priorities: np.ndarray) -> int:
        """Set new priorities for these keys, and return how many of the keys had already been evicted."""
        held = keys >= self.oldest
        self._highest = float(priorities.max(initial=self._highest))
        self._tree.set(keys[held] % self._capacity, priorities[held])
        return len(keys) - int(held.sum())

    def read(self, start: int, end: int, max_bytes: int) -> tuple[list[Segment], int]:
        """Return about `max_bytes` of the segments still stored from key `start` to `end`, and the next key to read.

        Both `start` and `end` must be segment boundaries.
        """
        segments, key = [], max(start, self.oldest)
        while key < end and max_bytes > 0:
            segments.append(segment := self._segment(key))
            key += len(segment.steps)
            max_bytes -= len(segment.patches) + len(segment.state) + segment.steps.nbytes
        return segments, key

    def _draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw `count` steps by priority, and return their slots, keys and probabilities."""
        total = self._tree.total
        slots = self._tree.find((np.arange(count) + random.random(count)) * (total / count))
        return slots, self.oldest + (slots - self.oldest) % self._capacity, self._tree.get(slots) / total

    def _first_priorities(self, segment: Segment) -> np.ndarray:
        return np.full(len(segment.steps), self._highest or 1.0) if segment.priorities is None else segment.priorities

    def _segment(self, key: int) -> Segment:
        slots = self._segment_slots(key)
        return Segment(self._steps[slots], self._tree.get(slots), self._patches[slots[0]])

    def _append(self, segment: Segment) -> None:
        length = len(segment.steps)
        while len(self) + length > self._capacity:
            self._evict()
        self.bytes += len(segment.patches) + SEGMENT_OVERHEAD_BYTES
        while self.bytes > self._max_bytes and len(self):
            self.at_byte_ceiling = True
            self._evict()
        slots = self._slots(self.end, self.end + length)
        self._steps[slots] = segment.steps
        # If assigned directly, the bytes would become a numpy string, which copies them and drops trailing zeros.
        self._patches[slots] = np.array([segment.patches], object)
        self._segment_lengths[slots[0]] = length
        self.end += length

    def _evict(self) -> None:
        slots = self._segment_slots(self.oldest)
        self.bytes -= len(self._patches[slots[0]]) + SEGMENT_OVERHEAD_BYTES
        self._patches[slots] = None
        self.oldest += len(slots)

    def _segment_slots(self, key: int) -> np.ndarray:
        return self._slots(key, key + int(self._segment_lengths[key % self._capacity]))

    def _slots(self, start: int, end: int) -> np.ndarray:
        return np.arange(start, end) % self._capacity
