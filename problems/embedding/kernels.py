"""The embedding in Numba: element-wise loops, which vectorise and allocate nothing a row."""

import numpy as np

from gradmark.problems.jit import kernel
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


@kernel
def loss_and_gradient(table: Host, index: Host, upstream: Host) -> tuple[float, Host]:
    gradient = np.zeros_like(table)
    for b, t in np.ndindex(index.shape):
        row, addend = gradient[index[b, t]], upstream[b, t]
        for d in range(len(row)):
            row[d] += addend[d]
    total = 0.0
    for r in range(len(table)):  # the loss is linear in the table
        subtotal = table.dtype.type(0)
        for d in range(table.shape[1]):
            subtotal += table[r, d] * gradient[r, d]
        total += subtotal
    return total, gradient
