"""A linear layer between two ReLUs, without the units that they have silenced in the whole batch: often most."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from brickyard.core.jit import compiled


class SparseLinear(torch.autograd.Function):
    """Of inputs [B, I] that are 0 but in the `live` columns. The others get no gradient: their ReLU would stop it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, live: Tensor) -> Tensor:
        taken = torch.empty(len(weight), len(live))
        _take_columns(weight.contiguous().numpy(force=True), live.numpy().view(np.uint64), taken.numpy())
        given = inputs.index_select(1, live)
        context.save_for_backward(given, taken, live)
        context.width = inputs.shape[1]
        return torch.addmm(bias, given, taken.T)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given, taken, live = context.saved_tensors
        rows = gradient.any(0).nonzero()[:, 0]
        passed = gradient.index_select(1, rows)
        d_given = passed @ taken.index_select(0, rows)
        d_inputs = _spread(d_given, torch.arange(len(given)), live, len(given), context.width)
        return d_inputs, _spread(passed.T @ given, rows, live, len(taken), context.width), gradient.sum(0), None


def _spread(values: Tensor, rows: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """A matrix that has the values where those rows and columns cross, and 0 elsewhere."""
    whole = torch.empty(height, width)
    _put(values.numpy(), rows.numpy(), columns.numpy().view(np.uint64), whole.numpy())
    return whole


@compiled
def _take_columns(whole: np.ndarray, columns: np.ndarray, taken: np.ndarray) -> None:
    for row in range(len(whole)):
        source, target = whole[row], taken[row]
        for at in range(len(columns)):
            target[at] = source[columns[at]]


@compiled
def _put(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, whole: np.ndarray) -> None:
    """`rows` are in rising order."""
    done = 0
    for row in range(len(whole)):
        target = whole[row]
        target.fill(0)
        if done < len(rows) and rows[done] == row:
            source = values[done]
            for at in range(len(columns)):
                target[columns[at]] = source[at]
            done += 1
