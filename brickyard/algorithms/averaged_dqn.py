"""Averaged-DQN (Anschel et al. 2017).

Targets use the mean output of the last K copies of the online network. The copies' errors partly cancel before the
maximum over actions is taken, which leaves less noise for that maximum to turn into overestimation.
"""

import copy

import torch
from torch import Tensor, nn


class AveragedTarget(nn.Module):
    """A target network that averages the outputs of the last `count` copies of the online network."""

    taken: Tensor  # the number of copies so far; a tensor, so that checkpoints hold it and a CUDA graph sees it change

    def __init__(self, first: nn.Module, count: int) -> None:
        super().__init__()
        self.snapshots = nn.ModuleList(copy.deepcopy(first) for _ in range(count))
        self.register_buffer("taken", torch.tensor(1))

    def forward(self, observations: Tensor, **options: bool) -> Tensor:
        """Return the mean output [B, actions, ...] of the copies that have been taken so far."""
        outputs = torch.stack([snapshot(observations, **options) for snapshot in self.snapshots])
        exists = torch.arange(len(outputs), device=outputs.device) < self.taken
        return (outputs.movedim(0, -1) * exists).sum(-1) / exists.sum()

    def make_room(self) -> nn.Module:
        """Count a new copy, and return the network to overwrite with it: an unused one, or else the oldest."""
        slot = int(self.taken) % len(self.snapshots)
        self.taken += 1
        return self.snapshots[slot]
