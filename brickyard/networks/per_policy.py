"""The torso for several agents, which gives each policy layers of its own."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from brickyard.core.agents import Agents
from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Image, Spaces
from brickyard.networks.torsos import make_torso, observe_inputs


class PerPolicy(nn.Module):
    """Maps the agents' padded frames [B, size] to features, through the torso of each frame's policy.

    Each policy's features have a place of their own, which is 0 in the rows of the others. A linear head on them is
    therefore a separate head for each policy. All torsos run on all rows, so that the step stays static.
    """

    def __init__(self, settings: NetworkSettings, agents: Agents, central: bool) -> None:
        """With `central`, a torso reads the game's state as well as the agent's observation."""
        super().__init__()
        self.marks, extra = agents.marks, agents.state_size * central
        self.spans = [slice(agents.state_size - extra, agents.state_size + size) for size in agents.sizes]
        self.inputs = [_after(extra, own.unmasked, size) for own, size in zip(agents.spaces, agents.sizes, strict=True)]
        torsos, widths = zip(*(make_torso(settings, own, None) for own in self.inputs), strict=True)
        self.torsos = nn.ModuleList(torsos)
        self.features = sum(widths) + self.marks.stop - self.marks.start  # the one-hot gives each head a bias

    def forward(self, frames: Tensor) -> Tensor:
        features = [torso(self._observations(frames, policy)) for policy, torso in enumerate(self.torsos)]
        if len(features) == 1:
            return features[0]
        marks = frames[:, self.marks].float()
        own = (each.where(mark != 0, 0.0) for each, mark in zip(features, marks.split(1, 1), strict=True))
        return torch.cat([*own, marks], 1)

    def observe(self, frames: Tensor) -> None:
        """Update each torso's statistics from its own policy's frames."""
        for policy, torso in enumerate(self.torsos):
            own = frames if len(self.torsos) == 1 else frames[frames[:, self.marks.start + policy] != 0]
            if len(own):
                observe_inputs(torso, self._observations(own, policy))

    def _observations(self, frames: Tensor, policy: int) -> Tensor:
        own = self.inputs[policy]
        return frames[:, self.spans[policy]].unflatten(1, own.frame_shape or (1,)).to(getattr(torch, own.dtype))


def _after(extra: int, own: Spaces, size: int) -> Spaces:
    """Return the spaces of an observation of `size` numbers that follows `extra` others in a flat frame."""
    images = tuple(Image(extra + image.start, image.shape) for image in own.images)
    return replace(own, frame_shape=(extra + size,), dtype="float32", images=images) if extra else own
