"""The mixture in Numba: blocks of points, stored by coordinate, and only Q's lower triangle."""

import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels.jit import kernel
from gradmark.problems.kernels.mathematics import exp
from gradmark.problems.kernels.softmax import to_shares

BLOCK = 256


@kernel
def _factors(q: NumpyArray, lower: NumpyArray) -> NumpyArray:
    components, d = q.shape
    Q = np.zeros((components, d, d), q.dtype)
    for k in range(components):
        at = 0
        for column in range(d):
            Q[k, column, column] = exp(q[k, column])
            for row in range(column + 1, d):
                Q[k, row, column] = lower[k, at]
                at += 1
    return Q


@kernel
def _centre(block: NumpyArray, mean: NumpyArray, centred: NumpyArray, count: int) -> None:
    for axis in range(len(mean)):
        shift = mean[axis]
        for p in range(count):
            centred[axis, p] = block[axis, p] - shift


@kernel
def _subtract_distances(
    Q: NumpyArray, centred: NumpyArray, score: NumpyArray, z: NumpyArray, count: int
) -> None:
    for row in range(len(Q)):
        for p in range(count):
            z[p] = 0
        for column in range(row + 1):
            weight = Q[row, column]
            for p in range(count):
                z[p] += weight * centred[column, p]
        for p in range(count):
            score[p] -= z.dtype.type(0.5) * z[p] * z[p]


@kernel
def _add_moments(
    shares: NumpyArray, centred: NumpyArray, moments: NumpyArray, weighted: NumpyArray, count: int
) -> None:
    """`moments` is Σ share·c·cᵀ for c = (centred, 1), as its lower triangle."""
    for row in range(len(centred)):
        for p in range(count):
            weighted[p] = shares[p] * centred[row, p]
        for column in range(row + 1):
            total = shares.dtype.type(0)
            for p in range(count):
                total += weighted[p] * centred[column, p]
            moments[row, column] += total


@kernel
def _from_moments(
    Q: NumpyArray,
    moments: NumpyArray,
    gamma: float,
    mu: NumpyArray,
    q: NumpyArray,
    lower: NumpyArray,
) -> None:
    """One component's gradient: Qᵀ·Q·Σ share·c for its mean, and γ²Q − Q·Σ share·c·cᵀ for Q."""
    d = len(Q)
    for row in range(d):
        pulled = 0.0
        for column in range(row + 1):
            pulled += Q[row, column] * moments[d, column]
        for column in range(row + 1):
            mu[column] += Q[row, column] * pulled
            slope = gamma**2 * Q[row, column]
            for at in range(row + 1):
                slope -= Q[row, at] * moments[max(at, column), min(at, column)]
            if column == row:
                q[row] += slope * Q[row, row] + moments[d, d]
            else:
                lower[column * (2 * d - column - 1) // 2 + row - column - 1] = slope


@kernel
def objective(
    alpha: NumpyArray,
    mu: NumpyArray,
    q: NumpyArray,
    lower: NumpyArray,
    x: NumpyArray,
    m: int,
    gamma: float,
    with_gradient: bool,
) -> tuple[float, tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]]:
    """Less its constant. Without `with_gradient`, the gradient is not filled in."""
    (components, d), Q = mu.shape, _factors(q, lower)
    block, centred = np.empty((d, BLOCK), x.dtype), np.ones((d + 1, BLOCK), x.dtype)
    scores, scratch = np.empty((components, BLOCK), x.dtype), np.empty((2, BLOCK), x.dtype)
    moments = np.zeros((components, d + 1, d + 1))
    value = 0.0
    for start in range(0, len(x), BLOCK):
        count = min(BLOCK, len(x) - start)
        for p in range(count):
            for axis in range(d):
                block[axis, p] = x[start + p, axis]
        for k in range(components):
            _centre(block, mu[k], centred, count)
            scores[k].fill(alpha[k] + q[k].sum())
            _subtract_distances(Q[k], centred, scores[k], scratch[0], count)
        value += to_shares(scores, count, scratch[0], scratch[1])
        for k in range(components if with_gradient else 0):
            _centre(block, mu[k], centred, count)
            _add_moments(scores[k], centred, moments[k], scratch[0], count)

    weights = alpha.copy().reshape(components, 1)
    value -= len(x) * to_shares(weights, 1, scratch[0], scratch[1])
    gradient = np.empty_like(alpha), np.zeros_like(mu), np.full_like(q, -m), np.empty_like(lower)
    for k in range(components):
        value -= m * q[k].sum()
        for entry in Q[k].ravel():
            value += 0.5 * gamma**2 * entry * entry
        if with_gradient:
            gradient[0][k] = moments[k, d, d] - len(x) * weights[k, 0]
            _from_moments(Q[k], moments[k], gamma, gradient[1][k], gradient[2][k], gradient[3][k])
    return value, gradient
