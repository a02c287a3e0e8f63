"""A moving average of a network's weights. It plays better than they do, as the last updates' noise cancels."""

import torch
from torch import Tensor, nn

PREFIX = "average:"  # no attribute of a user's algorithm can have this name


class Average:
    def __init__(self, network: nn.Module, span_updates: int) -> None:
        """With a span of 0 it is the network itself, and keeps nothing."""
        self._network = network
        self._span_updates = span_updates
        self._parameters = dict(network.named_parameters()) if span_updates else {}
        self._means = {name: parameter.detach().clone() for name, parameter in self._parameters.items()}

    @torch.no_grad()
    def follow(self, updates: int) -> None:
        """Count the present weights as those of the last `updates` updates."""
        for name, mean in self._means.items():
            mean.lerp_(self._parameters[name], 1 - (1 - 1 / self._span_updates) ** updates)

    def weights(self) -> dict[str, Tensor]:
        """The network's `state_dict`, averaged. A parameter may stand in it under several names."""
        means = {id(self._parameters[name]): mean for name, mean in self._means.items()}
        return {
            name: means.get(id(tensor), tensor) for name, tensor in self._network.state_dict(keep_vars=True).items()
        }

    def state(self) -> dict[str, Tensor]:
        return {PREFIX + name: mean for name, mean in self._means.items()}

    @torch.no_grad()
    def restore(self, saved: dict[str, Tensor]) -> None:
        """What was not saved starts from the network as it is now."""
        for name, mean in self._means.items():
            mean.copy_(saved.get(PREFIX + name, self._parameters[name]))
