"""Running a recorded forward pass in numpy, so that an actor need not import torch.

Torch would account for most of an actor's memory and start-up time.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy


class Slot(int):
    """The index of an array in a recording: first the observations, the state and the weights, then each result."""


class Call(NamedTuple):
    """One recorded operation: its name in `OPERATIONS`, and its arguments."""

    name: str
    args: tuple[Any, ...]  # its arrays are slots


def _linear(values: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return values.dot(weight.T) + bias


def _layer_norm(values: np.ndarray, weight: np.ndarray, bias: np.ndarray, epsilon: float) -> np.ndarray:
    if len(values) == 1:  # Python floats halve the number of numpy calls
        centred = values[0] - float(np.add.reduce(values[0])) / len(weight)
        return (centred * (float(centred.dot(centred)) / len(weight) + epsilon) ** -0.5 * weight + bias)[None]
    values = values - np.add.reduce(values, 1, keepdims=True) / len(weight)
    return values * (np.add.reduce(values * values, 1, keepdims=True) / len(weight) + epsilon) ** -0.5 * weight + bias


def _lstm(values: np.ndarray, hidden: np.ndarray, cell: np.ndarray, *weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Take one step of an LSTM, with torch's shapes: [B, 1, F] for the input, and [1, B, H] for the two states."""
    gates = _linear(values[:, 0], *weights[::2]) + _linear(hidden[0], *weights[1::2])
    enter, keep, _, show = np.split((1 + np.tanh(gates / 2)) / 2, 4, 1)
    cell = keep * cell + enter * np.tanh(np.split(gates, 4, 1)[2])
    hidden = show * np.tanh(cell)
    return hidden.swapaxes(0, 1), hidden, cell


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "expm1", "tanh", "split")},
    **{"sub": np.subtract, "mul": np.multiply, "pow": np.power, "ne": np.not_equal, "eq": np.equal},
    "div": lambda values, by: np.divide(values, by, dtype=np.float32),
    "relu": lambda values: np.maximum(values, 0),
    "leaky_relu": lambda values, slope: np.maximum(values, slope * values),
    "clamp": lambda values, low, high: np.minimum(np.maximum(values, low), high),
    "where": lambda values, condition, other: np.where(condition, values, other),
    "masked_fill": lambda values, condition, other: np.where(condition, other, values),
    "mean": lambda values, axis, kept: np.add.reduce(values, axis, keepdims=kept) / values.shape[axis],
    "amin": lambda values, axis, kept: values.min(axis, keepdims=kept),
    "reshape": lambda values, shape: values.reshape(len(values), *shape),
    "getitem": lambda values, key: values[key],
    "cat": lambda axis, *parts: np.concatenate(parts, axis),
    "stack": lambda axis, *parts: np.stack(parts, axis),
    "fill_to": lambda values, width, fill: np.pad(values, ((0, 0), (0, width - values.shape[1])), constant_values=fill),
    "linear": _linear,
    "layer_norm": _layer_norm,
    "lstm": _lstm,
}


class NumpyNetwork:
    """Replaces a policy's torch network. Calling it does all of `Policy.forward`, for a batch of any size."""

    def __init__(self, weights: dict[str, np.ndarray], calls: list[Call], results: tuple[Slot, Slot]) -> None:
        self._weights = weights
        self._calls = calls
        self._results = results
        self.log_std = weights.get("log_std")

    @np.errstate(all="ignore")  # silent, like torch: the policy checks that the outputs are finite
    def __call__(self, observations: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        arrays = [observations, state, *self._weights.values()]
        for name, args in self._calls:
            result = OPERATIONS[name](*[arrays[each] if type(each) is Slot else each for each in args])
            arrays += [result] if type(result) is np.ndarray else result
        outputs, after = self._results
        return arrays[outputs], arrays[after]

    def parameters(self) -> Iterable[np.ndarray]:
        return (array for name, array in self._weights.items() if name.endswith(("weight", "bias")))

    def load(self, weights: bytes) -> None:
        """Load serialised weights in place, so that whatever shares one of the arrays sees the new values."""
        for name, array in safetensors.numpy.load(weights).items():
            self._weights[name][...] = array
