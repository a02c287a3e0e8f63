"""An algorithm's optimisers, and their state as plain tensors."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from brickyard.algorithms.base import Optimised
from brickyard.core.settings import LearnerSettings


def make_optimizer(settings: LearnerSettings, optimised: Optimised) -> torch.optim.Optimizer:
    (parameters, rate), epsilon = optimised, settings.optimizer_epsilon
    on_gpu = parameters[0].is_cuda  # then the count of steps stays there too, so a CUDA graph can hold the step
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, rate, eps=epsilon, fused=True, capturable=on_gpu)
    return torch.optim.RMSprop(
        parameters, rate, alpha=0.95, eps=epsilon, centered=True, foreach=True, capturable=on_gpu
    )


class Optimisers:
    def __init__(self, settings: LearnerSettings, optimised: dict[str, Optimised]) -> None:
        self._max_norm = settings.max_grad_norm
        self._parameters = {name: each.parameters for name, each in optimised.items()}
        self._optimizers = {name: make_optimizer(settings, each) for name, each in optimised.items()}

    def clear_gradients(self) -> None:
        for parameters in self._parameters.values():
            for parameter in parameters:
                parameter.grad = None

    def step(self) -> None:
        for name, optimizer in self._optimizers.items():
            if self._max_norm:
                nn.utils.clip_grad_norm_(self._parameters[name], self._max_norm, foreach=True)
            optimizer.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{key}": moment
            for name, optimizer in self._optimizers.items()
            for index, moments in optimizer.state_dict()["state"].items()
            for key, moment in moments.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Takes its own entries out of `tensors`."""
        for name, optimizer in self._optimizers.items():
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for entry in [entry for entry in tensors if entry.startswith(f"{name}.")]:
                _, index, key = entry.split(".")
                moment = tensors.pop(entry)
                # Fused kernels walk a moment and its parameter in memory order, so layouts must agree.
                if key != "step":
                    moment = torch.empty_like(self._parameters[name][int(index)]).copy_(moment)
                moments[int(index)][key] = moment
            optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
