"""Torsos: the layers below a network's head, which turn observations [B, ...] into features [B, F]."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.core.errors import BadInput, described
from brickyard.core.settings import TORSOS, NetworkSettings
from brickyard.core.spaces import Spaces
from brickyard.core.user_code import import_object
from brickyard.networks.fastest import Fastest
from brickyard.networks.impala import ImpalaConvolutions
from brickyard.networks.inputs import Floats, Inputs
from brickyard.networks.pixels import Pixels, PixelsCNN
from brickyard.networks.space_to_depth import BLOCK, convolve_blocks

ACTIVATIONS = {"relu": nn.ReLU, "leaky-relu": nn.LeakyReLU, "tanh": nn.Tanh}
SPARSE_FROM_SAMPLES, TIMED_SAMPLES = 4, 128
DENSE_FROM_SHARE = 1 / 3  # with this share of pixels changed, dense and sparse are about equally fast


class Convolutions(PixelsCNN):
    """The three convolutions of Mnih et al. (2015), with any numbers of channels, flattened to [B, features]."""

    def __init__(
        self, pixels: Pixels, widths: tuple[int, int, int], sparse: bool, still: np.ndarray | None = None
    ) -> None:
        """With `sparse`, a CPU may skip the pixels that equal the background.

        The background is the `still` frame if one is given, and otherwise the frame that `pixels` subtracts.
        """
        super().__init__(pixels)
        self.sparse = sparse
        self.fastest: Fastest | None = None  # if None, the share of changed pixels picks sparse or dense
        # The still frame affects only the speed, so it is not saved with the weights.
        self.still = None if still is None else nn.Buffer(torch.tensor(still)[None, None], persistent=False)
        self.first = nn.Conv2d(pixels.channels, widths[0], 8, stride=4)
        self.rest = nn.Sequential(
            nn.Conv2d(widths[0], widths[1], 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(widths[1], widths[2], 3),
            nn.ReLU(inplace=True),
        )
        self._as_built = self.first, *self.rest
        height, width = (((side - 8) // 4 + 1 - 4) // 2 + 1 - 2 for side in (pixels.height, pixels.width))
        self.features = widths[2] * height * width

    @property
    def background(self) -> Tensor:
        return self.pixels.reference if self.still is None else self.still

    def forward(self, observations: Tensor, background: Tensor | None = None) -> Tensor:
        background = self.background if background is None else background
        reference = background if self.still is None else None
        if not observations.is_cpu and self._suits_blocks(observations):
            return self._finish(convolve_blocks(self.first, observations, reference, self.pixels.scale))
        if not self._suits_kernels(observations):
            return self._finish(self.first(self.pixels(observations, reference)))
        ways = [partial(way, observations, background) for way in (self._dense, self._sparse)]
        if self.fastest:
            task = len(observations).bit_length(), torch.is_grad_enabled(), torch.get_num_threads()
            trials = [
                partial(self.rehearse, partial(way.func, observations[:TIMED_SAMPLES], background)) for way in ways
            ]
            return ways[self.fastest.choose(task, trials)]()
        changed = observations.numpy()[:SPARSE_FROM_SAMPLES, -1] != background.numpy()[0, 0]
        return ways[int(np.count_nonzero(changed) < DENSE_FROM_SHARE * changed.size)]()

    def rehearse(self, forward: Callable[[], Tensor]) -> None:
        """Run `forward` and, if it has one, its backward pass, to time or compile them. No gradient is kept."""
        if (features := forward()).requires_grad:
            torch.autograd.grad(features, [p for p in self.parameters() if p.requires_grad], torch.ones_like(features))

    def _sparse(self, observations: Tensor, background: Tensor) -> Tensor:
        # Imported late, so that a GPU host needs no numba.
        from brickyard.networks.sparse.convolutions import sparse_convolutions

        layers = [layer for layer in self._as_built if isinstance(layer, nn.Conv2d)]
        still = background.numpy()[0, 0].astype(np.uint8)
        with torch.autocast("cpu", enabled=False):
            return sparse_convolutions(layers, observations.numpy(), still, self.pixels.scale, self.still is None)

    def _dense(self, observations: Tensor, background: Tensor) -> Tensor:
        from brickyard.networks.pixel_kernels import bf16_pixels, fp32_pixels

        reference = background if self.still is None else self.pixels.reference
        bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        planes = (bf16_pixels if bf16 else fp32_pixels)(observations, reference[0, 0], self.pixels.scale)
        return self._finish(self.first(planes))

    def _finish(self, first: Tensor) -> Tensor:
        """Apply all that follows the first convolution. Flattening in channels-last memory order saves a copy."""
        return self.rest(first.relu_()).permute(0, 2, 3, 1).flatten(1)

    def _suits_kernels(self, observations: Tensor) -> bool:
        """Return whether the numba kernels can handle this batch and these layers."""
        if not self.sparse or torch.compiler.is_compiling() or not observations.is_cpu:
            return False
        return len(observations) >= SPARSE_FROM_SAMPLES and self._is_plain(observations)

    def _suits_blocks(self, observations: Tensor) -> bool:
        has_whole_blocks = not (self.pixels.height % BLOCK or self.pixels.width % BLOCK)
        return has_whole_blocks and self.pixels.brightest is None and self._is_plain(observations)

    def _is_plain(self, observations: Tensor) -> bool:
        """Return whether these are stacks of grey frames, for the layers as they were built."""
        return (
            self.pixels.colours == 1
            and (self.first, *self.rest) == self._as_built  # a user's algorithm may have put in layers of its own
            and (observations.dtype, self.first.weight.dtype) == (torch.uint8, torch.float32)
            and observations.shape[1:] == self.pixels.reference.shape[1:]
        )


def choose_kernels_by_timing(network: nn.Module) -> None:
    """Make the network's CNNs choose between sparse and dense convolutions by timing both.

    The two round differently, so a run with a given seed is then no longer exactly reproducible.
    """
    for cnn in network.modules():
        if isinstance(cnn, Convolutions):
            cnn.fastest = Fastest()


def compile_kernels(network: nn.Module) -> None:
    """Compile the network's sparse kernels now, instead of during its first batch.

    On a new install, compiling takes long enough for a worker to be presumed dead.
    """
    for cnn in network.modules():
        if isinstance(cnn, Convolutions) and cnn.sparse and cnn.first.weight.is_cpu:
            stacks = cnn.background[0, 0].byte().repeat(SPARSE_FROM_SAMPLES, cnn.pixels.channels, 1, 1)
            cnn.rehearse(partial(cnn, stacks))


def observe_inputs(torso: nn.Module, observations: Tensor) -> None:
    """Update the statistics by which a torso normalises its inputs."""
    for layer in torso.modules():
        if isinstance(layer, Inputs | Pixels):
            layer.observe(observations)


def he_initialised(network: nn.Module) -> nn.Module:
    """Initialise the network's weights as in He et al. (2015), and return it.

    With torch's default, each layer's output has only 0.4 times the standard deviation of its input.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return network


def make_torso(settings: NetworkSettings, spaces: Spaces, reference: np.ndarray | None) -> tuple[nn.Module, int]:
    """Build the torso that the settings name, and return it with its number of output features."""
    if settings.torso not in TORSOS:
        return _users_torso(settings.torso, spaces)
    if settings.torso == "mlp":
        return _mlp(settings, spaces)
    # The sparse kernels are safe only for this shape, and support only a fixed scale, not normalised observations.
    sparse = (spaces.stack, spaces.frame_shape) == (4, (84, 84))
    sparse = sparse and bool(settings.sparse) and not settings.normalise_observations
    if settings.torso == "nature-cnn":
        pixels = Pixels(spaces, divisor=255, normalise=settings.normalise_observations)
        still = reference if reference is not None and sparse and reference.any() else None
        cnn: PixelsCNN = Convolutions(pixels, (32, 64, 64), still is not None, still)
        return he_initialised(nn.Sequential(cnn, nn.Linear(cnn.features, 512), nn.ReLU(inplace=True))), 512
    # With the still scenery subtracted, the few moving pixels are most of the input.
    pixels = Pixels(spaces, divisor=32, normalise=settings.normalise_observations)
    cnn = ImpalaConvolutions(pixels) if settings.torso == "impala-cnn" else Convolutions(pixels, (16, 32, 32), sparse)
    if reference is not None:
        cnn.pixels.centre_on(reference)
    return nn.Sequential(
        cnn, nn.LayerNorm(cnn.features), nn.Linear(cnn.features, 256), nn.LayerNorm(256), nn.ReLU(inplace=True)
    ), 256


def _mlp(settings: NetworkSettings, spaces: Spaces) -> tuple[nn.Module, int]:
    layers: list[nn.Module] = [inputs := Inputs(settings, spaces)]
    widths = inputs.features, *settings.mlp_widths
    for before, after in pairwise(widths):
        norm = [nn.LayerNorm(after)] if settings.layer_norm else []
        layers += [nn.Linear(before, after), *norm, ACTIVATIONS[settings.mlp_activation]()]
    return nn.Sequential(*layers), widths[-1]


def _users_torso(name: str, spaces: Spaces) -> tuple[nn.Module, int]:
    build, shape = import_object(name), spaces.observation_shape
    try:
        torso = nn.Sequential(Floats(flat=False), build(shape))
        with torch.no_grad():
            features = tuple(torso.eval()(torch.zeros(2, *shape)).shape)
    except Exception as error:
        raise BadInput(f"{name} fails on observations shaped {shape}: {described(error)}") from error
    if len(features) != 2 or features[0] != 2:
        raise BadInput(f"{name} must give [batch, features], but for a batch of 2 it gave {list(features)}")
    return torso.train(), features[1]
