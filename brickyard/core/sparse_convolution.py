"""The first convolution (8x8, stride 4) computed only where the picture differs from a still one.

A convolution is linear: its output is that of the still picture plus that of the difference. Cut into 4x4 blocks, the
difference feeds each block to the four outputs whose windows cover it, and in many games nine blocks in ten are zero.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

BLOCK = 4
DENSE_ABOVE = 0.3  # the share of changed blocks at which an ordinary convolution is as fast


def sparse_convolution(
    layer: nn.Conv2d, observations: Tensor, reference: Tensor, scale: float, centred: bool
) -> Tensor | None:
    """`relu(layer((observations - centred * reference) * scale))`, or None if too much has changed for this to pay.

    `observations` are bytes [B, C, H, W] on the CPU, `reference` is floats [1, C, H, W], and 4 divides H and W.
    """
    count, channels, height, width = observations.shape
    rows, columns = height // BLOCK, width // BLOCK
    blocks, still = (_blocks(pixels) for pixels in (observations, reference.to(torch.uint8)))
    differences = np.bitwise_or.reduce(blocks ^ still, axis=1)
    sample, row, column = np.nonzero(np.bitwise_or.reduce(differences, axis=2))
    if len(sample) > DENSE_ABOVE * count * rows * columns:
        return None
    changed = np.ascontiguousarray(blocks[sample, :, row, :, column]).view(np.uint8).astype(np.float32)
    changed -= np.ascontiguousarray(still[0, :, row, :, column]).view(np.uint8)
    inputs = torch.from_numpy(changed.reshape(-1, channels * BLOCK * BLOCK) * np.float32(scale))

    features = layer.out_channels
    quarters = layer.weight.reshape(features, channels, 2, BLOCK, 2, BLOCK).permute(1, 3, 5, 2, 4, 0)
    shares = (inputs @ quarters.reshape(-1, 4 * features)).view(-1, features)
    places, inside = _outputs_of_blocks(rows, columns)
    outputs_each = (rows - 1) * (columns - 1)
    targets = torch.from_numpy((places[row, column] + outputs_each * sample[:, None]).ravel())
    assert layer.bias is not None
    if centred:
        background = layer.bias.expand(outputs_each, features)
    else:
        background = layer(reference * scale).permute(0, 2, 3, 1).reshape(outputs_each, features)
    outputs = _Spread.apply(background, shares * torch.from_numpy(inside[row, column].reshape(-1, 1)), targets, count)
    return outputs.view(count, rows - 1, columns - 1, features).permute(0, 3, 1, 2)


class _Spread(torch.autograd.Function):
    """`relu` of `count` backgrounds [P, F] with `shares` added to the rows `targets`. Autograd would copy it thrice."""

    @staticmethod
    def forward(context: Any, background: Tensor, shares: Tensor, targets: Tensor, count: int) -> Tensor:
        outputs = background.contiguous().repeat(count, 1).index_add_(0, targets, shares).relu_()
        context.save_for_backward(outputs, targets)
        context.count = count
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        outputs, targets = context.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradients[0], outputs, 0)
        background = gradient.reshape(context.count, -1).sum(0).view(-1, outputs.shape[1])
        return background, gradient.index_select(0, targets), None, None


def _blocks(pixels: Tensor) -> np.ndarray:
    """[B, C, H, W] bytes as [B, C, H / 4, 4, W / 4] words, each one line of a block."""
    count, channels, height, width = pixels.shape
    return pixels.contiguous().numpy().view(np.uint32).reshape(count, channels, height // BLOCK, BLOCK, width // BLOCK)


@cache
def _outputs_of_blocks(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """For each block [rows, columns, 4]: its outputs' flat positions, and 0 for those past the picture's edge."""
    y = np.arange(rows)[:, None, None] - np.array([0, 0, 1, 1])
    x = np.arange(columns)[None, :, None] - np.array([0, 1, 0, 1])
    inside = (y >= 0) & (y < rows - 1) & (x >= 0) & (x < columns - 1)
    return (y * (columns - 1) + x) * inside, inside.astype(np.float32)
