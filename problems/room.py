"""Room for a kernel's large result. NumPy's comes in huge pages, where Numba's costs a fault every
4 KiB; but it is not aligned, so the kernel cuts its array out of a slightly longer one."""

from typing import Any

import numpy as np

from gradmark.problems.jit import inlined
from gradmark.problems.point import CACHE_LINE, Host


def room_like(array: Host, zeroed: bool = False) -> Host:
    return (np.zeros if zeroed else np.empty)(array.size + CACHE_LINE, array.dtype)


@inlined
def aligned(room: Host, shape: Any) -> Host:
    start = (CACHE_LINE - np.intp(room.ctypes.data) % CACHE_LINE) // room.itemsize
    return room[start : start + len(room) - CACHE_LINE].reshape(shape)
