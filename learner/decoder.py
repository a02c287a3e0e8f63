"""Decoding compressed frames into observations on the learner's device.

Decoding takes two scatters: one patches the reference frame into key frames, and one patches those into the frames. See
`core/codec.py` for the format.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brickyard.core.blocks import Block
from brickyard.core.ragged import firsts, sizes
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.tracing.trace import HAS_NUMBA

NOW, NEXT = 1, 2  # which of a step's three slices of patches to decode; slice 0 is its key frame


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device. Signed integers become int64, which torch needs for indices."""
    dtype = np.int64 if array.dtype.kind == "i" else array.dtype
    if device.type == "cpu":
        return torch.from_numpy(array.astype(dtype, order="C"))  # a copy has plain strides and is writable
    staged = torch.empty(
        array.shape, dtype=torch.from_numpy(np.empty(0, dtype)).dtype, pin_memory=device.type == "cuda"
    )
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def slice_lengths(steps: np.ndarray) -> np.ndarray:
    """Return how many patches encode each step's key frame, observation and next observation, as [N, 3]."""
    lengths = [steps["key_end"], steps["end"] - steps["start"], steps["next_end"] - steps["next_start"]]
    return np.stack(lengths, axis=1).astype(np.int64)


Scatter = Callable[[int, Tensor], Any]  # writes a group's patches into its buffer of words


class Patches:
    """Holds compressed frames, and builds functions that write chosen slices of them into a buffer.

    A GPU receives the raw bytes and extracts the slices itself, because for a game with a lot of motion that is most of
    the work.
    """

    def __init__(self, patches: bytes, dtype: np.dtype, device: torch.device) -> None:
        # Each row is one patch in 16-bit parts: one or two for its position, then four for its word.
        self._parts, self._device = np.frombuffer(patches, np.uint16).reshape(-1, dtype.itemsize // 2), device
        self._compiled = device.type == "cpu" and HAS_NUMBA
        if patches and not self._compiled:
            self._rows = upload(self._parts.view(np.uint8), device).view(torch.int16)

    def scatter(self, starts: np.ndarray, counts: np.ndarray, shifts: np.ndarray) -> Scatter:
        """Return a function that writes one group's slices of patches into a buffer of words.

        All three arguments are [groups, slices]. A slice is `count` patches from `start`, and its shift is added to
        their positions.
        """
        if not counts.any():
            return lambda group, words: None
        if self._compiled:
            from brickyard.learner.scatter_kernel import scatter

            slices = np.ascontiguousarray(np.stack([starts, counts, shifts], 2), np.int64)
            return lambda group, words: scatter(
                self._parts, slices[group], words.numpy().view(np.uint16).reshape(-1, 4)
            )
        totals = counts.sum(1).tolist()
        positions, values = (each.split(totals) for each in self._take(starts.ravel(), counts.ravel(), shifts.ravel()))
        return lambda group, words: words.view(-1).scatter_(0, positions[group], values[group])

    def _take(self, starts: np.ndarray, counts: np.ndarray, shifts: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the shifted positions and the words of these slices' patches, concatenated."""
        jumps, total, device = starts - (counts.cumsum() - counts), int(counts.sum()), self._device
        each = upload(np.stack([jumps, shifts], 1), device).repeat_interleave(
            upload(counts, device), 0, output_size=total
        )
        rows = self._rows[each[:, 0] + torch.arange(total, device=device)]
        parts = (rows[:, :-4].long() & 0xFFFF).unbind(1)
        words = rows[:, -4:].clone(memory_format=torch.contiguous_format).view(torch.int64)[:, 0]
        return sum((part << 16 * place for place, part in enumerate(parts)), each[:, 1]), words


class Decoder:
    """Decodes the observations and next observations of N steps from their patches."""

    def __init__(
        self, steps: np.ndarray, patches: bytes, starts: np.ndarray, spec: RunSpec, device: torch.device
    ) -> None:
        """`starts` [N, 3] says where in `patches` each step's three slices begin."""
        codec = spec.codec()
        self._spaces, self._frame_words = spec.spaces, codec.frame_words
        self._reference = upload(codec.reference_words, device)
        self._patches = Patches(patches, codec.patch_dtype, device)
        self._starts, self._counts = starts, slice_lengths(steps)
        self._first_frames = {NOW: steps["frame"], NEXT: steps["next_frame"]}

    def prepare(self, rows: np.ndarray, sides: Sequence[int]) -> Callable[[int], Tensor]:
        """Upload the patches of the steps in `rows` [groups, size], and return a function that decodes one group.

        `sides` holds `NOW`, `NEXT` or both. The function takes a group's index and returns [sides, size, ...].
        """
        spaces, size = self._spaces, rows.shape[1]
        starts, counts, places = self._starts[rows], self._counts[rows], np.broadcast_to(np.arange(size), rows.shape)
        patch_keys = self._patches.scatter(starts[..., 0], counts[..., 0], places * self._frame_words)
        shifts = [(i * size + places) * spaces.stack - self._first_frames[side][rows] for i, side in enumerate(sides)]
        starts, counts = (np.hstack([table[..., side] for side in sides]) for table in (starts, counts))
        patch_frames = self._patches.scatter(starts, counts, np.hstack(shifts) * self._frame_words)

        def decode(group: int) -> Tensor:
            keys = self._reference.repeat(size, 1)
            patch_keys(group, keys)
            words = keys[None, :, None].repeat(len(sides), 1, spaces.stack, 1)
            patch_frames(group, words)
            return _as_observations(words, spaces)

        return decode


def prepare_segments(
    block: Block, observations: int, spec: RunSpec, device: torch.device, size: int
) -> Callable[[int], Tensor]:
    """Upload the segments' patches in groups of `size`, and return a function that decodes one group.

    The function takes a group's index and returns [size, observations, ...]. Frames past the end of a segment are
    filled with its key frame.
    """
    codec, spaces = spec.codec(), spec.spaces
    frames, reference = observations + spaces.stack - 1, upload(codec.reference_words, device)
    patches = Patches(b"".join(block.patches), codec.patch_dtype, device)
    totals = sizes(block.patches).reshape(-1, size) // codec.patch_dtype.itemsize
    in_keys = block.steps["key_end"][firsts(block.lengths)].astype(np.int64).reshape(-1, size)
    starts = totals.cumsum().reshape(-1, size) - totals
    shifts = np.broadcast_to(np.arange(size) * codec.frame_words, totals.shape)
    patch_keys = patches.scatter(starts, in_keys, shifts)
    patch_frames = patches.scatter(starts + in_keys, totals - in_keys, shifts * frames)

    def decode(group: int) -> Tensor:
        keys = reference.repeat(size, 1)
        patch_keys(group, keys)
        words = keys[:, None].repeat(1, frames, 1)
        patch_frames(group, words)
        return _as_observations(words.unfold(1, spaces.stack, 1).transpose(2, 3).contiguous(), spaces)

    return decode


def _as_observations(words: Tensor, spaces: Spaces) -> Tensor:
    """Reinterpret decoded words [A, B, stack, words] as observations [A, B, ...]."""
    frames = words.view(torch.uint8)[..., : spaces.frame_bytes].view(getattr(torch, spaces.dtype))
    return frames.reshape(*words.shape[:2], *spaces.observation_shape)
