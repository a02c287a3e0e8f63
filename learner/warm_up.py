"""Protecting a policy that was taken from another run while its new critic still knows nothing."""

import torch
from torch import Tensor, nn

RAMP = 2  # after the warm-up, the policy's steps grow to their full size over so many times as many updates


class CriticWarmUp:
    """Takes back the policy's steps: all of them for the first `updates` updates, and then less and less of them.

    The optimiser runs as usual meanwhile, so its moments are ready, and a CUDA graph or a trace needs no change.
    """

    def __init__(self, network: nn.Module, updates: int) -> None:
        self._parameters = dict(network.named_parameters())
        self._updates = updates
        self._share_kept = 1.0
        self.settled: dict[str, Tensor] = {}  # the parameters as of `begin`, while their steps may yet be taken back

    def begin(self, updates_done: int) -> None:
        if updates_done < (1 + RAMP) * self._updates:
            self._share_kept = max(0, updates_done - self._updates) / (RAMP * self._updates)
            self.settled = {name: parameter.detach().clone() for name, parameter in self._parameters.items()}

    @torch.no_grad()
    def hold_back(self) -> None:
        for name, before in self.settled.items():
            self._parameters[name].lerp_(before, 1 - self._share_kept)
        self.settled = {}
