"""The mixture in Numba: blocks of points, and no work for a component that is switched off."""

import math

import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels.jit import kernel
from gradmark.problems.kernels.mathematics import exp
from gradmark.problems.kernels.softmax import to_shares

BLOCK = 256


@kernel
def likelihood(
    logits: NumpyArray,
    means: NumpyArray,
    log_scales: NumpyArray,
    mask: NumpyArray,
    x: NumpyArray,
    with_gradient: bool,
) -> tuple[float, tuple[NumpyArray, NumpyArray, NumpyArray]]:
    real, on, count = x.dtype.type, np.empty(len(mask), np.intp), 0
    for k in range(len(mask)):
        on[count] = k
        count += mask[k]
    scores, scratch = np.empty((count, BLOCK), x.dtype), np.empty((2, BLOCK), x.dtype)
    sharpness, moments = np.empty(count, x.dtype), np.zeros((count, 3))  # Σ share·(1, z, z²)
    weights = np.empty((count, 1), x.dtype)
    for at in range(count):
        weights[at, 0], sharpness[at] = logits[on[at]], exp(-log_scales[on[at]])
    value = -len(x) * (to_shares(weights, 1, scratch[0], scratch[1]) + 0.5 * math.log(2 * math.pi))

    for start in range(0, len(x), BLOCK):
        block = x[start : start + BLOCK]
        for at in range(count):
            height, mean, sharp = logits[on[at]] - log_scales[on[at]], means[on[at]], sharpness[at]
            for p in range(len(block)):
                z = (block[p] - mean) * sharp
                scores[at, p] = height - real(0.5) * z * z
        value += to_shares(scores, len(block), scratch[0], scratch[1])
        for at in range(count if with_gradient else 0):
            mean, sharp = means[on[at]], sharpness[at]
            shares = first = second = real(0)
            for p in range(len(block)):
                z = (block[p] - mean) * sharp
                shares += scores[at, p]
                first += scores[at, p] * z
                second += scores[at, p] * z * z
            for power, total in enumerate((shares, first, second)):
                moments[at, power] += total

    gradient = np.zeros_like(logits), np.zeros_like(means), np.zeros_like(log_scales)
    for at in range(count):
        gradient[0][on[at]] = moments[at, 0] - len(x) * weights[at, 0]
        gradient[1][on[at]] = moments[at, 1] * sharpness[at]
        gradient[2][on[at]] = moments[at, 2] - moments[at, 0]
    return value, gradient
