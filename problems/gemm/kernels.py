"""The matrix product's gradient in Numba: on BLAS, and in plain loops to show what they cost."""

import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels.jit import kernel

BLOCK = 4096  # summed in the array's own type, and the blocks in float64


@kernel
def _sum_squares_and_double(product: NumpyArray) -> float:
    """Returns the loss, and leaves its cotangent in `product`."""
    total, entries = 0.0, product.ravel()
    for start in range(0, len(entries), BLOCK):
        block, subtotal = entries[start : start + BLOCK], product.dtype.type(0)
        for n in range(len(block)):
            subtotal += block[n] * block[n]
            block[n] += block[n]
        total += subtotal
    return total


@kernel
def blas_loss(W: NumpyArray, x: NumpyArray) -> float:
    return _sum_squares_and_double(W @ x)


@kernel
def blas_loss_and_gradient(W: NumpyArray, x: NumpyArray) -> tuple[float, NumpyArray]:
    product = W @ x
    return _sum_squares_and_double(product), product @ x.T


@kernel
def looped_loss_and_gradient(W: NumpyArray, x: NumpyArray) -> tuple[float, NumpyArray]:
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
