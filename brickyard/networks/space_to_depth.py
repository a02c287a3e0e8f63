"""The Nature CNN's convolutions in the form that suits a GPU.

Tensor cores want many channels, and a stack has only 4. But an 8x8 kernel with a stride of 4 is also a 2x2 kernel over
blocks of 4x4 pixels, each read as 16 channels for each frame. The weights and the results stay the same.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCK = 4


def in_blocks(frames: Tensor) -> Tensor:
    """Do `pixel_unshuffle` to bytes [B, C, H, W], with channels last in memory. It moves four bytes at a time."""
    words = frames.contiguous().view(torch.int32).unflatten(2, (-1, BLOCK))
    return words.permute(0, 2, 4, 1, 3).flatten(3).contiguous().view(torch.uint8).permute(0, 3, 1, 2)


def convolutions_on_blocks(layers: list[nn.Conv2d], frames: Tensor, reference: Tensor | None, scale: float) -> Tensor:
    """Apply the layers, each with a ReLU, to `(frames - reference) * scale`. The result has channels last in memory."""
    kind = frames.device.type
    dtype = torch.get_autocast_dtype(kind) if kind == "cuda" and torch.is_autocast_enabled(kind) else torch.float32
    # The difference of two bytes is exact in bf16, and scaling the weights is far less work than scaling the pixels.
    values = in_blocks(frames)
    values = values.to(dtype) if reference is None else values - in_blocks(reference.byte()).to(dtype)
    for index, layer in enumerate(layers):
        weight = layer.weight if index else functional.pixel_unshuffle(layer.weight * scale, BLOCK)
        weight, bias = weight.to(dtype, memory_format=torch.channels_last), layer.get_parameter("bias").to(dtype)
        values = ConvolutionWithReLU.apply(values, weight, bias, layer.stride if index else (1, 1))
    return values


class ConvolutionWithReLU(torch.autograd.Function):
    """A convolution, its bias and a ReLU. cuDNN does those in one pass over memory, for which torch has no gradient."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
        if values.is_cuda and torch.backends.cudnn.enabled:
            result = torch.cudnn_convolution_relu(values, weight, bias, stride, (0, 0), (1, 1), 1)
        else:
            result = functional.conv2d(values, weight, bias, stride).relu_()
        context.stride = stride
        context.save_for_backward(values, weight, result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, result = context.saved_tensors
        passed = torch.ops.aten.threshold_backward(gradient, result, 0)
        geometry = [len(weight)], context.stride, (0, 0), (1, 1), False, (0, 0), 1
        return *torch.ops.aten.convolution_backward(
            passed, values, weight, *geometry, context.needs_input_grad[:3]
        ), None
