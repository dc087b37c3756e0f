"""Lorenz-96 and its discrete adjoint in Numba.

A state is a row with two more entries at each end, copied from the other end, so that the loops
over it need no modulo and vectorise.
"""

import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels.jit import inlined, kernel

HALO = 2
AHEAD = (0.5, 0.5, 1.0, 0.0)  # how far each stage's velocity moves the next stage, in steps
WEIGHT = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


@inlined
def _wrap(rows: NumpyArray, at: int) -> None:
    n = rows.shape[1] - 2 * HALO
    for i in range(HALO):
        rows[at, i], rows[at, n + HALO + i] = rows[at, n + i], rows[at, HALO + i]


@kernel
def _integrate(start: NumpyArray, steps: int, forcing: float, stages: NumpyArray) -> NumpyArray:
    """The last state. `stages` holds as many of the latest stages as it has rows."""
    real, n = start.dtype.type, len(start)
    x, moved, at = start.copy(), start.copy(), 0
    for _ in range(steps):
        for i in range(n):
            stages[at, i + HALO] = x[i] = moved[i]
        for stage in range(4):
            _wrap(stages, at)
            ahead, weight = real(AHEAD[stage] / steps), real(WEIGHT[stage] / steps)
            s, at = stages[at], (at + 1) % len(stages)
            following = stages[at]
            for i in range(n):
                velocity = (s[i + 3] - s[i]) * s[i + 1] - s[i + 2] + real(forcing)
                moved[i] += weight * velocity
                following[i + HALO] = x[i] + ahead * velocity
    return moved


@kernel
def _distance(end: NumpyArray, target: NumpyArray) -> float:
    total = 0.0
    for i in range(len(end)):
        total += (end[i] - target[i]) ** 2
    return total


@kernel
def loss(start: NumpyArray, target: NumpyArray, steps: int, forcing: float) -> float:
    stages = np.empty((2, len(start) + 2 * HALO), start.dtype)
    return _distance(_integrate(start, steps, forcing, stages), target)


@kernel
def loss_and_gradient(
    start: NumpyArray, target: NumpyArray, steps: int, forcing: float
) -> tuple[float, NumpyArray]:
    real, n = start.dtype.type, len(start)
    stages = np.empty((4 * steps + 1, n + 2 * HALO), start.dtype)
    end = _integrate(start, steps, forcing, stages)
    gradient, after = np.empty_like(start), np.empty_like(start)
    for i in range(n):
        gradient[i] = 2 * (end[i] - target[i])
    cotangents = np.empty((2, n + 2 * HALO), start.dtype)  # of this stage's velocity, and the next
    for step in range(steps - 1, -1, -1):
        for i in range(n):
            after[i] = gradient[i]
            cotangents[1, i + HALO] = real(WEIGHT[3] / steps) * gradient[i]
        for stage in range(3, -1, -1):
            _wrap(cotangents, stage % 2)
            s, g, earlier = stages[4 * step + stage], cotangents[stage % 2], cotangents[~stage % 2]
            ahead, weight = real(AHEAD[stage - 1] / steps), real(WEIGHT[stage - 1] / steps)
            for i in range(n):
                pulled = g[i + 1] * s[i] - g[i + 4] * s[i + 3] - g[i + 2]
                pulled += g[i + 3] * (s[i + 4] - s[i + 1])
                gradient[i] += pulled
                earlier[i + HALO] = weight * after[i] + ahead * pulled
    return _distance(end, target), gradient
