"""An algorithm's optimisers, with their state as plain tensors.

They call torch's functions. Its optimiser classes import its compiler, which takes as long as importing torch did.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from brickyard.algorithms.base import Optimised
from brickyard.core.settings import LearnerSettings

MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "rmsprop": ("square_avg", "grad_avg")}  # as checkpoints name them


class Optimisers:
    def __init__(self, settings: LearnerSettings, optimised: dict[str, Optimised]) -> None:
        self._settings = settings
        self._optimised = optimised
        self._states = {name: list(map(self._new_state, each.parameters)) for name, each in optimised.items()}

    def clear_gradients(self) -> None:
        for parameters, _ in self._optimised.values():
            for parameter in parameters:
                parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        settings = self._settings
        for name, (parameters, rate) in self._optimised.items():
            if settings.max_grad_norm:
                nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm, foreach=True)
            pairs = zip(parameters, self._states[name], strict=True)
            if not (rows := [(p, p.grad, *state.values()) for p, state in pairs if p.grad is not None]):
                continue
            moving, gradients, first, second, steps = map(list, zip(*rows, strict=True))
            lists = moving, gradients, first, second, list[Tensor](), steps
            options: dict[str, Any] = {"lr": rate, "eps": settings.optimizer_epsilon, "weight_decay": 0}
            options |= {"capturable": moving[0].is_cuda, "maximize": False}
            if settings.optimizer == "adam":
                adam(*lists, fused=True, beta1=0.9, beta2=0.999, amsgrad=False, **options)
            else:
                rmsprop(*lists, foreach=True, alpha=0.95, momentum=0, centered=True, **options)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{key}": tensor
            for name, states in self._states.items()
            for index, state in enumerate(states)
            for key, tensor in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Takes its own entries out of `tensors`. A parameter that had never moved may have none."""
        for name, tensor in self.state().items():
            tensor.copy_(tensors.pop(name, torch.zeros(())))

    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        """Fused kernels need the parameter's layout in memory, and a CUDA graph needs the count on the device."""
        moments = {moment: torch.zeros_like(parameter) for moment in MOMENTS[self._settings.optimizer]}
        return moments | {"step": torch.zeros((), device=parameter.device)}
