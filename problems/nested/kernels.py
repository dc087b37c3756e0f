"""The nested gradient in Numba: four sums over the points for each hidden unit, and no arrays."""

import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels.jit import inlined, kernel
from gradmark.problems.kernels.mathematics import exp_of_negative

BLOCK = 2048  # points, which stay in the first cache while the units take turns


@inlined
def _tanh_and_slope(z: float, one: float) -> tuple[float, float]:
    decay = exp_of_negative(-abs(z + z))
    share = one / (one + decay)
    tanh, half = (one - decay) * share, share + share
    return -tanh if z < 0 else tanh, decay * half * half


@kernel
def _sums(W1: NumpyArray, b1: NumpyArray, x: NumpyArray, with_bends: bool) -> NumpyArray:
    """For each unit: Σ tanh′, then Σ tanh·tanh′ times 1, x₀ and x₁."""
    real, sums = x.dtype.type, np.zeros((len(b1), 4))
    for start in range(0, len(x), BLOCK):
        first, second = x[start : start + BLOCK, 0].copy(), x[start : start + BLOCK, 1].copy()
        for unit in range(len(b1)):
            w0, w1, bias = W1[0, unit], W1[1, unit], b1[unit]
            slopes = bends = by_first = by_second = real(0)
            for p in range(len(first)):
                tanh, slope = _tanh_and_slope(first[p] * w0 + second[p] * w1 + bias, real(1))
                slopes += slope
                if with_bends:
                    bends += tanh * slope
                    by_first += tanh * slope * first[p]
                    by_second += tanh * slope * second[p]
            for at, total in enumerate((slopes, bends, by_first, by_second)):
                sums[unit, at] += total
    return sums


@kernel
def loss(W1: NumpyArray, b1: NumpyArray, W2: NumpyArray, x: NumpyArray) -> float:
    sums, total = _sums(W1, b1, x, False), 0.0
    for unit in range(len(b1)):
        total += sums[unit, 0] * (W1[0, unit] + W1[1, unit]) * W2[unit].sum()
    return total


@kernel
def loss_and_gradient(
    W1: NumpyArray, b1: NumpyArray, W2: NumpyArray, x: NumpyArray
) -> tuple[float, NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
    sums, total = _sums(W1, b1, x, True), 0.0
    for_W1, for_b1, for_W2 = np.empty_like(W1), np.empty_like(b1), np.empty_like(W2)
    for unit in range(len(b1)):
        into, out, slopes = W1[0, unit] + W1[1, unit], W2[unit].sum(), sums[unit, 0]
        total += slopes * into * out
        for_b1[unit] = -2 * into * out * sums[unit, 1]
        for axis in range(2):
            for_W1[axis, unit] = slopes * out - 2 * into * out * sums[unit, 2 + axis]
        for_W2[unit] = slopes * into
    return total, for_W1, for_b1, for_W2, np.zeros(W2.shape[1], W2.dtype)
