"""The outlines that the front ends share. `opaque.py` says what an outline is."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradmark.compiler.arrays import dtypes, indexing, shaping, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import iota


class Sliding(NamedTuple):
    """How a window moves along one axis, as in a convolution."""

    size: int
    stride: int
    padding: int  # before the first entry; it is negative if entries are left out
    window_dilation: int = 1
    array_dilation: int = 1


def element_wise(*operands: Tensor) -> Tensor:
    return functools.reduce(operator.add, (tensors.cast(x, dtypes.FLOAT32) for x in operands))


def along(axes: Iterable[int] | None, *operands: Tensor) -> Tensor:
    """Any entries along those axes may mix. The axes are kept, with a length of one."""
    x = element_wise(*operands)
    return tensors.reduce("sum", x, axes, keepdims=True) if x.ndim else x


def running(x: Tensor, axis: int, reverse: bool = False) -> Tensor:
    """As a running sum. It doubles its reach, where a loop would take a step for each entry."""
    x, reach = element_wise(x), 1
    if not x.ndim:
        return x
    axis %= x.ndim
    while reach < x.shape[axis]:
        shift = -reach if reverse else reach
        x = x + shaping.pad_axis(x, 0, axis, shift, -shift)
        reach *= 2
    return x


def windows(x: Tensor, slidings: Sequence[Sliding], counts: Sequence[int]) -> Tensor:
    """So many windows slide along each of the last axes."""
    x = element_wise(x)
    for axis, (it, count) in enumerate(zip(slidings, counts, strict=True), x.ndim - len(counts)):
        places = iota(count)[:, None] * it.stride + iota(it.size) * it.window_dilation
        reach = (count - 1) * it.stride + (it.size - 1) * it.window_dilation + 1
        after = max(reach - it.padding - (x.shape[axis] - 1) * it.array_dilation - 1, 0)
        x = shaping.pad_axis(x, 0, axis, it.padding, after, it.array_dilation - 1)
        x = tensors.reduce("sum", indexing.take(x, places, axis), axis + 1)
    return x
