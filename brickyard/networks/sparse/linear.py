"""A linear layer between two ReLUs that skips the units which are zero in the whole batch. Often most of them are.

The forward pass reads the weights in place. For a small batch, gathering them for a BLAS call would cost as much as it
saves.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from brickyard.core.jit import compiled, inlined
from brickyard.networks.sparse.simd import add_scaled, load, store
from brickyard.networks.sparse.threads import shares, together

# A product is summed in tiles of ROWS x NARROW floats (twelve AVX2 registers) or ROWS x WIDE (twelve of AVX-512).
ROWS, NARROW, WIDE = 6, 16, 32
HAS_AVX512 = bool(torch.cpu.get_capabilities().get("avx512_f"))
CACHED_FLOATS = 2**16  # this many floats of the right-hand matrix stay in the L2 cache
PRODUCTS_PER_THREAD = 2**22  # fewer multiplications are not worth waking a thread for
unsigned: Any = np.uint64  # with an unsigned index, numba skips its check for negative indices


class Matrix(NamedTuple):
    """A 2-D array as flat data and strides, so that an array and its transpose have the same type in numba.

    `down` and `across` are the strides between rows and between columns, in elements.
    """

    flat: np.ndarray
    down: int
    across: int
    columns: int


class SparseLinear(torch.autograd.Function):
    """Computes `inputs @ weight.T + bias` for inputs [B, I], skipping the inputs that are zero in the whole batch.

    The backward pass skips the outputs whose gradient is zero in the whole batch.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        outputs = inputs.new_empty(len(inputs), len(weight))
        given, weights, found = _arrays(inputs, weight, outputs)
        _product(weights, given.T, found.T, np.arange(len(weights)), np.flatnonzero((given != 0).any(0)))
        return outputs.add_(bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        inputs, weight = context.saved_tensors
        d_inputs, d_weight = inputs.new_empty(inputs.shape), weight.new_empty(weight.shape)
        given, weights, by_unit, d_given, d_weights = _arrays(inputs, weight, gradient.T, d_inputs, d_weight)
        live, samples = (by_unit != 0).any(1), np.arange(len(given))
        d_weights[~live] = 0
        _product(by_unit, given, d_weights, np.flatnonzero(live), samples)
        _product(gradient.contiguous().numpy(), weights, d_given, samples, np.flatnonzero(live))
        return d_inputs, d_weight, gradient.sum(0)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]


def _product(left: np.ndarray, right: np.ndarray, found: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> None:
    """Compute `found[rows] = left[rows][:, terms] @ right[terms]`."""
    lanes = WIDE if HAS_AVX512 and right.shape[1] > NARROW else NARROW
    packed = torch.empty(-(-right.shape[1] // lanes), len(terms), lanes).numpy()  # torch aligns it to cache lines
    _pack(_matrix(right), terms, packed)
    work = partial(_multiply, _matrix(left), terms, packed, _matrix(found))
    least = max(ROWS, PRODUCTS_PER_THREAD // (packed.size + 1))
    together(work, [rows[share] for share in shares(len(rows), least)])


def _matrix(array: np.ndarray) -> Matrix:
    down, across = (stride // array.itemsize for stride in array.strides)
    return Matrix(array.ravel("K"), down, across, array.shape[1])


@compiled
def _pack(right: Matrix, terms: np.ndarray, packed: np.ndarray) -> None:
    """Copy the rows `terms` of `right` into `packed` [groups of columns, terms, lanes].

    The last group is padded by repeating the last column.
    """
    flat, down, across, columns = right
    lanes = packed.shape[2]
    for group in range(len(packed)):
        for k in range(len(terms)):
            if across == 1 and (group + 1) * lanes <= columns:
                for lane in range(0, lanes, NARROW):
                    piece = load(flat, terms[k] * down + group * lanes + lane, NARROW)
                    store(packed, (group * len(terms) + k) * lanes + lane, piece)
            else:
                for lane in range(lanes):
                    column = min(group * lanes + lane, columns - 1)
                    packed[group, k, lane] = flat[unsigned(terms[k] * down + column * across)]


@compiled
def _multiply(left: Matrix, terms: np.ndarray, packed: np.ndarray, found: Matrix, rows: np.ndarray) -> None:
    if packed.shape[2] == WIDE:
        _multiply_tiles(left, terms, packed, found, rows, WIDE)
    else:
        _multiply_tiles(left, terms, packed, found, rows, NARROW)


@inlined
def _multiply_tiles(
    left: Matrix, terms: np.ndarray, packed: np.ndarray, found: Matrix, rows: np.ndarray, lanes: int
) -> None:
    """Compute the given `rows` of the product, in tiles of `ROWS` x `lanes`. No index is bounds-checked."""
    flat, offsets = left.flat, (terms * left.across).view(np.uint64)
    cached = CACHED_FLOATS // (len(terms) * lanes + 1) + 1
    zeros, sums, starts = np.zeros(lanes, np.float32), np.empty((ROWS, lanes), np.float32), np.empty(ROWS, np.uint64)
    results, down, across, columns = found
    for first_group in range(0, len(packed), cached):
        for first in range(0, len(rows), ROWS):
            for row in range(ROWS):  # the last tile is padded by repeating the last row
                starts[row] = rows[min(first + row, len(rows) - 1)] * left.down
            for group in range(first_group, min(first_group + cached, len(packed))):
                a = b = c = d = e = f = load(zeros, 0, lanes)
                for k in range(len(terms)):
                    right, offset = load(packed, (group * len(terms) + k) * lanes, lanes), offsets[k]
                    a = add_scaled(a, flat[starts[0] + offset], right)
                    b = add_scaled(b, flat[starts[1] + offset], right)
                    c = add_scaled(c, flat[starts[2] + offset], right)
                    d = add_scaled(d, flat[starts[3] + offset], right)
                    e = add_scaled(e, flat[starts[4] + offset], right)
                    f = add_scaled(f, flat[starts[5] + offset], right)
                for row, total in enumerate((a, b, c, d, e, f)):
                    store(sums, row * lanes, total)
                filled = min(lanes, columns - group * lanes)
                for row in range(min(ROWS, len(rows) - first)):
                    at = rows[first + row] * down + group * lanes * across
                    if across == 1 and filled == lanes:
                        store(results, at, load(sums, row * lanes, lanes))
                    else:
                        for lane in range(filled):
                            results[unsigned(at + lane * across)] = sums[row, lane]
