"""The embedding in Numba: element-wise loops, which vectorise and allocate nothing a row."""

import numpy as np

from gradmark.problems.jit import inlined, kernel
from gradmark.problems.point import Host


@kernel
def loss(table: Host, index: Host, upstream: Host) -> float:
    total = 0.0
    for b, t in np.ndindex(index.shape):
        row, addend = table[index[b, t]], upstream[b, t]
        subtotal = table.dtype.type(0)
        for d in range(len(row)):
            subtotal += row[d] * addend[d]
        total += subtotal
    return total


@inlined
def _scatter(vocab: int, index: Host, upstream: Host, factor: float) -> Host:
    gradient = np.zeros((vocab, upstream.shape[2]), upstream.dtype)
    for b, t in np.ndindex(index.shape):
        row, addend = gradient[index[b, t]], upstream[b, t]
        for d in range(len(row)):
            row[d] += factor * addend[d]
    return gradient


@kernel
def pull_back(vocab: int, index: Host, upstream: Host, cotangent: Host) -> Host:
    return _scatter(vocab, index, upstream, cotangent[()])


@kernel
def loss_and_gradient(table: Host, index: Host, upstream: Host) -> tuple[float, Host]:
    gradient = _scatter(len(table), index, upstream, table.dtype.type(1))
    total = 0.0
    for r in range(len(table)):  # the loss is linear in the table
        subtotal = table.dtype.type(0)
        for d in range(table.shape[1]):
            subtotal += table[r, d] * gradient[r, d]
        total += subtotal
    return total, gradient
