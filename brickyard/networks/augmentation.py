"""Random shifts of the images that a network learns from, as in DrQ (Kostrikov et al. 2020)."""

from functools import partial

import torch
from torch import Tensor, nn

from brickyard.networks.pixels import PixelsCNN


def add_random_shift(network: nn.Module, pixels: int) -> None:
    """Make the network's CNNs shift each training batch by a random offset of up to `pixels` along each axis.

    All images of a batch get the same offset, and wrap around at the edges.
    """
    for cnn in network.modules():
        if isinstance(cnn, PixelsCNN):
            cnn.register_forward_pre_hook(partial(_shift, pixels))


def _shift(pixels: int, cnn: PixelsCNN, inputs: tuple[Tensor]) -> tuple[Tensor, Tensor] | None:
    """Shift a CNN's input, as a forward pre-hook, if the CNN is being trained.

    The background is shifted with the frames, so that their difference from it stays sparse.
    """
    if not (cnn.training and torch.is_grad_enabled()):
        return None
    # The shift is drawn on the device, so that each replay of a CUDA graph draws a new one.
    shift = torch.randint(-pixels, pixels + 1, (2,), device=inputs[0].device)
    return rolled(inputs[0], shift), rolled(cnn.background, shift)


def rolled(images: Tensor, shift: Tensor) -> Tensor:
    """Roll the images over their last two dimensions. Unlike `torch.roll`, this leaves `shift` [2] on the GPU."""
    if images.is_cpu:
        return images.roll(shift.tolist(), (-2, -1))
    for dimension, by in zip((-2, -1), shift, strict=True):
        side = images.shape[dimension]
        images = images.index_select(dimension, (torch.arange(side, device=images.device) - by) % side)
    return images
