"""Matrix products for a trace, on one thread.

The BLAS in torch uses only half the width of an AMD CPU's vectors, and is slow for a thin matrix such as a head's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brickyard.core.jit import compiled, inlined
from brickyard.networks.simd import add_scaled, dot, load, load_first, store, store_first
from brickyard.networks.tracing.loops import jit

# A product is summed in tiles of ROWS x NARROW floats (twelve AVX2 registers) or ROWS x WIDE (twelve of AVX-512).
ROWS, NARROW, WIDE = 6, 16, 32
TERMS = 128  # of each sum at a time, so that the right-hand matrix's part stays in the nearest cache
MOST_COLUMNS = 1024  # beyond this it does not
THIN = 4  # with so few columns, most of a tile would be padding
HAS_AVX2, HAS_AVX512 = (bool(torch.cpu.get_capabilities().get(name)) for name in ("avx2", "avx512_f"))
unsigned: Any = np.uint64  # with an unsigned index, numba skips its check for negative indices


def bind_product(out: Tensor, left: Tensor, right: Tensor, added: Tensor | None = None) -> Callable[[], None] | None:
    """Return a function that writes `left @ right + added` to `out`, or None if torch is the better choice."""
    columns = out.shape[-1]
    if not (HAS_AVX2 and torch.get_num_threads() == 1 and out.is_contiguous()):
        return None
    has_added = added is not None
    added = (out.new_zeros(columns) if added is None else added).expand_as(out)
    if columns > MOST_COLUMNS or 0 in (left.numel(), columns) or (added.stride(-1) != 1 and columns > 1):
        return None
    left, right, added, out = (
        each.view(1, *each.shape) if each.dim() == 2 else each for each in (left, right, added, out)
    )
    if columns <= THIN and left.stride(-1) == 1 and left.shape[-1] >= NARROW:
        sizes = np.array([left.shape, left.stride(), right.stride(), added.stride(), out.shape])
        return partial(multiply_thin, *map(_flat, (left, right, added, out)), sizes, np.empty(right[0].numel(), "f4"))
    if columns <= THIN and left.stride(-2) == 1 and left.shape[-2] >= NARROW and not has_added:
        turned = out.new_empty(out.mT.shape)
        if product := bind_product(turned, right.mT, left.mT):
            return partial(_turned_back, product, turned.mT.numpy(), out.numpy())
    lanes = WIDE if HAS_AVX512 and columns > NARROW else NARROW
    packed = out.new_zeros(-(-columns // lanes), TERMS, lanes).numpy()  # torch aligns it to cache lines
    sizes = np.array([(*left.shape[:2], columns), left.stride(), right.stride(), (*added.stride()[:2], left.shape[2])])
    return partial(multiply, *map(_flat, (left, right, added, out)), sizes, packed)


def _turned_back(product: Callable[[], None], turned: np.ndarray, out: np.ndarray) -> None:
    product()
    np.copyto(out, turned)


def _flat(tensor: Tensor) -> np.ndarray:
    """Return a tensor's memory, from its first element on."""
    return tensor.new_empty(0).set_(tensor.untyped_storage()).numpy()[tensor.storage_offset() :]


@inlined
def _pack(right: np.ndarray, start: int, down: int, across: int, terms: int, columns: int, packed: np.ndarray) -> None:
    """Copy `terms` rows of a matrix into `packed` [groups of columns, TERMS, lanes]."""
    lanes = packed.shape[2]
    for group in range(len(packed)):
        first, filled = start + group * lanes * across, min(lanes, columns - group * lanes)
        if across == 1 and filled == lanes:
            for k in range(terms):
                for lane in range(0, lanes, NARROW):
                    store(packed, (group * TERMS + k) * lanes + lane, load(right, first + k * down + lane, NARROW))
        else:
            for k in range(terms):
                for lane in range(filled):
                    packed[group, k, lane] = right[unsigned(first + k * down + lane * across)]


@inlined
def _multiply(
    left: np.ndarray,
    right: np.ndarray,
    added: np.ndarray,
    out: np.ndarray,
    sizes: np.ndarray,
    packed: np.ndarray,
    lanes: int,
) -> None:
    batches, rows, columns, total = sizes[0, 0], sizes[0, 1], sizes[0, 2], sizes[3, 2]
    across, down, along = sizes[1, 0], sizes[1, 1], sizes[1, 2]
    for batch in range(batches):
        for done in range(0, total, TERMS):
            terms = min(TERMS, total - done)
            _pack(right, batch * sizes[2, 0] + done * sizes[2, 1], sizes[2, 1], sizes[2, 2], terms, columns, packed)
            before = out if done else added
            start, step = (batch * rows * columns, columns) if done else (batch * sizes[3, 0], sizes[3, 1])
            for first in range(0, rows, ROWS):
                last = rows - 1  # the last tile is padded by repeating the last row
                r0, r1, r2 = first, min(first + 1, last), min(first + 2, last)
                r3, r4, r5 = min(first + 3, last), min(first + 4, last), min(first + 5, last)
                for group in range(len(packed)):
                    count, at = min(lanes, columns - group * lanes), start + group * lanes
                    a, b = (
                        load_first(before, at + r0 * step, count, lanes),
                        load_first(before, at + r1 * step, count, lanes),
                    )
                    c, d = (
                        load_first(before, at + r2 * step, count, lanes),
                        load_first(before, at + r3 * step, count, lanes),
                    )
                    e, f = (
                        load_first(before, at + r4 * step, count, lanes),
                        load_first(before, at + r5 * step, count, lanes),
                    )
                    for k in range(terms):
                        term = load(packed, (group * TERMS + k) * lanes, lanes)
                        at = batch * across + (done + k) * along
                        a = add_scaled(a, left[unsigned(at + r0 * down)], term)
                        b = add_scaled(b, left[unsigned(at + r1 * down)], term)
                        c = add_scaled(c, left[unsigned(at + r2 * down)], term)
                        d = add_scaled(d, left[unsigned(at + r3 * down)], term)
                        e = add_scaled(e, left[unsigned(at + r4 * down)], term)
                        f = add_scaled(f, left[unsigned(at + r5 * down)], term)
                    at = batch * rows * columns + group * lanes
                    store_first(out, at + r0 * columns, count, a), store_first(out, at + r1 * columns, count, b)
                    store_first(out, at + r2 * columns, count, c), store_first(out, at + r3 * columns, count, d)
                    store_first(out, at + r4 * columns, count, e), store_first(out, at + r5 * columns, count, f)


@partial(compiled, _nrt=False)  # counting references to the arrays would take as long as the arithmetic
def multiply(
    left: np.ndarray, right: np.ndarray, added: np.ndarray, out: np.ndarray, sizes: np.ndarray, packed: np.ndarray
) -> None:
    """Compute a batch of products on flat arrays. No index is bounds-checked.

    The rows of `sizes` are the shape of `out`, the strides of `left`, those of `right`, and the first two strides of
    `added` followed by the number of terms in a sum.
    """
    if packed.shape[2] == WIDE:
        _multiply(left, right, added, out, sizes, packed, WIDE)
    else:
        _multiply(left, right, added, out, sizes, packed, NARROW)


@jit
def multiply_thin(
    left: np.ndarray, right: np.ndarray, added: np.ndarray, out: np.ndarray, sizes: np.ndarray, column: np.ndarray
) -> None:
    """Do `multiply` by one dot product for each result. `column` is room for `right`, transposed.

    The rows of `sizes` are the shape of `left`, the strides of `left`, `right` and `added`, and the shape of `out`.
    """
    batches, rows, terms = sizes[0, 0], sizes[0, 1], sizes[0, 2]
    columns = sizes[4, 2]
    for batch in range(batches):
        for c in range(columns):
            for k in range(terms):
                column[c * terms + k] = right[batch * sizes[2, 0] + k * sizes[2, 1] + c * sizes[2, 2]]
        for row in range(rows):
            start = batch * sizes[1, 0] + row * sizes[1, 1]
            for c in range(columns):
                total = added[unsigned(batch * sizes[3, 0] + row * sizes[3, 1] + c * sizes[3, 2])]
                for k in range(0, terms, WIDE):
                    total += dot(
                        load_first(left, start + k, terms - k, WIDE), load_first(column, c * terms + k, terms - k, WIDE)
                    )
                out[unsigned((batch * rows + row) * columns + c)] = total
