"""Numba kernels that turn stacks of four uint8 frames into a convolution's input in one pass.

Torch needs five passes for this, which take a third of a small CNN's time.
"""

import numpy as np
import torch
from torch import Tensor

from brickyard.core.jit import compiled


def fp32_pixels(stacks: Tensor, reference: Tensor, scale: float) -> Tensor:
    """Return `(stacks - reference) * scale` as float32, with channels last in memory.

    `stacks` is uint8 [B, 4, H, W], and `reference` is one frame [H, W].
    """
    count, _, height, width = stacks.shape
    out = torch.empty(count, height, width, 4, dtype=torch.float32)
    frames, pixels = stacks.contiguous().numpy().reshape(count, 4, -1), out.numpy().reshape(count, -1)
    _to_fp32(frames, reference.contiguous().numpy().ravel(), np.float32(scale), pixels)
    return out.permute(0, 3, 1, 2)


def bf16_pixels(stacks: Tensor, reference: Tensor, scale: float) -> Tensor:
    """Return the same as `fp32_pixels`, but as bfloat16."""
    count, _, height, width = stacks.shape
    out = torch.empty(count, height, width, 4, dtype=torch.bfloat16)
    frames, pixels = stacks.contiguous().numpy().reshape(count, 4, -1), out.view(torch.int64).numpy().reshape(count, -1)
    _to_bf16(frames, reference.contiguous().numpy().ravel(), np.float32(scale), pixels)
    return out.permute(0, 3, 1, 2)


@compiled
def _to_fp32(stacks: np.ndarray, reference: np.ndarray, scale: float, out: np.ndarray) -> None:
    for sample in range(len(stacks)):
        frames, pixels = stacks[sample], out[sample]
        for at in range(len(reference)):
            for frame in range(4):
                pixels[4 * at + frame] = (np.float32(frames[frame, at]) - reference[at]) * scale


@compiled
def _to_bf16(stacks: np.ndarray, reference: np.ndarray, scale: float, out: np.ndarray) -> None:
    size = len(reference)
    floats = np.empty((4, size), np.float32)
    bits, halves = floats.view(np.uint32), np.empty((4, size), np.uint16)
    for sample in range(len(stacks)):
        for frame in range(4):
            for at in range(size):
                floats[frame, at] = (np.float32(stacks[sample, frame, at]) - reference[at]) * scale
            for at in range(size):  # round to the nearest bfloat16, with ties to even
                halves[frame, at] = (bits[frame, at] + 0x7FFF + (bits[frame, at] >> 16 & 1)) >> 16
        for at in range(size):
            low = np.int64(halves[0, at]) | np.int64(halves[1, at]) << 16
            out[sample, at] = low | np.int64(halves[2, at]) << 32 | np.int64(halves[3, at]) << 48
