"""Running a network on any number of rows from one trace, with no gradient."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from brickyard.networks.cuda_graphs import GraphedCall, through_the_gpu
from brickyard.networks.masking import ILLEGAL
from brickyard.networks.normalisers import Adaptive
from brickyard.networks.tracing.trace import Trace

EAGER_CALLS = 20  # before tracing, which costs about as much
FIRST_CHECK, LONGEST_UNCHECKED = 2, 2048  # in calls. The first is unlike the others, so it is not checked


def eagerly(function: Callable[..., tuple[Tensor, ...]], *arrays: np.ndarray) -> list[np.ndarray]:
    """Call a function of tensors with arrays, and return its results as arrays."""
    with torch.inference_mode():
        return [result.numpy() for result in function(*map(torch.from_numpy, arrays))]


class TracedRows:
    """Does `eagerly` for a static function of `network` whose arguments and results all have independent rows.

    If the network is `on_gpu`, a CUDA graph takes the place of the trace.

    It has one trace, for the most rows yet. Fewer rows leave the others as they were. Now and then a replay is
    compared with the function, in case that does something that a recording cannot see, such as work in numpy.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], network: nn.Module, on_gpu: bool = False) -> None:
        self._function = through_the_gpu(function) if on_gpu else function
        self._record: Callable[[list[Tensor]], Trace | GraphedCall] = (
            partial(GraphedCall, function) if on_gpu else partial(Trace, lambda inputs: function(*inputs))
        )
        self._eager_calls_left, self._rows = EAGER_CALLS, 0
        self._adaptive = [layer for layer in network.modules() if isinstance(layer, Adaptive)]
        self._extra_steps: list[int] = []
        self._replays, self._next_check = 0, FIRST_CHECK

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        if self._eager_calls_left:
            self._eager_calls_left -= 1
            return eagerly(self._function, *arrays)
        rows, extra_steps = len(arrays[0]), [layer.extra_steps for layer in self._adaptive]
        if rows > self._rows or extra_steps != self._extra_steps:
            with torch.no_grad():
                self._trace = self._record(list(map(torch.from_numpy, arrays)))
            if self._trace.obstacle:
                self._eager_calls_left = -1  # which never counts down to 0
                return eagerly(self._function, *arrays)
            self._rows, self._extra_steps = rows, extra_steps
            self._inputs, self._outputs = (
                [*map(Tensor.numpy, each)] for each in (self._trace.inputs, self._trace.outputs)
            )
        for held, given in zip(self._inputs, arrays, strict=True):
            held[:rows] = given
        self._trace.run()
        results = [output[:rows].copy() for output in self._outputs]
        self._replays += 1
        return self._checked(results, arrays) if self._replays == self._next_check else results

    def _checked(self, results: list[np.ndarray], arrays: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        """Return a replay's results if they are right. Otherwise give up the trace, and return the right ones."""
        self._next_check += min(self._replays // 2, LONGEST_UNCHECKED)
        wanted = eagerly(self._function, *arrays)
        if all(
            np.allclose(ours, right, 1e-3, 1e-3 * _typical_size(right))
            for ours, right in zip(results, wanted, strict=True)
        ):
            return results
        self._eager_calls_left = -1
        return wanted


def _typical_size(values: np.ndarray) -> float:
    sizes = np.abs(values[values > ILLEGAL])
    return float(sizes.mean()) if sizes.size else 0.0
