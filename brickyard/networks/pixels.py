"""The input layer of the CNNs."""

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.core.errors import BadInput
from brickyard.core.spaces import Spaces
from brickyard.networks.normalisers import LIMIT


class Pixels(nn.Module):
    """Converts uint8 images to scaled floats [B, channels, height, width], with channels last in memory."""

    reference: Tensor

    def __init__(self, spaces: Spaces, divisor: float, normalise: bool = False) -> None:
        """Pixels are divided by `divisor` or, with `normalise`, by their channel's brightest value if that is lower."""
        super().__init__()
        if spaces.image is None:
            raise BadInput(f"a CNN needs images, not {spaces}")
        planes, self.height, self.width, self.colours = spaces.image
        self.channels = planes * self.colours
        self.scale = 1 / divisor
        self.register_buffer("reference", torch.zeros(1, self.channels, self.height, self.width))
        self.brightest = nn.Buffer(torch.ones(1, self.channels, 1, 1)) if normalise else None

    def observe(self, observations: Tensor) -> None:
        """Update each channel's brightest value from these observations, if normalising."""
        if self.brightest is not None:
            self.brightest.clamp_(min=self._planes(observations).amax((0, 2, 3), keepdim=True))

    def centre_on(self, frame: np.ndarray) -> None:
        """From now on subtract this frame from every frame."""
        self.reference.copy_(self._planes(torch.tensor(frame)[None]))

    def forward(self, observations: Tensor, reference: Tensor | None = None) -> Tensor:
        planes = self._planes(observations).float().sub_(self.reference if reference is None else reference)
        if self.brightest is None:
            return planes.mul_(self.scale)
        return planes.div_(self.brightest.clamp(max=1 / self.scale)).clamp_(-LIMIT, LIMIT)

    def _planes(self, observations: Tensor) -> Tensor:
        frames = observations.reshape(observations.shape[0], -1, self.height, self.width, self.colours)
        # Stacking interleaves bytes about twice as fast as a change of memory format does.
        return torch.stack(frames.unbind(1), dim=3).flatten(3).permute(0, 3, 1, 2)


class PixelsCNN(nn.Module):
    """The base of the CNNs on `Pixels`. Their `forward` takes observations, and perhaps a shifted background."""

    features: int

    def __init__(self, pixels: Pixels) -> None:
        super().__init__()
        self.pixels = pixels

    @property
    def background(self) -> Tensor:
        """The static image that most of each frame equals, [1, channels or 1, height, width]."""
        return self.pixels.reference
