"""The input layer of an MLP, which turns an observation of any kind into one flat, normalised vector."""

import math

import torch
from torch import Tensor, nn

from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Image, Spaces
from brickyard.networks.normalisers import Normaliser

IMAGE_FEATURES = 128
LAST_SIDE = 8  # an encoder halves its image until neither side is longer


class Floats(nn.Module):
    """Converts observations to floats, flattened if `flat`. Bytes are scaled to [0, 1]."""

    def __init__(self, flat: bool) -> None:
        super().__init__()
        self.flat = flat

    def forward(self, observations: Tensor) -> Tensor:
        if self.flat:
            observations = observations.reshape(observations.shape[0], -1)
        return observations / 255 if observations.dtype == torch.uint8 else observations


class WhatAndWhere(nn.Module):
    """Reduces feature maps [B, C, H, W] to [B, 3 * C]: each map's largest value, and the place where that is.

    The place is a softmax-weighted mean (Levine et al. 2016). A layer that sees whole maps has weights for every place,
    with which it learns each picture's noise by heart.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.places = nn.Buffer(torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)))

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.flatten(2)
        return torch.cat([maps.amax(2), (maps.softmax(2) @ self.places).flatten(1)], 1)


class ImageEncoder(nn.Module):
    """A small CNN that takes one image out of flat frames [B, size], and gives its features [B, IMAGE_FEATURES]."""

    def __init__(self, image: Image, normalise: bool, pooled: bool) -> None:
        super().__init__()
        self.image = image
        planes, height, width, colours = image.shape
        self.normaliser = Normaliser(planes * colours, least_of_range=1 / 4) if normalise else nn.Identity()
        layers: list[nn.Module] = []
        channels = planes * colours
        while max(height, width) > LAST_SIDE:
            stride, wider = 4 if max(height, width) >= 4 * LAST_SIDE and not layers else 2, 32 if layers else 16
            layers += [nn.Conv2d(channels, wider, stride + 1, stride, padding=stride // 2), nn.ReLU(inplace=True)]
            channels, height, width = wider, math.ceil(height / stride), math.ceil(width / stride)
        linear = nn.Linear(channels * (3 if pooled else height * width), IMAGE_FEATURES)
        layers.append(WhatAndWhere(height, width) if pooled else nn.Flatten())
        self.layers = nn.Sequential(*layers, linear, nn.LayerNorm(IMAGE_FEATURES), nn.ReLU())

    def pixels(self, frames: Tensor) -> Tensor:
        """Return this encoder's image from each frame, as [B, height, width, channels]."""
        planes = frames[:, self.image.start : self.image.end].unflatten(1, self.image.shape)
        return planes.permute(0, 2, 3, 1, 4).flatten(3)

    def forward(self, frames: Tensor) -> Tensor:
        return self.layers(self.normaliser(self.pixels(frames)).permute(0, 3, 1, 2))


class Inputs(Floats):
    """Maps observations to vectors [B, features]: their plain numbers, followed by each image's encoded features."""

    def __init__(self, settings: NetworkSettings, spaces: Spaces) -> None:
        super().__init__(flat=True)
        images, normalise = spaces.images if settings.image_encoders else (), settings.normalise_observations
        edges = [
            0,
            *(edge for image in images for edge in (image.start, image.end)),
            math.prod(spaces.observation_shape),
        ]
        self.spans = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end > start]
        numbers = sum(end - start for start, end in self.spans)
        self.normaliser = Normaliser(numbers) if normalise and numbers else nn.Identity()
        self.encoders = nn.ModuleList(ImageEncoder(image, normalise, settings.pool_images) for image in images)
        self.features = numbers + IMAGE_FEATURES * len(images)

    def forward(self, observations: Tensor) -> Tensor:
        frames = super().forward(observations)
        if not self.encoders:
            return self.normaliser(frames)
        numbers = [self.normaliser(self._numbers(frames))] if self.spans else []
        return torch.cat([*numbers, *(encoder(frames) for encoder in self.encoders)], 1)

    def observe(self, observations: Tensor) -> None:
        frames = super().forward(observations)
        if isinstance(self.normaliser, Normaliser):
            self.normaliser.update(self._numbers(frames))
        for encoder in self.encoders:
            if isinstance(encoder, ImageEncoder) and isinstance(encoder.normaliser, Normaliser):
                encoder.normaliser.update(encoder.pixels(frames))

    def _numbers(self, frames: Tensor) -> Tensor:
        return torch.cat([frames[:, start:end] for start, end in self.spans], 1)
