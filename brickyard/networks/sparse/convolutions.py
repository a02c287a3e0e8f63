"""Convolutions with ReLUs, computed as the output for a still background image plus each sample's difference from it.

In many games most of the screen does not change, and ReLU sets much of the rest to zero. An activation that equals the
still image's also does so for any nearby weights, so leaving it out changes neither the result nor the gradient.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from brickyard.networks.sparse import kernels
from brickyard.networks.sparse.kernels import Changes
from brickyard.networks.sparse.threads import shares, together

SAMPLES_PER_THREAD = 16  # fewer samples are not worth waking a thread for


def sparse_convolutions(
    layers: Sequence[nn.Conv2d], stacks: np.ndarray, still: np.ndarray, scale: float, centred: bool
) -> Tensor:
    """Apply the layers, each followed by a ReLU, to `(stacks - centred * still) * scale`.

    `stacks` is uint8 [B, frames, H, W] and `still` is uint8 [H, W]. The result is [B, height x width x features]. The
    first layer must be 8 x 8 with stride 4.
    """
    stills = _blank_outputs(layers, *still.shape) if centred else _outputs(layers, torch.from_numpy(still) * scale)
    strides = [layer.stride[0] for layer in layers]
    stacks, still = (np.require(pixels, requirements=["C", "W"]) for pixels in (stacks, still))
    return _Convolve.apply(stacks, still, scale, strides, *(layer.weight for layer in layers), *stills)


def _outputs(layers: Sequence[nn.Conv2d], frame: Tensor) -> list[Tensor]:
    """Return each layer's output [height, width, features] before ReLU, for a stack that repeats one frame."""
    first, (size, _), (stride, _) = layers[0], layers[0].kernel_size, layers[0].stride
    # Matrix products are used because, for one image, calling a convolution costs several times its arithmetic.
    patches = frame.unfold(0, size, stride).unfold(1, size, stride).flatten(2)
    outputs = [functional.linear(patches, first.weight.sum(1).flatten(1), first.bias)]
    for layer in layers[1:]:
        windows = _windows(*outputs[-1].shape[:2], layer.kernel_size[0], layer.stride[0])
        patches = outputs[-1].relu().flatten(0, 1).index_select(0, windows.flatten()).view(*windows.shape[:2], -1)
        outputs.append(functional.linear(patches, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias))
    return outputs


@cache
@torch.inference_mode(False)
def _windows(height: int, width: int, size: int, stride: int) -> Tensor:
    """Return the flat indices of the input pixels that each output sees, as [rows, columns, size, size]."""
    return torch.arange(height * width).view(height, width).unfold(0, size, stride).unfold(1, size, stride).contiguous()


def _blank_outputs(layers: Sequence[nn.Conv2d], height: int, width: int) -> list[Tensor]:
    """Return the same as `_outputs` for a frame of zeros, where a layer outputs one vector at every position."""
    outputs: list[Tensor] = []
    for layer in layers:
        assert layer.bias is not None
        outputs.append(layer.bias.addmv(layer.weight.sum((2, 3)), outputs[-1].relu()) if outputs else layer.bias)
    for index, layer in enumerate(layers):
        height, width = ((side - layer.kernel_size[0]) // layer.stride[0] + 1 for side in (height, width))
        outputs[index] = outputs[index].expand(height, width, -1)
    return outputs


def _by_block(weight: np.ndarray, stride: int) -> np.ndarray:
    """Return a view of weights [features, channels, size, size] in the order that the kernels use.

    The view is [taps, stride, stride, channels, taps, features]. The taps are reversed, because the last output that a
    block feeds sees it through the first taps.
    """
    features, channels, size, _ = weight.shape
    taps = size // stride
    blocked = weight.reshape(features, channels, taps, stride, taps, stride)
    return blocked[:, :, ::-1, :, ::-1].transpose(2, 3, 5, 1, 4, 0)


def _strips(weight: np.ndarray, stride: int) -> np.ndarray:
    """Copy the weights into the tables that the kernels read, [taps, parts, places, lanes]."""
    blocked = _by_block(weight, stride)
    taps, strip = len(blocked), len(blocked) * len(weight)
    lanes = next(lanes for lanes in kernels.LANES if strip % lanes == 0)
    tables = blocked.reshape(taps, -1, strip // lanes, lanes).swapaxes(1, 2)
    strips = torch.empty(tables.shape).numpy()  # allocated by torch, which aligns it to cache lines
    strips[:] = tables
    return strips


def _room(count: int, rows: int, columns: int, depth: int) -> Changes:
    """Allocate `Changes` for `count` samples, large enough for every entry to differ from the still image."""
    shape = count, rows * columns * depth
    starts = np.empty((count, rows * columns + 1), np.uint32)
    return Changes(starts, np.empty(shape, np.uint8), np.empty(shape, np.float32))


class _Convolve(torch.autograd.Function):
    """The autograd function that runs the sparse kernels forward and backward through all the layers."""

    @staticmethod
    def forward(
        context: Any, stacks: np.ndarray, still: np.ndarray, scale: float, strides: list[int], *tensors: Tensor
    ) -> Tensor:
        """`tensors` are each layer's weights, and then each layer's output for the still image, before ReLU."""
        arrays = [tensor.numpy(force=True) for tensor in tensors]
        weights, stills = arrays[: len(strides)], [np.ascontiguousarray(array) for array in arrays[len(strides) :]]
        # The kernels get each frame's change from the previous one. That change is part of all later frames too, so its
        # weight is the sum of their weights.
        first = (weights[0] * scale)[:, ::-1].cumsum(1)[:, ::-1]
        layers = list(zip(map(_strips, [first, *weights[1:]], strides), stills, [*strides[1:], 1], strict=True))
        outputs = np.empty((len(stacks), stills[-1].size // len(weights[-1]), len(weights[-1])), np.float32)
        outputs[:] = np.maximum(stills[-1], 0).reshape(outputs.shape[1:])

        def work(share: slice) -> tuple[slice, list[Changes]]:
            count, frames, height, width = stacks[share].shape
            changes = [_room(count, height // 4, width // 4, 16 * frames)]
            kernels.changed_pixels(stacks[share], still, changes[0])
            for strips, output, stride in layers:
                height, width, features = output.shape
                changes.append(_room(count, height // stride, width // stride, stride * stride * features))
                kernels.forward(changes[-2], strips, output, stride, changes[-1])
            kernels.add_changes(changes[-1], outputs[share])
            return share, changes

        context.done = together(work, shares(len(stacks), SAMPLES_PER_THREAD))
        context.layers, context.weights, context.strides, context.scale = layers, weights, strides, scale
        return torch.from_numpy(outputs.reshape(len(stacks), -1))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        layers, last = context.layers, context.layers[-1][1]
        dense = gradient.contiguous().numpy().reshape(len(gradient), -1, last.shape[2])

        def work(done: tuple[slice, list[Changes]]) -> list[np.ndarray]:
            share, changes = done
            d_found = np.empty_like(changes[-1].values)
            kernels.pick_changes(changes[-1], dense[share], d_found)
            d_strips, d_stills = ([torch.zeros(layer[part].shape).numpy() for layer in layers] for part in (0, 1))
            for index, given in reversed(list(enumerate(changes[:-1]))):
                d_given = np.empty_like(given.values if index else given.values[:, :0])  # pixels need no gradient
                sums = d_strips[index], d_stills[index]
                kernels.backward(given, *layers[index], changes[index + 1], d_found, d_given, *sums)
                d_found = d_given
            return d_strips + d_stills

        sums = [sum(rest, first) for first, *rest in zip(*together(work, context.done), strict=True)]
        for index, (weight, stride) in enumerate(zip(context.weights, context.strides, strict=True)):
            d_strips, sums[index] = sums[index], np.empty_like(weight)
            blocked = _by_block(sums[index], stride)
            blocked[:] = d_strips.swapaxes(1, 2).reshape(blocked.shape)
        sums[0] = sums[0].cumsum(1) * np.float32(context.scale)
        sums[-1] += dense.sum(0).reshape(last.shape) * (last > 0)
        return None, None, None, None, *map(torch.from_numpy, sums)
