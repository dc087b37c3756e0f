"""What the CUDA kernels share. They use nothing that Numba's simulator lacks."""

from typing import Any

import numpy as np
from numba import cuda, float64
from numba.cuda.cudadrv import driver

from gradmark.problems.types import Array

THREADS = 256  # a block's; a power of two


def blocks_for(threads: int) -> int:
    return max(1, -(-threads // THREADS))


@cuda.jit(device=True)
def block_sum(value: float) -> Any:
    """Every thread of the block must call it, and each gets the sum."""
    shared, me = cuda.shared.array(THREADS, float64), cuda.threadIdx.x
    shared[me] = value
    cuda.syncthreads()
    stride = THREADS // 2
    while stride:
        if me < stride:
            shared[me] += shared[me + stride]
        cuda.syncthreads()
        stride //= 2
    return shared[0]


def results_like(variable: Array, cleared: bool = True) -> tuple[Array, Array]:
    """A loss of zero, and room for the gradient. A memset costs far less than a launch."""
    loss = cuda.device_array(1, np.float64)
    gradient = cuda.device_array(variable.shape, variable.dtype)
    for array in (loss, gradient) if cleared else (loss,):
        driver.device_memset(array, 0, array.nbytes)
    return loss, gradient
