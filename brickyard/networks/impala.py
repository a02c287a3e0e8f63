"""The residual convolutions of IMPALA (Espeholt et al. 2018). They are six times the Nature CNN's arithmetic."""

from itertools import pairwise

from torch import Tensor, nn

from brickyard.networks.pixels import Pixels, PixelsCNN

WIDTHS = 16, 32, 32


class ResidualBlock(nn.Sequential):
    """Adds two convolutions, each after a ReLU, to its input."""

    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class ImpalaConvolutions(PixelsCNN):
    """Three stages that each halve the image and have two residual blocks, flattened to [B, features]."""

    def __init__(self, pixels: Pixels) -> None:
        super().__init__(pixels)
        self.stages = nn.Sequential()
        for before, width in pairwise((pixels.channels, *WIDTHS)):
            halving = nn.Conv2d(before, width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)
            self.stages.append(nn.Sequential(*halving, ResidualBlock(width), ResidualBlock(width)))
        height, width = (-(-side // 2 ** len(WIDTHS)) for side in (pixels.height, pixels.width))
        self.features = WIDTHS[-1] * height * width

    def forward(self, observations: Tensor, background: Tensor | None = None) -> Tensor:
        return self.stages(self.pixels(observations, background)).relu().permute(0, 2, 3, 1).flatten(1)
