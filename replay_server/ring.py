"""A ring buffer of steps, sampled by priority and evicted in whole segments, oldest first."""

import numpy as np

from brickyard.core.blocks import Block, patches_of, segment_dtype
from brickyard.core.ragged import as_opaque, firsts, sizes, spans
from brickyard.replay_server.sum_tree import SumTree

SEGMENT_OVERHEAD_BYTES = 48  # the header of a bytes object, plus the allocator's own overhead
SEARCHED_STEPS = 2**12  # how many steps are looked through at a time for the segments to evict or to read


def index_bytes(dtype: np.dtype) -> int:
    """Return the bytes that the ring needs for each step, apart from its compressed frames.

    These are the step's record, a pointer to its segment's patches, that segment's length, and two float64 nodes of the
    sum tree.
    """
    return dtype.itemsize + 8 + 2 + 16


class Ring:
    """Stores up to `capacity` steps within `max_bytes` of memory, and samples them by priority.

    A step's key is the number of steps inserted before it, so a key is never reused. Its slot is `key % capacity`. The
    keys now stored are `range(oldest, end)`. `patch_bytes` is 0 if the frames are not compressed.
    """

    def __init__(self, capacity: int, max_bytes: int, dtype: np.dtype, state_size: int, patch_bytes: int) -> None:
        self._capacity = capacity
        self._max_bytes = max_bytes
        self._patch_bytes = patch_bytes
        self._segment_dtype = segment_dtype(state_size)
        self._segment_bytes = SEGMENT_OVERHEAD_BYTES * bool(patch_bytes)
        self._steps = np.zeros(capacity, dtype)
        self._patches = np.empty(capacity, object)
        self._segment_lengths = np.zeros(capacity, np.uint16)  # 0 but at each segment's first slot
        self._tree = SumTree(capacity)
        self._highest = 0.0  # the highest priority that the learner has given
        self.oldest = 0
        self.end = 0
        self.bytes = capacity * index_bytes(dtype)
        self.at_byte_ceiling = False

    def __len__(self) -> int:
        return self.end - self.oldest

    def insert(self, block: Block) -> int:
        """Store the block and return its number of steps. Steps without priorities get the highest so far."""
        count, fits = len(block.steps), firsts(block.lengths) >= len(block.steps) - self._capacity
        if not fits[0]:
            block = block.take(np.flatnonzero(fits))
            self._evict(self.end)
            self.oldest = self.end = self.end + count - len(block.steps)
        self._evict(self.end + len(block.steps) - self._capacity)
        slots = self._slots(np.arange(self.end, self.end + len(block.steps)))
        self._store(block, slots, slots[firsts(block.lengths)])
        self.end += len(slots)
        self.bytes += int(self._costs(block.patches).sum())
        while self.bytes > self._max_bytes and len(self) > block.lengths[-1]:
            self.at_byte_ceiling = True
            keys = self._segment_keys(self.oldest, min(self.oldest + SEARCHED_STEPS, self.end - int(block.lengths[-1])))
            freed = self._costs(self._patches[self._slots(keys)]).cumsum()
            self._evict(int(keys[np.searchsorted(freed[:-1], self.bytes - self._max_bytes)]) + 1)
        return count

    def sample(
        self, count: int, random: np.random.Generator, uniformly: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, bytes]:
        """Draw `count` steps by priority, or else `uniformly`, with stratified sampling.

        Returns their keys, probabilities and records, each [count], and the patches that encode their frames.
        """
        if uniformly:
            keys = self.oldest + (np.arange(count) * len(self) + random.integers(len(self), size=count)) // count
            slots, probabilities = self._slots(keys), np.full(count, 1 / len(self))
        else:
            slots, keys, probabilities = self._draw(count, random)
        steps = self._steps.take(slots)  # for structured arrays, several times as fast as indexing
        patches = patches_of(steps, self._patches[slots], self._patch_bytes) if self._patch_bytes else b""
        return keys, probabilities, steps, patches

    def reprioritise(self, keys: np.ndarray, priorities: np.ndarray) -> int:
        """Set new priorities for these keys, and return how many of the keys had already been evicted."""
        held = keys >= self.oldest
        self._highest = float(priorities.max(initial=self._highest))
        self._tree.set(self._slots(keys[held]), priorities[held])
        return len(keys) - int(held.sum())

    def read(self, start: int, end: int, max_bytes: int) -> tuple[Block | None, int]:
        """Return up to about `max_bytes` of the segments still stored from key `start` to `end`, and the next key.

        Both `start` and `end` must be segment boundaries.
        """
        start = max(start, self.oldest)
        if start >= end:
            return None, end
        keys = self._segment_keys(start, min(end, start + max_bytes // self._steps.itemsize + 1))
        before = firsts(self._costs(self._patches[self._slots(keys)])) + (keys - start) * self._steps.itemsize
        block = self._block(keys[before < max_bytes])
        return block, start + len(block.steps)

    def _draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw `count` steps by priority, and return their slots, keys and probabilities."""
        total = self._tree.total
        slots = self._tree.find((np.arange(count) + random.random(count)) * (total / count))
        return slots, self.oldest + (slots - self.oldest) % self._capacity, self._tree.get(slots) / total

    def _store(self, block: Block, slots: np.ndarray, first_slots: np.ndarray) -> None:
        as_opaque(self._steps)[slots] = as_opaque(block.steps)
        self._patches[slots] = block.patches.repeat(block.lengths)
        self._segment_lengths[first_slots] = block.lengths
        self._tree.set(slots, self._first_priorities(block))

    def _first_priorities(self, block: Block) -> np.ndarray | float:
        return self._highest or 1.0 if block.priorities is None else block.priorities

    def _block(self, keys: np.ndarray) -> Block:
        """Return the segments that begin at these keys."""
        segments = self._segments(first_slots := self._slots(keys))
        slots = self._slots(spans(keys, segments["length"]))
        return Block(self._steps.take(slots), segments, self._patches[first_slots], self._tree.get(slots))

    def _segments(self, first_slots: np.ndarray) -> np.ndarray:
        segments = np.zeros(len(first_slots), self._segment_dtype)
        segments["length"] = self._segment_lengths[first_slots]
        return segments

    def _evict(self, until: int) -> None:
        """Evict every segment that begins before this key."""
        if until <= self.oldest:
            return
        keys = self._segment_keys(self.oldest, until)
        first_slots = self._slots(keys)
        slots = self._slots(np.arange(self.oldest, keys[-1] + self._segment_lengths[first_slots[-1]]))
        self.bytes -= int(self._costs(self._patches[first_slots]).sum())
        self._patches[slots], self._segment_lengths[first_slots] = None, 0
        self._tree.set(slots, 0.0)
        self.oldest += len(slots)

    def _costs(self, patches: np.ndarray) -> np.ndarray:
        """Return the bytes that the segments with these patches take, beyond their `index_bytes`."""
        return sizes(patches) + self._segment_bytes

    def _segment_keys(self, start: int, end: int) -> np.ndarray:
        """Return the keys from `start` to `end` at which a segment begins."""
        return start + np.flatnonzero(self._segment_lengths[self._slots(np.arange(start, end))])

    def _slots(self, keys: np.ndarray) -> np.ndarray:
        return keys % self._capacity
