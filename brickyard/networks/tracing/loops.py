"""Numba loops for the operations of a trace that numpy lacks, or that numpy and torch do slowly."""

from functools import partial

import numpy as np

from brickyard.core.jit import compiled
from brickyard.networks.simd import add_scaled, load, store

# Up to TANH_FLAT, tanh(x) / x is within 3e-8 of the ratio of these polynomials in x squared, which are a minimax fit.
TANH_ABOVE = tuple(map(np.float32, (1.34198304e-08, 2.06612705e-05, 0.00349899664, 0.133839808, 1)))
TANH_BELOW = tuple(map(np.float32, (7.8047334e-07, 0.000329103924, 0.0258902086, 0.467173023, 1)))
TANH_FLAT = np.float32(9)
jit = partial(compiled, fastmath={"reassoc", "contract", "nsz"}, _nrt=False)


@jit
def norm(values: np.ndarray, out: np.ndarray) -> None:
    squares = np.float32(0)
    for i in range(len(values)):
        squares += values[i] * values[i]
    out[0] = np.sqrt(squares)


@jit
def add_up(values: np.ndarray, share: float, out: np.ndarray) -> None:
    """Write `share` of the sums of `values` [A, B, C] over their middle axis to `out` [A, C]."""
    count, along, width = values.shape
    for a in range(count):
        if width % 32:
            for c in range(width):
                total = np.float32(0)
                for b in range(along):
                    total += values[a, b, c]
                out[a, c] = total * share
            continue
        for c in range(0, width, 32):
            out[a, c : c + 32] = 0
            totals = load(out, a * width + c, 32)
            for b in range(along):
                totals = add_scaled(totals, share, load(values, (a * along + b) * width + c, 32))
            store(out, a * width + c, totals)


@jit
def clamp(values: np.ndarray, low: float, high: float, out: np.ndarray) -> None:
    for i in range(len(out)):
        value = low if values[i] < low else values[i]
        out[i] = high if value > high else value


@jit
def tanh(values: np.ndarray, out: np.ndarray) -> None:
    """Write tanh to float32's precision. Without AVX-512, numpy and torch take ten times as long."""
    one = np.float32(1)
    for i in range(len(out)):
        value = -TANH_FLAT if values[i] < -TANH_FLAT else values[i]
        value = TANH_FLAT if value > TANH_FLAT else value
        square, above, below = value * value, np.float32(0), np.float32(0)
        for power in range(len(TANH_ABOVE)):
            above, below = above * square + TANH_ABOVE[power], below * square + TANH_BELOW[power]
        value = value * above / below
        value = -one if value < -one else value
        out[i] = one if value > one else value


@jit
def tanh_backward(gradient: np.ndarray, result: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = gradient[i] - gradient[i] * result[i] * result[i]


@jit
def relu(values: np.ndarray) -> None:
    """Apply ReLU in place. A choice would compile to a masked store, which without AVX-512 is slow on AMD's CPUs."""
    for i in range(len(values)):
        values[i] *= np.float32(values[i] > 0)


@jit
def relu_backward(gradient: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        passed = gradient[i]
        out[i] = np.float32(0) if values[i] <= 0 else passed


@jit
def layer_norm(
    rows: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    epsilon: float,
    out: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Write the LayerNorm of `rows` [count, width] to `out`.

    For the backward pass, `means` and `gains` [count] receive each row's mean and inverse standard deviation.
    """
    count, width = rows.shape
    share = np.float32(1 / width)
    for row in range(count):
        total = np.float32(0)
        for i in range(width):
            total += rows[row, i]
        means[row] = total * share
    for row in range(count):
        mean, squares = means[row], np.float32(0)
        for i in range(width):
            squares += (rows[row, i] - mean) * (rows[row, i] - mean)
        gains[row] = squares * share + epsilon
    for row in range(count):
        gains[row] = np.float32(1) / np.sqrt(gains[row])
    for row in range(count):
        mean, gain = means[row], gains[row]
        for i in range(width):
            out[row, i] = (rows[row, i] - mean) * gain * weight[i] + bias[i]


@jit
def layer_norm_backward(
    gradient: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
    weight: np.ndarray,
    to_weight: np.ndarray,
    to_bias: np.ndarray,
) -> None:
    """Write the gradients of LayerNorm's input, weight and bias to `out`, `to_weight` and `to_bias`."""
    count, width = rows.shape
    share = np.float32(1 / width)
    to_weight[:] = to_bias[:] = 0
    for row in range(count):
        mean, gain, total, along = means[row], gains[row], np.float32(0), np.float32(0)
        for i in range(width):
            total += gradient[row, i] * weight[i]
            along += gradient[row, i] * weight[i] * (rows[row, i] - mean)
        total, along = total * share, along * share * gain * gain
        for i in range(width):
            out[row, i] = gain * (gradient[row, i] * weight[i] - total - (rows[row, i] - mean) * along)
        for i in range(width):
            to_weight[i] += gradient[row, i] * (rows[row, i] - mean) * gain
            to_bias[i] += gradient[row, i]


@jit
def batch_norm(
    rows: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    running_means: np.ndarray,
    running_variances: np.ndarray,
    momentum: float,
    epsilon: float,
    out: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Write the batch normalisation of `rows` [count, width] to `out`, and update the running statistics.

    With a negative `momentum` it normalises by those instead. `means` and `gains` are as for `layer_norm`, by column.
    """
    count, width = rows.shape
    share = np.float32(1 / count)
    for i in range(width):
        means[i], gains[i] = (
            (running_means[i], running_variances[i]) if momentum < 0 else (np.float32(0), np.float32(0))
        )
    if momentum >= 0:
        for row in range(count):
            for i in range(width):
                means[i] += share * rows[row, i]
        for row in range(count):
            for i in range(width):
                gains[i] += share * (rows[row, i] - means[i]) * (rows[row, i] - means[i])
        for i in range(width):
            running_means[i] += momentum * (means[i] - running_means[i])
            running_variances[i] += momentum * (gains[i] * count / (count - 1) - running_variances[i])
    for i in range(width):
        gains[i] = np.float32(1) / np.sqrt(gains[i] + epsilon)
    for row in range(count):
        for i in range(width):
            out[row, i] = (rows[row, i] - means[i]) * gains[i] * weight[i] + bias[i]


@jit
def batch_norm_backward(
    gradient: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
    out: np.ndarray,
    to_weight: np.ndarray,
    to_bias: np.ndarray,
) -> None:
    """Write the gradients of batch normalisation's input, weight and bias to `out`, `to_weight` and `to_bias`."""
    count, width = rows.shape
    share = np.float32(1 / count)
    to_weight[:] = to_bias[:] = 0
    for row in range(count):
        for i in range(width):
            to_weight[i] += gradient[row, i] * (rows[row, i] - means[i]) * gains[i]
            to_bias[i] += gradient[row, i]
    for row in range(count):
        for i in range(width):
            usual = share * (to_bias[i] + (rows[row, i] - means[i]) * gains[i] * to_weight[i])
            out[row, i] = (gradient[row, i] - usual) * gains[i] * weight[i]
