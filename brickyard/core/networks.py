"""The Q-network: a torso, in reduced precision if asked, under a head that is always fp32."""

import math
from itertools import pairwise

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Spaces
from brickyard.core.sparse_convolution import sparse_convolution


class Pixels(nn.Module):
    """Observations of bytes to floats [B, channels, height, width], channels last in memory."""

    reference: Tensor

    def __init__(self, spaces: Spaces, divisor: float) -> None:
        super().__init__()
        self.height, self.width, *colours = spaces.frame_shape
        self.colours = math.prod(colours)
        self.channels = spaces.stack * self.colours
        self.scale = 1 / divisor
        self.register_buffer("reference", torch.zeros(1, self.channels, self.height, self.width))

    def centre_on(self, frame: np.ndarray) -> None:
        """From now on subtract this frame from every frame."""
        self.reference.copy_(self._planes(torch.tensor(frame)[None]))

    def forward(self, observations: Tensor) -> Tensor:
        return self._planes(observations).float().sub_(self.reference).mul_(self.scale)

    def _planes(self, observations: Tensor) -> Tensor:
        frames = observations.reshape(len(observations), -1, self.height, self.width, self.colours)
        # Stacking interleaves bytes about twice as fast as a change of memory format does.
        return torch.stack(frames.unbind(1), dim=3).flatten(3).permute(0, 3, 1, 2)


class Convolutions(nn.Module):
    """The three convolutions of Mnih et al. (2015), at any width, flattened to [B, features]."""

    def __init__(self, pixels: Pixels, widths: tuple[int, int, int], sparse: bool) -> None:
        super().__init__()
        self.pixels = pixels
        self.sparse = sparse
        self.first = nn.Conv2d(pixels.channels, widths[0], 8, stride=4)
        self.rest = nn.Sequential(
            nn.Conv2d(widths[0], widths[1], 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(widths[1], widths[2], 3),
            nn.ReLU(inplace=True),
        )
        height, width = (((side - 8) // 4 + 1 - 4) // 2 + 1 - 2 for side in (pixels.height, pixels.width))
        self.features = widths[2] * height * width

    def forward(self, observations: Tensor) -> Tensor:
        outputs = None
        if self.sparse and observations.is_cpu and not torch.is_autocast_enabled("cpu"):
            outputs = sparse_convolution(self.first, observations, self.pixels.reference, self.pixels.scale)
        if outputs is None:
            outputs = self.first(self.pixels(observations)).relu_()
        # Flattening in memory order saves a copy.
        return self.rest(outputs).permute(0, 2, 3, 1).flatten(1)


class Vectors(nn.Module):
    """Observations of any shape to floats [B, features]; bytes are scaled to [0, 1]."""

    def forward(self, observations: Tensor) -> Tensor:
        flat = observations.reshape(len(observations), -1)
        return flat / 255 if flat.dtype == torch.uint8 else flat


def _torso(settings: NetworkSettings, spaces: Spaces, reference: np.ndarray | None) -> tuple[nn.Module, int]:
    if settings.torso == "mlp":
        widths = (math.prod(spaces.observation_shape), *settings.mlp_widths)
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))]
        return nn.Sequential(Vectors(), *layers), widths[-1]
    if settings.torso == "nature-cnn":
        cnn = Convolutions(Pixels(spaces, divisor=255), (32, 64, 64), sparse=False)
        return nn.Sequential(cnn, nn.Linear(cnn.features, 512), nn.ReLU(inplace=True)), 512
    # With the still scenery subtracted, the few moving pixels are most of the input.
    cnn = Convolutions(Pixels(spaces, divisor=32), (16, 32, 32), sparse=spaces.stack > 1)
    if reference is not None:
        cnn.pixels.centre_on(reference)
    return nn.Sequential(
        cnn, nn.LayerNorm(cnn.features), nn.Linear(cnn.features, 256), nn.LayerNorm(256), nn.ReLU(inplace=True)
    ), 256


class QNetwork(nn.Module):
    """Observations [B, ...] to action values [B, actions]. `reference` may be left out if weights will be loaded."""

    def __init__(self, settings: NetworkSettings, spaces: Spaces, reference: np.ndarray | None = None) -> None:
        super().__init__()
        self.dueling = settings.dueling
        self.bf16 = False
        self.torso, features = _torso(settings, spaces, reference)
        self.head = nn.Linear(features, spaces.actions + settings.dueling)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias.zero_()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor) -> Tensor:
        # The head stays out of bf16, where values between 4 and 8 are 0.03 apart: more than most action gaps.
        with torch.autocast(observations.device.type, torch.bfloat16, enabled=self.bf16):
            features = self.torso(observations)
        outputs = self.head(features.float())
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)

    @torch.inference_mode()
    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """The forward pass for acting, on the CPU."""
        return self(torch.from_numpy(observations)).numpy()

    def load_weights(self, weights: bytes) -> None:
        self.load_state_dict(safetensors.torch.load(weights))


def serialise(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Safetensors bytes that any device can load."""
    return safetensors.torch.save({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, metadata)
