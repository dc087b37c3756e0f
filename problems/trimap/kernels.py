"""TriMap in Numba: one pass over the triplets, with no temporary of their length."""

import numpy as np

from gradmark.problems.jit import kernel
from gradmark.problems.point import Host


@kernel
def _distances(Y: Host, i: int, j: int, k: int) -> tuple[float, float]:
    a = b = Y.dtype.type(1)
    for d in range(Y.shape[1]):
        a += (Y[i, d] - Y[j, d]) ** 2
        b += (Y[i, d] - Y[k, d]) ** 2
    return a, b


@kernel
def loss(Y: Host, i: Host, j: Host, k: Host, w: Host) -> float:
    total = 0.0
    for t in range(len(w)):
        a, b = _distances(Y, i[t], j[t], k[t])
        total += w[t] * a / (a + b)
    return total / len(w)


@kernel
def loss_and_gradient(Y: Host, i: Host, j: Host, k: Host, w: Host) -> tuple[float, Host]:
    gradient = np.zeros_like(Y)
    total = 0.0
    factor = Y.dtype.type(2 / len(w))
    for t in range(len(w)):
        anchor, near, far = i[t], j[t], k[t]
        a, b = _distances(Y, anchor, near, far)
        share = w[t] / (a + b)
        total += share * a
        c = factor * share / (a + b)
        for d in range(Y.shape[1]):
            pull = c * b * (Y[anchor, d] - Y[near, d])
            push = c * a * (Y[anchor, d] - Y[far, d])
            gradient[anchor, d] += pull - push
            gradient[near, d] -= pull
            gradient[far, d] += push
    return total / len(w), gradient
