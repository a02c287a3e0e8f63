"""What an environment shows and accepts, described without Gymnasium."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

SMALLEST_IMAGE_SIDE = 36  # below this the three convolutions leave no pixel


@dataclass(frozen=True)
class Spaces:
    """An observation is `stack` frames, oldest first. With a stack of 1 it is the frame itself."""

    frame_shape: tuple[int, ...]
    stack: int
    dtype: str  # "uint8" or "float32"
    actions: int
    first_action: int = 0  # networks count actions from 0, environments from here

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Spaces":
        return cls(**{**values, "frame_shape": tuple(values["frame_shape"])})

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.frame_shape if self.stack == 1 else (self.stack, *self.frame_shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def is_image(self) -> bool:
        """Whether a frame is bytes shaped [height, width] or [height, width, channels], large enough for a CNN."""
        shape = self.frame_shape
        grey_or_channels_last = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
        return self.dtype == "uint8" and grey_or_channels_last and min(shape[:2]) >= SMALLEST_IMAGE_SIDE
