"""Recording a gradient step once and replaying it as a flat list of calls on fixed buffers.

This is the CPU's counterpart of a CUDA graph. A small network spends most of a step in modules, distributions,
autograd, views, allocation and the optimiser's Python, and the replay has none of those.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from brickyard.learner.graph import GradientStep

EAGER_STEPS = 100  # steps before tracing; recording a trace costs about as much as this many
MOST_SHAPES = 2  # how many minibatch shapes are traced; any further shapes run eagerly


class Call(NamedTuple):
    """One recorded torch operation, with its arguments and its result."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class Recorder(TorchDispatchMode):
    """Records the torch operations that run inside it, except views, which compute nothing.

    It keeps every tensor alive, so that an address identifies one buffer. `made` holds the addresses of the buffers
    that the operations allocated. `obstacle` is an operation that makes the step depend on its data, if one ran.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.made: set[int] = set()
        self.obstacle: Any = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op in _UNREPEATABLE or (op is torch.ops.aten.index.Tensor and any(map(_is_mask, args[1]))):
            self.obstacle = op
        if op is torch.ops.aten.lift_fresh.default:  # a literal, which the step may go on to change
            op, args = torch.ops.aten.clone.default, (result.clone(),)
        made = _buffers(result) - _buffers((args, kwargs))
        if made or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            self.calls.append(Call(op, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))))
            self.made |= made
        return result


_UNREPEATABLE = {
    getattr(torch.ops.aten, name).default for name in ("_local_scalar_dense", "equal", "nonzero", "masked_select")
}


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype == torch.bool


def _buffers(tree: Any) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)}


def _in_few_buffers(calls: list[Call], made: set[int], output: Tensor) -> tuple[list[Call], Tensor]:
    """Rewrite the calls and their output to share a few buffers, so that the step stays in the CPU's cache.

    Once a buffer has been read for the last time, it is reused for the next result of the same size.
    """
    last_use = {address: index for index, each in enumerate([*calls, output]) for address in _buffers(each)}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)

    def move(tensor: Tensor) -> Tensor:
        home = tensor.untyped_storage()
        if (address := home.data_ptr()) in made:
            if address not in homes:
                homes[address] = free[size].pop() if free[size := home.nbytes()] else torch.UntypedStorage(size)
            home = homes[address]
        return torch.empty(0, dtype=tensor.dtype).set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())

    moved = []
    for index, call in enumerate(calls):
        moved.append(tree_map_only(Tensor, move, call))
        for address in _buffers(call) & made:
            if last_use[address] == index:
                free[homes[address].nbytes()].append(homes[address])
    return moved, move(output)


def trace(update: GradientStep, example: Any) -> tuple[Tensor, GradientStep | str]:
    """Run one real gradient step while recording it.

    Returns the step's result, and either a function that replays the step or a text that says why it cannot be
    replayed. Any tensor that the step reads must from now on be changed only in place.
    """
    from brickyard.learner.trace_kernels import bind  # imported late, because it needs numba

    inputs = type(example)(*(tensor.clone() for tensor in example))
    with Recorder() as recorder:
        row = update(inputs)
    if recorder.obstacle:
        return row, f"what it does depends on its data, through {recorder.obstacle}"
    calls, output = _in_few_buffers(recorder.calls, recorder.made, row)
    kernels = [kernel for call in calls for kernel in bind(*call)]

    @torch.inference_mode()
    @np.errstate(all="ignore")  # stay silent like torch; the learner checks the results for non-finite values
    def replay(batch: Any) -> Tensor:
        torch._foreach_copy_(inputs, batch)
        for kernel in kernels:
            kernel()
        return output.clone()

    return row, replay


class TracedStep:
    """A gradient step that runs eagerly `EAGER_STEPS` times, and then from a recorded trace.

    If the step cannot be traced, it warns and stays eager.
    """

    def __init__(self, eager: GradientStep, warn: Callable[[str], None]) -> None:
        self._eager = eager
        self._warn = warn
        self._eager_steps_left = EAGER_STEPS
        self._traces: dict[tuple[torch.Size, ...], GradientStep] = {}

    def __call__(self, batch: Any) -> Tensor:
        if self._eager_steps_left:
            self._eager_steps_left -= 1
            return self._eager(batch)
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes in self._traces or len(self._traces) == MOST_SHAPES:
            return self._traces.get(shapes, self._eager)(batch)
        row, replay = trace(self._eager, batch)
        if isinstance(replay, str):
            self._warn(f"the update cannot be traced, so it runs eagerly and slower: {replay}")
            replay = self._eager
        self._traces[shapes] = replay
        return row
