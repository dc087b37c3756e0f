"""The matrix product's gradient in Numba: on BLAS, and in plain loops to show what they cost."""

import numpy as np

from gradmark.problems.jit import kernel
from gradmark.problems.point import Host


@kernel
def _sum_squares_and_double(product: Host) -> float:
    """Returns the loss, and leaves its cotangent in `product`."""
    total = 0.0
    for row in product:
        subtotal = product.dtype.type(0)
        for n in range(len(row)):
            subtotal += row[n] * row[n]
            row[n] += row[n]
        total += subtotal
    return total


@kernel
def blas_loss(W: Host, x: Host) -> float:
    return _sum_squares_and_double(W @ x)


@kernel
def blas_loss_and_gradient(W: Host, x: Host) -> tuple[float, Host]:
    product = W @ x
    return _sum_squares_and_double(product), product @ x.T


@kernel
def looped_loss_and_gradient(W: Host, x: Host) -> tuple[float, Host]:
    (rows, inner), columns = W.shape, x.shape[1]
    product = np.zeros((rows, columns), W.dtype)
    for m in range(rows):
        for k in range(inner):
            weight = W[m, k]
            for n in range(columns):
                product[m, n] += weight * x[k, n]
    loss = _sum_squares_and_double(product)
    gradient = np.empty_like(W)
    for m in range(rows):
        for k in range(inner):
            total = W.dtype.type(0)
            for n in range(columns):
                total += product[m, n] * x[k, n]
            gradient[m, k] = total
    return loss, gradient
