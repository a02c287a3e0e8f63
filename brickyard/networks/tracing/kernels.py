"""Choosing the fastest way to repeat a recorded torch operation on fixed buffers.

On a few thousand numbers the overhead of the call dominates, and a numpy call takes a fifth as long as a torch call.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from brickyard.networks.tracing import loops
from brickyard.networks.tracing.products import bind_product

Kernel = Callable[[], Any]
UFUNCS = {
    **{name: getattr(np, name) for name in ("add", "abs", "exp", "log", "sqrt", "tanh", "reciprocal")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"minimum": np.minimum, "maximum": np.maximum, "logical_and": np.logical_and},
    **{"gt": np.greater, "ge": np.greater_equal, "lt": np.less, "le": np.less_equal, "eq": np.equal},
}
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
WITH_OUT = {*PRODUCTS, "gather", "sum", "mean", "add", "mul"}
# Torch's ordinary function or method of these names takes the same arguments, and a third as long to call.
WITH_FUNCTIONS = {*UFUNCS, *WITH_OUT, "addcmul", "amax", "amin", "argmax", "clamp", "logsumexp", "masked_fill"}
WITH_FUNCTIONS |= {"_fused_adam", "randn_like", "scalar_tensor", "scatter_add"}
FEW = 2**13  # the most elements for which numpy is preferred; with more, torch is as fast


def bind(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> list[Kernel]:
    """Return functions without arguments that, called in order, write `op(*args, **kwargs)` into `result`."""
    name = op.overloadpacket.__name__
    if name in ("_foreach_add_", "_foreach_mul_") and isinstance(args[1], Tensor | int | float):
        single = getattr(torch.ops.aten, name.removeprefix("_foreach_")).Tensor
        return [kernel for each in args[0] for kernel in bind(single, (each, args[1]), kwargs, each)]
    if name == "empty":
        return []
    if name == "_foreach_norm":
        single = torch.ops.aten.linalg_vector_norm.default
        pairs = zip(args[0], result, strict=True)
        return [kernel for each, out in pairs for kernel in bind(single, (each, *args[1:]), kwargs, out)]
    outputs = [each for each in tree_leaves(result) if each is not None]
    tensors = [each for each in tree_leaves((args, result)) if isinstance(each, Tensor)]
    plain = kwargs.get("alpha", 1) == 1 and kwargs.get("rounding_mode") is None
    if plain and outputs and all(each.dtype in (torch.float32, torch.bool) for each in tensors):
        if name in PRODUCTS and not kwargs and (product := bind_product(result, *args[-2:], *args[:-2])):
            return [product]
        arrays, outs = tree_map_only(Tensor, Tensor.numpy, (list(args), outputs))
        if kernels := _in_numpy(name.removesuffix("_"), arrays, *outs):
            return kernels
    usual = op
    if name.removesuffix("_") in WITH_FUNCTIONS:
        usual = getattr(torch._C._VariableFunctions, name, None) or getattr(Tensor, name)
    if op._schema.is_mutable:
        return [partial(usual, *args, **kwargs)]
    if name in WITH_OUT and len(args) > 1:
        return [partial(usual, *args, **kwargs, out=result)]
    if isinstance(result, Tensor):
        return [lambda: result.copy_(usual(*args, **kwargs))]
    return [lambda: torch._foreach_copy_(outputs, [each for each in usual(*args, **kwargs) if each is not None])]


def _in_numpy(name: str, args: list[Any], out: np.ndarray, *more: np.ndarray) -> list[Kernel]:
    """Return numpy or numba kernels for the named operation, or an empty list if torch should run it."""
    dense = all(each.flags.c_contiguous for each in (*args, out) if isinstance(each, np.ndarray))
    match name, args:
        case "tanh", [values] if dense:
            return [partial(loops.tanh, values.ravel(), out.ravel())]
        case _ if name in UFUNCS and len(args) == UFUNCS[name].nin and out.size <= FEW:
            return [partial(UFUNCS[name], *map(_operand, args), out=out)]
        case "rsub", [values, other]:
            return [partial(np.subtract, _operand(other), values, out)]
        case "pow", [np.ndarray() as values, int() | float() as power] if power in (1, 2):
            return [partial(np.square if power == 2 else np.positive, values, out)]
        case "clamp", [values, int() | float() | None as low, int() | float() | None as high] if dense:
            bounds = np.float32(-np.inf if low is None else low), np.float32(np.inf if high is None else high)
            return [partial(loops.clamp, values.ravel(), *bounds, out.ravel())]
        case "sum" | "mean", [values, *how] if (
            dense and values.dtype == np.float32 and (grid := _as_grid(values, *how))
        ):
            share = out.size / values.size if name == "mean" else 1.0
            return [partial(loops.add_up, values.reshape(grid), np.float32(share), out.reshape(grid[::2]))]
        case "sum" | "mean", [values, *how] if values.dtype == np.float32 and values.size <= FEW and out.size:
            axes, kept = tuple(how[0]) if how and how[0] else None, out.ndim == values.ndim
            divide = [partial(np.divide, out, _operand(values.size / out.size), out)] if name == "mean" else []
            return [partial(np.add.reduce, values, axes, None, out, kept), *divide]
        case "linalg_vector_norm", [values, *power] if dense and power in ([], [2]):
            return [partial(loops.norm, values.ravel(), out.ravel())]
        case "where", [condition, chosen, other]:
            return [partial(np.copyto, out, other), partial(np.copyto, out, chosen, where=condition)]
        case "cat" | "stack", [parts, *axis] if len({part.ndim for part in parts}) == 1:
            along = (axis or [0])[0]
            parts = parts if name == "cat" else [np.expand_dims(part, along) for part in parts]
            return [partial(np.concatenate, parts, along, out)]
        case "clone" | "_to_copy", [values]:
            return [partial(np.copyto, out, values, "unsafe")]
        case "ones_like" | "zeros_like", _:
            return [partial(out.fill, name == "ones_like")]
        case "relu", [values] if dense:
            in_place = values.ctypes.data == out.ctypes.data
            return [partial(loops.relu, out.ravel())] if in_place else _in_numpy("clamp", [values, 0, None], out)
        case "tanh_backward", [gradient, result] if dense and gradient.shape == result.shape:
            return [partial(loops.tanh_backward, gradient.ravel(), result.ravel(), out.ravel())]
        case "threshold_backward", [gradient, values, 0] if dense and gradient.shape == values.shape:
            return [partial(loops.relu_backward, gradient.ravel(), values.ravel(), out.ravel())]
        case "native_layer_norm", [values, [width], weight, bias, epsilon] if dense:
            rows, outputs = values.reshape(-1, width), (out.reshape(-1, width), *map(np.ravel, more))
            return [partial(loops.layer_norm, rows, _or(weight, 1, width), _or(bias, 0, width), epsilon, *outputs)]
        case "native_layer_norm_backward", [gradient, values, [width], mean, gain, weight, _, wanted] if dense:
            if wanted[0] and wanted[1] == wanted[2]:
                rows = (each.reshape(-1, width) for each in (gradient, values, out))
                sums = more or np.empty((2, width), np.float32)
                return [
                    partial(loops.layer_norm_backward, *rows, mean.ravel(), gain.ravel(), _or(weight, 1, width), *sums)
                ]
        case "native_batch_norm", [values, np.ndarray() as weight, np.ndarray() as bias, *others] if dense:
            means, variances, training, momentum, epsilon = others
            if values.ndim == 2 and means is not None:
                saved = more if training else np.empty((2, len(weight)), np.float32)
                numbers = np.float32(momentum if training else -1), np.float32(epsilon)
                return [partial(loops.batch_norm, values, weight, bias, means, variances, *numbers, out, *saved)]
        case "native_batch_norm_backward", [gradient, values, weight, _, _, mean, gain, True, _, [True, True, True]]:
            if dense and values.ndim == 2:
                return [partial(loops.batch_norm_backward, gradient, values, weight, mean, gain, out, *more)]
    return []


def _as_grid(values: np.ndarray, axes: list[int] | None = None, _: bool = False) -> tuple[int, int, int] | None:
    """Return the sizes before, along and after the axes, or None unless those are neighbours with something in them."""
    if not values.ndim or not values.size:
        return None
    along = sorted(axis % values.ndim for axis in axes or range(values.ndim))
    first, last = along[0], along[-1]
    sizes = values.shape[:first], values.shape[first : last + 1], values.shape[last + 1 :]
    return (math.prod(sizes[0]), math.prod(sizes[1]), math.prod(sizes[2])) if last - first < len(along) else None


def _operand(value: Any) -> np.ndarray:
    return value if isinstance(value, np.ndarray) else np.array(value, np.float32)


def _or(values: np.ndarray | None, default: float, width: int) -> np.ndarray:
    return np.full(width, default, np.float32) if values is None else values
