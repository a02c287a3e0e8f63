"""Running a whole gradient step as one CUDA graph."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from brickyard.networks.cuda_graphs import capture, warm_up

# These real, eager updates come before a capture, so that cuDNN can choose its kernels and the optimiser can create its
# state.
WARM_UP_UPDATES = 3
MOST_GRAPHS = 4  # one for each shape of minibatch; any further shapes run eagerly
GradientStep = Callable[[Any], Tensor]  # takes a named tuple of tensors


class GraphedStep:
    """A gradient step that runs eagerly for a few warm-up updates of each shape, and then as a CUDA graph.

    If a capture fails, it warns and stays eager.
    """

    def __init__(self, eager: GradientStep, warn: Callable[[str], None]) -> None:
        self._eager = eager
        self._warn = warn
        self._stream = torch.cuda.Stream()
        self._warm_ups: Counter[tuple[torch.Size, ...]] = Counter()
        self._replays: dict[tuple[torch.Size, ...], GradientStep] = {}
        self._has_failed = False

    def __call__(self, batch: Any) -> Tensor:
        shapes = tuple(tensor.shape for tensor in batch)
        if replay := self._replays.get(shapes):
            return replay(batch)
        if self._has_failed or (shapes not in self._warm_ups and len(self._warm_ups) == MOST_GRAPHS):
            return self._eager(batch)
        self._warm_ups[shapes] += 1
        if self._warm_ups[shapes] <= WARM_UP_UPDATES:
            return self._warm_up(batch)
        try:
            self._replays[shapes] = self._captured(batch)
        except RuntimeError as error:
            self._has_failed = True
            self._warn(f"the update cannot be captured as a CUDA graph, so it runs eagerly and slower: {error}")
        return self(batch)

    def _warm_up(self, batch: Any) -> Tensor:
        """Take an eager step in which cuDNN times its kernels. Doing that for every shape that comes would be slow."""
        cudnn = torch.backends.cudnn
        usual, cudnn.benchmark = cudnn.benchmark, not cudnn.deterministic
        try:
            return warm_up(lambda: self._eager(batch), self._stream)
        finally:
            cudnn.benchmark = usual

    def _captured(self, example: Any) -> GradientStep:
        inputs = type(example)(*(tensor.clone() for tensor in example))
        graph, output = capture(lambda: self._eager(inputs), self._stream)

        def replay(batch: Any) -> Tensor:
            for held, given in zip(inputs, batch, strict=True):
                held.copy_(given)
            graph.replay()
            return output.clone()

        return replay
