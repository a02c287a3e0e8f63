"""Samples on their way into batches: shuffled and uploaded while still compressed, decoded on the device."""

import numpy as np
import torch
from torch import Tensor

from brickyard.algorithms.q_learning import Batch
from brickyard.core.blueprint import Blueprint
from brickyard.core.messages import PriorityUpdate, Sample


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array.copy())  # a copy has plain strides and is writable, as torch requires
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def importance_weights(probabilities: np.ndarray, exponent: float) -> np.ndarray:
    """Weights for [batches, B] probabilities, with mean 1 in each batch so that they leave the step size alone."""
    weights = probabilities**-exponent
    return (weights / weights.mean(1, keepdims=True)).astype(np.float32)


class Scatter:
    """Slices of a patch array, addressed to their places in each batch's buffer of words."""

    def __init__(
        self, patches: np.ndarray, starts: np.ndarray, counts: np.ndarray, shifts: np.ndarray, device: torch.device
    ) -> None:
        """`starts`, `counts` and `shifts` are [batches, slices]. A shift is added to its slice's positions."""
        self._bounds = [0, *counts.sum(1).cumsum().tolist()]
        counts = counts.ravel()
        chosen = np.repeat(starts.ravel() - (counts.cumsum() - counts), counts) + np.arange(self._bounds[-1])
        self._positions = upload(patches["position"][chosen] + np.repeat(shifts.ravel(), counts), device)
        self._words = upload(patches["word"][chosen], device)

    def apply(self, batch: int, words: Tensor) -> None:
        span = slice(self._bounds[batch], self._bounds[batch + 1])
        words.view(-1).scatter_(0, self._positions[span], self._words[span])


class Delivery:
    """The answer to one request to each shard, as a sequence of batches."""

    def __init__(
        self, samples: list[Sample], blueprint: Blueprint, device: torch.device, random: np.random.Generator
    ) -> None:
        settings, codec = blueprint.settings, blueprint.codec()
        self._spaces = blueprint.spaces
        self._size = size = settings.learner.batch_size
        self._keys = [(sample.shard, sample.keys) for sample in samples]
        self._reference = upload(codec.reference_words, device)
        steps = np.concatenate([sample.steps for sample in samples])
        patches = np.frombuffer(b"".join(sample.patches for sample in samples), codec.patch_dtype)
        lengths = [steps["key_end"], steps["end"] - steps["start"], steps["next_end"] - steps["next_start"]]
        counts = np.stack(lengths, axis=1).astype(np.int64)
        starts = counts.cumsum().reshape(counts.shape) - counts

        # A stratified draw comes sorted by age, so a batch must not be a run of it.
        self._order = order = random.permutation(len(steps)).reshape(-1, size)
        steps, starts, counts = steps[order], starts[order], counts[order]
        rows = np.broadcast_to(np.arange(size), order.shape)
        self._key_patches = Scatter(patches, starts[..., 0], counts[..., 0], rows * codec.frame_words, device)
        stack = self._spaces.stack
        shifts = np.hstack([rows * stack - steps["frame"], (size + rows) * stack - steps["next_frame"]])
        starts, counts = (np.hstack([table[..., 1], table[..., 2]]) for table in (starts, counts))
        self._frame_patches = Scatter(patches, starts, counts, shifts * codec.frame_words, device)

        probabilities = np.concatenate([sample.probabilities for sample in samples])[order]
        weights = importance_weights(probabilities, settings.replay.importance_exponent)
        columns = (steps["action"].astype(np.int64), steps["reward"], steps["discount"], weights)
        self._columns = [upload(column, device) for column in columns]

    def __len__(self) -> int:
        return len(self._order)

    def decode(self, batch: int) -> Batch:
        spaces = self._spaces
        keys = self._reference.repeat(self._size, 1)
        self._key_patches.apply(batch, keys)
        words = keys[None, :, None].repeat(2, 1, spaces.stack, 1)  # [observation or next, B, stack, words]
        self._frame_patches.apply(batch, words)
        frames = words.view(torch.uint8)[..., : spaces.frame_bytes].view(getattr(torch, spaces.dtype))
        observations = frames.reshape(2, self._size, *spaces.observation_shape)
        return Batch(observations[0], observations[1], *(column[batch] for column in self._columns))

    def address(self, priorities: np.ndarray) -> list[PriorityUpdate]:
        """Turn priorities [batches, B] into an update for each shard."""
        as_sampled = np.empty(priorities.size)
        as_sampled[self._order] = priorities
        parts = np.split(as_sampled, len(self._keys))
        return [PriorityUpdate(shard, keys, part) for (shard, keys), part in zip(self._keys, parts, strict=True)]
