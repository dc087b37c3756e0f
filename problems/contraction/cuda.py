"""The contraction on a GPU: a block sums one entry of C, then writes that entry's gradient."""

import math

from numba import cuda, float32

from gradmark.problems.kernels import gpu
from gradmark.problems.types import Array


@cuda.jit(fastmath=True)
def _entries(
    W: Array, v: Array, strides: tuple[int, ...], columns: int, loss: Array, gradient: Array
) -> None:
    i, k = divmod(cuda.blockIdx.x, columns)
    start, part = i * strides[0] + k * strides[2], float32(0)
    for j in range(v.shape[0]):
        for at in range(cuda.threadIdx.x, v.shape[1], gpu.THREADS):
            part += W.flat[start + j * strides[1] + at * strides[3]] * v[j, at]
    C = gpu.block_sum(part)
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(loss, 0, C * C)
    for j in range(v.shape[0]):
        for at in range(cuda.threadIdx.x, v.shape[1], gpu.THREADS):
            gradient.flat[start + j * strides[1] + at * strides[3]] = 2 * C * v[j, at]


def loss_and_gradient(W: Array, v: Array, layout: str) -> tuple[Array, Array]:
    loss, gradient = gpu.results_like(W, cleared=False)
    strides = tuple(math.prod(W.shape[layout.index(axis) + 1 :]) for axis in "ijkl")
    rows, columns = (W.shape[layout.index(axis)] for axis in "ik")
    _entries[rows * columns, gpu.THREADS](W, v, strides, columns, loss, gradient)
    return loss, gradient
