"""Recording the torch operations that a function runs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEPENDS_ON_DATA = {
    getattr(torch.ops.aten, name).default for name in ("_local_scalar_dense", "equal", "nonzero", "masked_select")
}


class Call(NamedTuple):
    """One recorded torch operation, with its arguments and its result."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class Recorder(TorchDispatchMode):
    """Records the torch operations that run inside it, except views, which compute nothing.

    It keeps every tensor alive, so that an address identifies one buffer. `made` holds the addresses of the buffers
    that the operations allocated. `obstacle` is an operation that makes the function depend on its data, if one ran.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.made: set[int] = set()
        self.obstacle: Any = None
        self._literals: dict[int, bytes] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes a second

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op in DEPENDS_ON_DATA or (op is torch.ops.aten.index.Tensor and any(map(_is_mask, args[1]))):
            self.obstacle = op
        if op is torch.ops.aten.lift_fresh.default:  # a literal, which the function may go on to change
            op, args = torch.ops.aten.clone.default, (result.clone(),)
            self._literals[_address(args[0])] = args[0].cpu().flatten().view(torch.uint8).numpy().tobytes()
        made = buffers(result) - buffers((args, kwargs))
        if made or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            self.calls.append(Call(op, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))))
            self.made |= made
        return result

    def outline(self, inputs: Iterable[Tensor]) -> list[Any]:
        """Describe the calls in a form that is equal for two recordings only if a replay of one can stand for both."""
        passing = self.made | buffers(list(inputs))

        def in_outline(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return repr(leaf)
            return leaf.shape, None if (address := _address(leaf)) in passing else self._literals.get(address, address)

        return [(call.op, *map(in_outline, tree_leaves((call.args, call.kwargs)))) for call in self.calls]


def buffers(tree: Any) -> set[int]:
    """Return the addresses of the memory that the tensors in a nest of containers are views of."""
    return {_address(leaf) for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)}


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype == torch.bool
