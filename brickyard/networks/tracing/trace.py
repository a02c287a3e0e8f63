"""Replaying a function of tensors as a flat list of calls on fixed buffers.

This is the CPU's counterpart of a CUDA graph. A small network spends most of its time in modules, distributions,
autograd, views, allocation and the optimiser's Python, and the replay has none of those.
"""

from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from brickyard.networks.tracing.recorder import Call, Recorder, buffers

HAS_NUMBA = find_spec("numba") is not None  # a GPU host may go without, and its CPU is then slower


def suits_a_trace(module: nn.Module) -> bool:
    """Return whether a module is free of convolutions, whose time is all arithmetic, and of recurrent layers."""
    return HAS_NUMBA and not any(isinstance(layer, nn.modules.conv._ConvNd | nn.RNNBase) for layer in module.modules())


def compile_trace_kernels(backward: bool) -> None:
    """Compile the kernels of a usual trace now, and those of its gradient if `backward`.

    On a new install, compiling them in the middle of a call could take long enough for a worker to be presumed dead.
    """

    def every_kind(inputs: Tensor) -> Tensor:
        values = inputs.detach().requires_grad_(backward)
        hidden = (
            functional.layer_norm((values @ values @ torch.eye(16, 2)).clamp(-1, 1), [2]).tanh().clone().relu_().mean()
        )
        return torch.autograd.grad(hidden, values)[0].norm() if backward else hidden

    with torch.enable_grad():
        Trace(every_kind, torch.eye(16)).run()


class Trace:
    """Runs `function(example)` once while recording it. `result` is what that gave.

    Unless there is an `obstacle`, `run` then does the same for whatever has been written to `inputs`, and leaves its
    result in `outputs`. Any other tensor that the function reads must from now on be changed only in place.
    """

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        from brickyard.networks.tracing.kernels import bind  # imported late, because it needs numba

        self.inputs = tree_map_only(Tensor, Tensor.clone, example)
        with Recorder() as recorder:
            self.result = function(self.inputs)
        self.obstacle = recorder.obstacle
        if not self.obstacle:
            calls, self.outputs = _in_few_buffers(recorder.calls, recorder.made, self.result)
            self._kernels = [kernel for call in calls for kernel in bind(*call)]

    @torch.inference_mode()
    @np.errstate(all="ignore")  # stay silent like torch; the caller checks the results for non-finite values
    def run(self) -> None:
        for kernel in self._kernels:
            kernel()


def _in_few_buffers(calls: list[Call], made: set[int], outputs: Any) -> tuple[list[Call], Any]:
    """Rewrite the calls and their outputs to share a few buffers, so that a replay stays in the CPU's cache.

    Once a buffer has been read for the last time, it is reused for the next result of the same size.
    """
    last_use = {address: index for index, each in enumerate([*calls, outputs]) for address in buffers(each)}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)

    def move(tensor: Tensor) -> Tensor:
        home = tensor.untyped_storage()
        if (address := home.data_ptr()) in made:
            if address not in homes:
                homes[address] = free[size].pop() if free[size := home.nbytes()] else torch.UntypedStorage(size)
            home = homes[address]
        return tensor.new_empty(0).set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())

    moved = []
    for index, call in enumerate(calls):
        moved.append(tree_map_only(Tensor, move, call))
        for address in buffers(call) & made:
            if last_use[address] == index:
                free[homes[address].nbytes()].append(homes[address])
    return moved, tree_map_only(Tensor, move, outputs)
