"""Turning the replay server's replies into batches. Frames are uploaded compressed, and decoded on the device."""

import itertools
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brickyard.algorithms.base import Batch, SequenceBatch, Trajectories
from brickyard.core.errors import BadInput
from brickyard.core.messages import Dequeued, PriorityUpdate, Sample, SequenceSample
from brickyard.core.segments import priorities, unpack_segments
from brickyard.core.spec import RunSpec
from brickyard.learner.decoder import NEXT, NOW, Decoder, prepare_segments, slice_lengths, upload

SMALL_SAMPLE_BYTES = 2**20  # observations up to this size in all are decoded at once, which saves calls
SMALL_TRAJECTORIES_BYTES = 2**25


class Overview(NamedTuple):
    """The data from one fetch that updates the normalisers: some observations, and all rewards and discounts."""

    observations: Tensor
    rewards: Tensor
    discounts: Tensor


def importance_weights(probabilities: np.ndarray, exponent: float, norm: str = "mean") -> np.ndarray:
    """Return the importance weights for sampling probabilities [batches, B].

    Each batch is divided by its `norm`, "mean" or "max". With a mean of 1 the weights do not change the step size.
    """
    weights = probabilities**-exponent
    return (weights / getattr(weights, norm)(1, keepdims=True)).astype(np.float32)


@cache
def _batch_with(kind: Any, columns: tuple[str, ...]) -> Callable[..., Any]:
    """Return a named tuple like `kind`, with a further field for each of the policy's columns."""
    return namedtuple("Batch", kind._fields + columns) if columns else kind


def _added_columns(spec: RunSpec) -> tuple[str, ...]:
    return tuple(column.name for column in spec.columns if column.is_stored)


class Draw:
    """The samples that the replay's shards returned for one fetch, shuffled into the batches of several updates."""

    steps_per_sample = 1.0

    def __init__(self, samples: Sequence[Sample | SequenceSample], spec: RunSpec, random: np.random.Generator) -> None:
        self._replay = spec.settings.replay
        self._keys = [(sample.shard, sample.keys) for sample in samples]
        probabilities = np.concatenate([sample.probabilities for sample in samples])
        # A stratified draw comes sorted by age, so it is shuffled before it is split into batches.
        self._order = random.permutation(len(probabilities)).reshape(-1, spec.settings.learner.batch_size)
        self._weights = importance_weights(
            probabilities[self._order], self._replay.importance_exponent, self._replay.importance_norm
        )

    def __len__(self) -> int:
        return len(self._order)

    def priority_updates(self, errors: np.ndarray) -> list[PriorityUpdate]:
        """Return each shard's new priorities, given the errors of all the batches, concatenated in order."""
        if not errors.size and not self._replay.priority_exponent:
            return []
        if errors.size != self._order.size:
            raise BadInput("a Loss must have one error for each sample, or none with replay.priority_exponent = 0")
        as_sampled = np.empty(errors.size)
        as_sampled[self._order.ravel()] = priorities(errors, self._replay.priority_exponent)
        parts = np.split(as_sampled, len(self._keys))
        return [PriorityUpdate(shard, keys, part) for (shard, keys), part in zip(self._keys, parts, strict=True)]


class SampledBatches(Draw):
    """A draw of transitions, which `decode` gives as one `Batch` for each update."""

    def __init__(self, samples: list[Sample], spec: RunSpec, device: torch.device, random: np.random.Generator) -> None:
        super().__init__(samples, spec, random)
        self._size = size = spec.settings.learner.batch_size
        steps = np.concatenate([sample.steps for sample in samples])
        batched, added, weights = steps[self._order], _added_columns(spec), self._weights
        columns = batched["action"], batched["reward"], batched["discount"], weights, *(batched[name] for name in added)
        self._columns, self._batch = [upload(column, device) for column in columns], _batch_with(Batch, added)

        # Images are decoded a batch at a time, to stay in the cache.
        small = len(steps) * spec.spaces.stack * spec.spaces.frame_bytes <= SMALL_SAMPLE_BYTES
        self._group = len(steps) if small else size
        lengths, patches = slice_lengths(steps), b"".join(sample.patches for sample in samples)
        decoder = Decoder(steps, patches, lengths.cumsum().reshape(lengths.shape) - lengths, spec, device)
        self._decode = lru_cache(1)(decoder.prepare(self._order.reshape(-1, self._group), (NOW, NEXT)))

    def decode(self, update: int) -> Batch:
        group, first = divmod(update * self._size, self._group)
        observations, next_observations = self._decode(group)[:, first : first + self._size]
        return self._batch(observations, next_observations, *(column[update] for column in self._columns))

    def overview(self, most: int) -> Overview:
        return Overview(self._decode(0)[0, :most], self._columns[1].flatten(), self._columns[2].flatten())


class SampledSequences(Draw):
    """A draw of sequences, which `decode` gives as one padded `SequenceBatch` for each update."""

    def __init__(
        self, samples: list[SequenceSample], spec: RunSpec, device: torch.device, random: np.random.Generator
    ) -> None:
        super().__init__(samples, spec, random)
        drawn = [segment for sample in samples for segment in unpack_segments(sample.segments, spec.step_dtype)]
        segments = [drawn[index] for index in self._order.ravel()]
        # A CUDA graph needs one shape. On a CPU it is faster to pad only to the longest sequence drawn.
        length = max(int(segment.steps["next_frame"][-1]) for segment in segments)
        length = spec.longest_segment_steps if device.type == "cuda" else length
        steps, learns = np.zeros((len(segments), length), spec.step_dtype), np.zeros((len(segments), length), bool)
        for row, segment in enumerate(segments):
            steps[row, : len(segment.steps)] = segment.steps
            learns[row, segment.burn_in : len(segment.steps)] = True
        states, added = (
            np.stack([np.frombuffer(segment.state, np.float32) for segment in segments]),
            _added_columns(spec),
        )
        columns = [states, steps["action"], steps["reward"], steps["discount"], steps["next_frame"].astype(np.int64)]
        columns += [learns, self._weights.ravel(), *(steps[name] for name in added)]
        self._columns = [upload(each.reshape(*self._order.shape, *each.shape[1:]), device) for each in columns]
        self._batch = _batch_with(SequenceBatch, added)
        self._decode = lru_cache(1)(prepare_segments(segments, length + 1, spec, device, self._order.shape[1]))
        self._returns = [upload(steps[name][learns], device) for name in ("reward", "discount")]
        self._first_rows = np.nonzero(learns[: self._order.shape[1]])
        self.steps_per_sample = learns.sum() / len(segments)

    def decode(self, update: int) -> SequenceBatch:
        return self._batch(self._decode(update), *(column[update] for column in self._columns))

    def overview(self, most: int) -> Overview:
        stride = -(-len(self._first_rows[0]) // most)
        places = tuple(torch.tensor(rows[::stride]) for rows in self._first_rows)
        return Overview(self._decode(0)[places], *self._returns)


class QueuedTrajectories:
    """The `Trajectories` for one update, from the on-policy queue.

    Unless the observations are small, they stay compressed until the algorithm asks for some rows.
    """

    steps_per_sample = 1.0

    def __init__(
        self, replies: list[Dequeued], spec: RunSpec, device: torch.device, random: np.random.Generator
    ) -> None:
        segments = [segment for reply in replies for segment in unpack_segments(reply.segments, spec.step_dtype)]
        steps, lengths = np.concatenate([s.steps for s in segments]), np.array([len(s.steps) for s in segments])
        sizes = np.array([len(segment.patches) for segment in segments]) // spec.codec().patch_dtype.itemsize
        within = np.stack([np.zeros(len(steps), np.int64), steps["start"], steps["next_start"]], axis=1)
        starts = within + np.repeat(sizes.cumsum() - sizes, lengths)[:, None]
        decoder = Decoder(steps, b"".join(segment.patches for segment in segments), starts, spec, device)
        if len(steps) * spec.spaces.stack * spec.spaces.frame_bytes <= SMALL_TRAJECTORIES_BYTES:
            readers = [side.__getitem__ for side in decoder.prepare(np.arange(len(steps))[None], (NOW, NEXT))(0)]
        else:
            readers = [partial(_decode_rows, decoder, side) for side in (NOW, NEXT)]

        trajectories = [list(group) for _, group in itertools.groupby(segments, lambda segment: segment.ticket)]
        ended = np.zeros(len(steps), bool)
        ended[lengths.cumsum() - 1] = [segment.ended for segment in segments]
        last = ended.copy()
        last[np.cumsum([sum(len(segment.steps) for segment in each) for each in trajectories]) - 1] = True
        states = np.stack([np.frombuffer(each[0].state, np.float32) for each in trajectories])
        arrays = steps["action"], steps["reward"], steps["discount"], ended, last
        actions, rewards, discounts, ended_, last_ = (upload(array, device) for array in arrays)
        columns = {name: upload(steps[name], device) for name in _added_columns(spec)}
        self._data = Trajectories(
            readers[0], readers[1], actions, rewards, discounts, ended_, last_, columns, upload(states, device)
        )

    def __len__(self) -> int:
        return 1

    def decode(self, update: int) -> Trajectories:
        return self._data

    def overview(self, most: int) -> Overview:
        rows = torch.randperm(len(self._data))[:most]
        return Overview(self._data.observations(rows), self._data.rewards, self._data.discounts)

    def priority_updates(self, errors: np.ndarray) -> list[PriorityUpdate]:
        return []


def _decode_rows(decoder: Decoder, side: int, rows: Tensor) -> Tensor:
    return decoder.prepare(rows.numpy(force=True)[None], (side,))(0)[0]


Batches = SampledBatches | SampledSequences | QueuedTrajectories


def unpack(replies: list[Any], spec: RunSpec, device: torch.device, random: np.random.Generator) -> Batches:
    """Upload the replies of one fetch to the device, and return the batches of the kind that they hold."""
    kinds: dict[type, Any] = {Sample: SampledBatches, SequenceSample: SampledSequences, Dequeued: QueuedTrajectories}
    return kinds[type(replies[0])](replies, spec, device, random)
