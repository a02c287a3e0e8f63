"""An exponential moving average (EMA) of the policy's weights.

The average plays better than the latest weights, because the noise of recent updates cancels out.
"""

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

PREFIX = "average:"  # no attribute of a user's algorithm can have this name


class WeightAverage:
    """Keeps an average of a network's weights over roughly its last `span_updates` updates."""

    def __init__(self, network: nn.Module, span_updates: int) -> None:
        """With a span of 0 no average is kept, and `weights` returns the network's own."""
        self._network = network
        self._span_updates = span_updates
        self._model = AveragedModel(network) if span_updates else None
        self.restore({})

    def follow(self, updates: int) -> None:
        """Update the average as if the network had had its current weights for the last `updates` updates."""
        if self._model:
            self._model.multi_avg_fn = get_ema_multi_avg_fn((1 - 1 / self._span_updates) ** updates)
            self._model.update_parameters(self._network)

    def weights(self) -> dict[str, Tensor]:
        return (self._model.module if self._model else self._network).state_dict()

    def state(self) -> dict[str, Tensor]:
        return {PREFIX + name: mean for name, mean in self._model.module.named_parameters()} if self._model else {}

    @torch.no_grad()
    def restore(self, saved: dict[str, Tensor]) -> None:
        """Load the average from a checkpoint, by names with no prefix. One that is missing starts at the network's."""
        if self._model:
            self._model.module.load_state_dict(self._network.state_dict())
            self._model.n_averaged.fill_(1)
            for name, mean in self._model.module.named_parameters():
                mean.copy_(saved.get(name, mean))
