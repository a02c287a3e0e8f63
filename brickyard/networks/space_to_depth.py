"""The first convolution of the Nature CNN, in the form that suits a GPU.

Tensor cores want many channels, and a stack has only 4. But an 8x8 kernel with a stride of 4 is also a 2x2 kernel over
blocks of 4x4 pixels, each read as 16 channels for each frame. The weights and the results stay the same.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCK = 4


def in_blocks(frames: Tensor) -> Tensor:
    """Do `pixel_unshuffle` to bytes [B, C, H, W], with channels last in memory. It moves four bytes at a time."""
    words = frames.contiguous().view(torch.int32).unflatten(2, (-1, BLOCK))
    return words.permute(0, 2, 4, 1, 3).flatten(3).contiguous().view(torch.uint8).permute(0, 3, 1, 2)


def convolve_blocks(layer: nn.Conv2d, frames: Tensor, reference: Tensor | None, scale: float) -> Tensor:
    """Return `layer((frames - reference) * scale)`, with channels last in memory."""
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else torch.float32
    # The difference of two bytes is exact in bf16, and scaling the weights is far less work than scaling the pixels.
    blocks = in_blocks(frames)
    values = blocks.to(dtype) if reference is None else blocks - in_blocks(reference.byte()).to(dtype)
    return functional.conv2d(values, functional.pixel_unshuffle(layer.weight * scale, BLOCK), layer.bias)
