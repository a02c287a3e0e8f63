"""Choosing how the learner runs a gradient step: eagerly, from a trace on a CPU, or as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from brickyard.algorithms.base import Algorithm
from brickyard.learner.graph import GradientStep, GraphedStep
from brickyard.networks.tracing.recorder import Recorder
from brickyard.networks.tracing.rows import FIRST_CHECK, LONGEST_UNCHECKED
from brickyard.networks.tracing.trace import Trace

EAGER_STEPS = 20  # before tracing, so that a run too short to gain by it does not pay for it
MOST_SHAPES = 2  # how many minibatch shapes are traced; any further shapes run eagerly
Warn = Callable[[str], None]


def fastest_step(algorithm: Algorithm, eager: GradientStep, device: torch.device, warn: Warn) -> GradientStep:
    """Return a step that does what `eager` does, and is recorded if the algorithm is static."""
    settings = algorithm.spec.settings
    fast: GradientStep
    if not algorithm.is_static:  # a recording would silently freeze whatever its code decides in Python
        return eager
    if device.type == "cuda" and settings.learner.cuda_graph:
        fast = GraphedStep(eager, warn)
    elif device.type == "cpu" and algorithm.may_be_traced and settings.learner.optimizer == "adam":
        fast = TracedStep(eager, warn)
    else:
        return eager
    return CheckedStep(algorithm, fast, eager, warn) if settings.learning_modules else fast


class TracedStep:
    """A gradient step that runs eagerly `EAGER_STEPS` times, and then from a trace.

    If the step cannot be traced, it warns and stays eager.
    """

    def __init__(self, eager: GradientStep, warn: Warn) -> None:
        self._eager = eager
        self._warn = warn
        self._eager_steps_left = EAGER_STEPS
        self._traces: dict[tuple[torch.Size, ...], Trace] = {}

    def __call__(self, batch: Any) -> Tensor:
        if self._eager_steps_left:
            self._eager_steps_left -= 1
            return self._eager(batch)
        shapes = tuple(tensor.shape for tensor in batch)
        if (trace := self._traces.get(shapes)) and not trace.obstacle:
            torch._foreach_copy_(trace.inputs, batch)
            trace.run()
            return trace.outputs.clone()
        if trace or len(self._traces) == MOST_SHAPES:
            return self._eager(batch)
        trace = self._traces[shapes] = Trace(self._eager, batch)
        if trace.obstacle:
            why = f"what it does depends on its data, through {trace.obstacle}"
            self._warn(f"the update cannot be traced, so it runs eagerly and slower: {why}")
        return trace.result


class CheckedStep:
    """Holds a user's code to its `static_step`. Now and then a step runs eagerly, and is compared with the first.

    If the two differ, it warns and stays eager.
    """

    def __init__(self, algorithm: Algorithm, fast: GradientStep, eager: GradientStep, warn: Warn) -> None:
        self._algorithm, self._fast, self._eager, self._warn = algorithm, fast, eager, warn
        self._steps, self._next_check = 0, FIRST_CHECK
        self._outlines: dict[tuple[torch.Size, ...], list[Any]] = {}

    def __call__(self, batch: Any) -> Tensor:
        self._steps += 1
        if self._steps != self._next_check or self._fast is self._eager:
            return self._fast(batch)
        self._next_check += min(self._steps // 2, LONGEST_UNCHECKED)
        with Recorder() as recorder:
            row = self._eager(batch)
        outline = recorder.outline(batch)
        if outline != self._outlines.setdefault(tuple(tensor.shape for tensor in batch), outline):
            self._fast, self._algorithm.static_step = self._eager, False
            self._warn(
                "static_step is set, but the loss no longer does the tensor operations that it did, so it now runs "
                "eagerly and slower; keep a number that changes in a buffer, and change that in place"
            )
        return row
