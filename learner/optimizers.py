"""Treating an algorithm's optimisers as one, and saving their state as plain tensors for a checkpoint."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from brickyard.learner.hardware import keep_off_the_gpu

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


class Optimizers:
    """Steps several named optimisers together. Unless `max_grad_norm` is 0, it clips each one's gradient first."""

    def __init__(self, optimizers: dict[str, torch.optim.Optimizer], max_grad_norm: float) -> None:
        self._optimizers = optimizers
        self._max_grad_norm = max_grad_norm
        self._parameters = {
            name: [p for group in optimizer.param_groups for p in group["params"]]
            for name, optimizer in optimizers.items()
        }
        self._full_rates = [float(group["lr"]) for group in self._groups]
        self._scale = 1.0
        for optimizer in optimizers.values():
            keep_off_the_gpu(optimizer)

    @property
    def _groups(self) -> list[dict]:
        return [group for optimizer in self._optimizers.values() for group in optimizer.param_groups]

    def scale_steps(self, scale: float) -> None:
        """Set every learning rate to `scale` times its initial value.

        While the scale stays 1 nothing is written, so an algorithm may set its learning rates itself.
        """
        if scale == self._scale:
            return
        self._scale = scale
        for group, rate in zip(self._groups, self._full_rates, strict=True):
            if isinstance(group["lr"], Tensor):  # change it in place, since a CUDA graph or a trace reads this tensor
                group["lr"].fill_(scale * rate)
            else:
                group["lr"] = scale * rate

    def zero_grad(self) -> None:
        for optimizer in self._optimizers.values():
            optimizer.zero_grad()

    def step(self) -> None:
        for name, optimizer in self._optimizers.items():
            if self._max_grad_norm:
                nn.utils.clip_grad_norm_(self._parameters[name], self._max_grad_norm, foreach=True)
            optimizer.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{key}": torch.as_tensor(value)
            for name, optimizer in self._optimizers.items()
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
            if value is not None
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Load the optimisers' state from `tensors`, and remove those entries from it.

        Learning rates are not restored: they stay as the settings give them.
        """
        for name, optimizer in self._optimizers.items():
            states: dict[int, dict[str, Tensor]] = {}
            for index, parameter in enumerate(self._parameters[name]):
                for key in [key for key in tensors if key.startswith(f"{name}.{index}.")]:
                    value = tensors.pop(key)
                    if value.dim() and value.shape == parameter.shape:  # fused kernels need the parameter's layout
                        value = torch.empty_like(parameter).copy_(value)
                    states.setdefault(index, {})[key.rpartition(".")[2]] = value
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
