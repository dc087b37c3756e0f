"""A buffer for a kernel's large result.

NumPy's memory comes in huge pages, where Numba's costs a page fault every 4 KiB. It is not aligned,
so the kernel cuts its array out of a slightly longer one.
"""

from typing import Any

import numpy as np

from gradmark.problems.inputs.values import CACHE_LINE, NumpyArray
from gradmark.problems.kernels.jit import inlined


def padded_like(array: NumpyArray, zeroed: bool = False) -> NumpyArray:
    return (np.zeros if zeroed else np.empty)(array.size + CACHE_LINE, array.dtype)


@inlined
def aligned(buffer: NumpyArray, shape: Any) -> NumpyArray:
    start = (CACHE_LINE - np.intp(buffer.ctypes.data) % CACHE_LINE) // buffer.itemsize
    return buffer[start : start + len(buffer) - CACHE_LINE].reshape(shape)
