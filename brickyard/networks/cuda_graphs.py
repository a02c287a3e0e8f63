"""Recording work on a GPU as a CUDA graph, which takes one launch where the eager work takes up to a few hundred."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


def warm_up(work: Callable[[], Result], stream: torch.cuda.Stream) -> Result:
    """Do the work eagerly on the stream that will capture it, since CUDA's libraries keep a workspace for each."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        result = work()
    torch.cuda.synchronize()
    return result


def capture(work: Callable[[], Result], stream: torch.cuda.Stream) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Record the work without doing it, or raise RuntimeError. Each replay writes to the tensors that this returns.

    Any tensor that the work reads must from now on be changed only in place.
    """
    graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    try:
        # The prefetch thread keeps uploading during the capture, which the default mode would treat as an error.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            return graph, work()
    except RuntimeError:
        # A capture that cannot be ended leaves its stream current, and the random generator unusable until one does.
        torch.cuda.set_stream(stream)
        (blank := torch.cuda.CUDAGraph()).capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device="cuda")
        blank.capture_end()
        torch.cuda.set_stream(usual)
        raise


def through_the_gpu(function: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    """Return a form of a function on the GPU that takes and gives tensors on the CPU."""
    return lambda *tensors: tuple(result.cpu() for result in function(*(each.cuda() for each in tensors)))


class GraphedCall:
    """The GPU's counterpart of a `Trace`, for a function that changes nothing. `inputs` and `outputs` are on the CPU.

    The copies both ways are in the graph. Processes take turns on a GPU, and so a call needs only one turn.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], example: list[Tensor]) -> None:
        self.inputs, stream = [each.pin_memory() for each in example], torch.cuda.Stream()
        self.outputs = [each.pin_memory() for each in warm_up(lambda: through_the_gpu(function)(*example), stream)]
        self._done = torch.cuda.Event(blocking=True)  # or it would keep a CPU busy while it waits
        self.obstacle: Any = None

        def call() -> None:
            results = function(*(each.cuda(non_blocking=True) for each in self.inputs))
            for output, result in zip(self.outputs, results, strict=True):
                output.copy_(result, non_blocking=True)

        try:
            self._graph, _ = capture(call, stream)
        except RuntimeError as error:
            self.obstacle = error

    def run(self) -> None:
        self._graph.replay()
        self._done.record()
        self._done.synchronize()
