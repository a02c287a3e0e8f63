"""Turning the replay server's replies into batches. Frames are uploaded compressed, and decoded on the device."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brickyard.algorithms.base import Batch, SequenceBatch, Trajectories
from brickyard.core import blocks
from brickyard.core.errors import BadInput
from brickyard.core.messages import LOGS, Dequeued, PriorityUpdate, Sample, SequenceSample
from brickyard.core.ragged import firsts, joined, sizes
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


def _unpacked(messages: Sequence[bytes], spec: RunSpec) -> list[blocks.Block]:
    return [blocks.unpack(message, spec.step_dtype, spec.segment_dtype) for message in messages]


def _added_columns(spec: RunSpec) -> tuple[str, ...]:
    return tuple(column.name for column in spec.columns if column.is_stored)


class Draw:
    """The samples that the replay's shards returned for one fetch, shuffled into the batches of several updates."""

    steps_per_sample = 1.0

    def __init__(self, samples: Sequence[Sample | SequenceSample], spec: RunSpec, random: np.random.Generator) -> None:
        self._replay = spec.settings.replay
        self.has_play = samples[0].shard != LOGS  # a sample from the logs comes last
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
        if not self._replay.priority_exponent or not self.has_play:
            return []
        if errors.size != self._order.size:
            raise BadInput("a Loss must have one error for each sample, or none with replay.priority_exponent = 0")
        as_sampled = np.empty(errors.size)
        as_sampled[self._order.ravel()] = blocks.priorities(errors, self._replay.priority_exponent)
        parts = np.split(as_sampled, np.cumsum([len(keys) for _, keys in self._keys[:-1]], dtype=int))
        return [PriorityUpdate(*own, part) for own, part in zip(self._keys, parts, strict=True) if own[0] != LOGS]


class SampledBatches(Draw):
    """A draw of transitions, which `decode` gives as one `Batch` for each update."""

    def __init__(self, samples: list[Sample], spec: RunSpec, device: torch.device, random: np.random.Generator) -> None:
        super().__init__(samples, spec, random)
        size = spec.settings.learner.batch_size
        steps = joined([sample.steps for sample in samples])
        batched, added, weights = steps.take(self._order), _added_columns(spec), self._weights
        columns = batched["action"], batched["reward"], batched["discount"], weights, *(batched[name] for name in added)
        if spec.draws_from_logs:
            logged = np.concatenate([np.full(len(each.keys), each.shard == LOGS, np.float32) for each in samples])
            columns, added = (*columns, logged[self._order]), (*added, "logged")
        self._columns, self._batch = [upload(column, device) for column in columns], _batch_with(Batch, added)

        if not spec.compressed:
            frames = upload(np.stack([batched["frame"], batched["next_frame"]], 1), device)
            self._observations: Callable[[int], Tensor] = frames.__getitem__
            self._overview = lambda: frames[:, 0].flatten(0, 1)
            return
        # Images are decoded a batch at a time, to stay in the cache.
        group = len(self) if len(steps) * spec.spaces.stack * spec.spaces.frame_bytes <= SMALL_SAMPLE_BYTES else 1
        lengths, patches = slice_lengths(steps), b"".join(sample.patches for sample in samples)
        decoder = Decoder(steps, patches, lengths.cumsum().reshape(lengths.shape) - lengths, spec, device)
        decode = lru_cache(1)(decoder.prepare(self._order.reshape(-1, group * size), (NOW, NEXT)))
        self._observations = lambda update: decode(update // group).narrow(1, update % group * size, size)
        self._overview = lambda: decode(0)[0]

    def decode(self, update: int) -> Batch:
        observations, next_observations = self._observations(update)
        return self._batch(observations, next_observations, *(column[update] for column in self._columns))

    def overview(self, most: int) -> Overview:
        return Overview(self._overview()[:most], self._columns[1].flatten(), self._columns[2].flatten())


class SampledSequences(Draw):
    """A draw of sequences, which `decode` gives as one padded `SequenceBatch` for each update."""

    def __init__(
        self, samples: list[SequenceSample], spec: RunSpec, device: torch.device, random: np.random.Generator
    ) -> None:
        super().__init__(samples, spec, random)
        block = blocks.concatenate(_unpacked([sample.block for sample in samples], spec)).take(self._order.ravel())
        segments, added = block.segments, _added_columns(spec)
        # A CUDA graph needs one shape. On a CPU it is faster to pad only to the longest sequence drawn.
        length = spec.longest_segment_steps if device.type == "cuda" else int(block.steps["next_frame"].max())
        steps, places = np.zeros((len(segments), length), spec.step_dtype), np.arange(length)
        steps[places < block.lengths[:, None]] = block.steps
        learns, states = (places >= segments["burn_in"][:, None]) & (places < block.lengths[:, None]), segments["state"]
        columns = [states, steps["action"], steps["reward"], steps["discount"], steps["next_frame"].astype(np.int64)]
        columns += [learns, self._weights.ravel(), *(steps[name] for name in added)]
        self._columns = [upload(each.reshape(*self._order.shape, *each.shape[1:]), device) for each in columns]
        self._batch = _batch_with(SequenceBatch, added)
        self._decode = lru_cache(1)(prepare_segments(block, length + 1, spec, device, self._order.shape[1]))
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
        parts = _unpacked([message for reply in replies for message in reply.blocks], spec)
        block = blocks.concatenate(parts)
        steps, starts = block.steps, firsts(block.lengths)
        opens = np.concatenate([np.diff(part.segments["row"], prepend=-1) != 0 for part in parts])  # a trajectory
        ended = np.zeros(len(steps), bool)
        ended[starts + block.lengths - 1] = block.segments["ended"]
        last = ended.copy()
        last[starts[opens] - 1] = True
        states, lengths = block.segments["state"][opens], np.diff(starts[opens], append=len(steps))
        arrays = steps["action"], steps["reward"], steps["discount"], ended, last
        columns = {name: upload(steps[name], device) for name in _added_columns(spec)}
        uploaded = [
            *(upload(array, device) for array in arrays),
            columns,
            upload(states, device),
            torch.tensor(lengths),
        ]
        self._data = Trajectories(*_readers(block, spec, device), *uploaded)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return 1

    def decode(self, update: int) -> Trajectories:
        return self._data

    def overview(self, most: int) -> Overview:
        rows = torch.randint(count, (most,)) if (count := len(self._data)) > 8 * most else torch.randperm(count)[:most]
        return Overview(self._data.observations(rows), self._data.rewards, self._data.discounts)

    def priority_updates(self, errors: np.ndarray) -> list[PriorityUpdate]:
        return []


def _readers(block: blocks.Block, spec: RunSpec, device: torch.device) -> list[Callable[[Tensor], Tensor]]:
    """Return a function that reads the observations of some of the block's steps, and one for the next ones."""
    steps = block.steps
    if not spec.compressed:
        return [partial(_select, upload(steps[name], device)) for name in ("frame", "next_frame")]
    within = np.stack([np.zeros(len(steps), np.int64), steps["start"], steps["next_start"]], axis=1)
    first_patches = firsts(sizes(block.patches) // spec.codec().patch_dtype.itemsize).repeat(block.lengths)
    decoder = Decoder(steps, b"".join(block.patches), within + first_patches[:, None], spec, device)
    if len(steps) * spec.spaces.stack * spec.spaces.frame_bytes <= SMALL_TRAJECTORIES_BYTES:
        return [partial(_select, side) for side in decoder.prepare(np.arange(len(steps))[None], (NOW, NEXT))(0)]
    return [partial(_decode_rows, decoder, side) for side in (NOW, NEXT)]


def _select(observations: Tensor, rows: Tensor) -> Tensor:
    """Return `observations[rows]`. For a plain list of row numbers there is a way that is several times as fast."""
    is_plain = isinstance(rows, Tensor) and rows.dim() == 1 and rows.dtype == torch.int64 and observations.is_cpu
    return torch.from_numpy(observations.numpy().take(rows.numpy(), 0)) if is_plain else observations[rows]


def _decode_rows(decoder: Decoder, side: int, rows: Tensor) -> Tensor:
    return decoder.prepare(rows.numpy(force=True)[None], (side,))(0)[0]


Batches = SampledBatches | SampledSequences | QueuedTrajectories


def unpack(replies: list[Any], spec: RunSpec, device: torch.device, random: np.random.Generator) -> Batches:
    """Upload the replies of one fetch to the device, and return the batches of the kind that they hold."""
    kinds: dict[type, Any] = {Sample: SampledBatches, SequenceSample: SampledSequences, Dequeued: QueuedTrajectories}
    return kinds[type(replies[0])](replies, spec, device, random)
