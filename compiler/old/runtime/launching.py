"""Making a kernel's arrays, and sharing its rows among threads."""

import functools
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numba
import numpy as np

from gradmark.compiler.old.runtime.memory import CACHE_LINE

MIN_WORK_PER_THREAD = 100_000  # passes of the innermost loop; fewer do not pay for waking it
MIN_ALIGNED = 2048  # numbers; for a smaller array, aligning takes longer than it saves
whole = np.int64


def as_floats(array: Any, dtype: Any) -> Any:
    return np.asarray(array, dtype, order="C")


def as_integers(array: Any) -> Any:
    array = np.asarray(array, order="C")
    if array.dtype.kind not in "iub":
        raise TypeError(
            f"an input is {array.dtype}, where the loss was traced with integers or booleans"
        )
    if array.dtype == np.uint64 and array.size and array.max() >= 2**63:
        raise ValueError("an input holds integers of over 63 bits, which a kernel cannot")
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def length_of(array: Any, axis: int) -> int:
    return array.shape[axis] if axis < array.ndim else 0


def wrong_shape(name: str, array: Any, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{name} has the shape {array.shape}, and should have {shape}: the rows' widths are "
        f"compiled in, as is a length that the loss needs as a plain number, and lengths that "
        f"it pairs up must be equal"
    )


def wrong_lengths(requirement: str, meanings: str) -> ValueError:
    return ValueError(
        f"the loss does something else at these lengths, so derive the rule again for them: "
        f"this one needs {requirement}, where {meanings}"
    )


def new_array(shape: tuple[int, ...], dtype: Any, initial: float | None = None) -> Any:
    make, size = np.zeros if initial == 0 else np.empty, math.prod(shape)
    if size < MIN_ALIGNED:
        array = make(shape, dtype)
    else:
        spare = make(size + CACHE_LINE, dtype)
        start = -spare.__array_interface__["data"][0] % CACHE_LINE // spare.itemsize
        array = spare[start : start + size].reshape(shape)
    if initial:
        array.fill(initial)
    return array


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A forked process needs threads of its own."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)


def in_parts(
    kernel: Any,
    length: int,
    work: int,
    shared: Sequence[Any],
    sums: Sequence[Any],
    scratch: Sequence[Any],
) -> None:
    """Each thread takes a part of the rows, and has sums of its own, which are added at the end."""
    threads = min(numba.config.NUMBA_NUM_THREADS, length, work // MIN_WORK_PER_THREAD)
    if threads < 2:
        kernel(0, length, *shared, *sums, *scratch)
        return

    def run_part(part: int) -> list[Any]:
        own = [new_array(each.shape, each.dtype, 0.0) for each in sums]
        spare = [new_array(each.shape, each.dtype) for each in scratch]
        kernel(length * part // threads, length * (part + 1) // threads, *shared, *own, *spare)
        return own

    parts = [_helpers(os.getpid()).submit(run_part, part) for part in range(1, threads)]
    try:
        kernel(0, length // threads, *shared, *sums, *scratch)
    finally:
        wait(parts)
    for part in parts:
        for array, addend in zip(sums, part.result(), strict=True):
            array += addend
