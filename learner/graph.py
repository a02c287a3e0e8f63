"""Running a whole gradient step as one CUDA graph, which takes one launch where the eager step takes a few hundred."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# These real, eager updates come before the capture, so that cuDNN can choose its kernels and the optimiser can create
# its state.
WARM_UP_UPDATES = 3
GradientStep = Callable[[Any], Tensor]  # takes a named tuple of tensors


def capture(update: GradientStep, example: Any, stream: torch.cuda.Stream) -> GradientStep:
    """Record `update` as a CUDA graph without running it, and return a function that replays the graph on a batch.

    Any tensor that `update` reads must from now on be changed only in place. A batch whose shapes differ from those of
    `example` runs eagerly.
    """
    inputs, graph = type(example)(*(tensor.clone() for tensor in example)), torch.cuda.CUDAGraph()
    # The prefetch thread keeps uploading during the capture, which the default mode would treat as an error.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = update(inputs)

    def replay(batch: Any) -> Tensor:
        if any(given.shape != held.shape for held, given in zip(inputs, batch, strict=True)):
            return update(batch)
        for held, given in zip(inputs, batch, strict=True):
            held.copy_(given)
        graph.replay()
        return output.clone()

    return replay


class GraphedStep:
    """A gradient step that runs eagerly for a few warm-up updates, and then as a CUDA graph.

    If the capture fails, it warns and stays eager.
    """

    def __init__(self, eager: GradientStep, warn: Callable[[str], None]) -> None:
        self._eager = eager
        self._warn = warn
        self._stream = torch.cuda.Stream()
        self._warm_ups_left = WARM_UP_UPDATES
        self._update: GradientStep | None = None

    def __call__(self, batch: Any) -> Tensor:
        if self._warm_ups_left:
            self._warm_ups_left -= 1
            return self._warm_up(batch)
        if self._update is None:
            usual = torch.cuda.current_stream()
            try:
                self._update = capture(self._eager, batch, self._stream)
            except RuntimeError as error:
                torch.cuda.set_stream(usual)  # a capture that cannot be ended leaves its own stream current
                self._update = self._eager
                self._warn(f"the update cannot be captured as a CUDA graph, so it runs eagerly and slower: {error}")
        return self._update(batch)

    def _warm_up(self, batch: Any) -> Tensor:
        """Take an eager step on the capture stream, since CUDA's libraries keep a workspace for each stream."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            row = self._eager(batch)
        torch.cuda.synchronize()
        return row
