"""Convolutions and pooling made of slices, as NumPy's users write them. Each takes xp first.

The axes of x are the batch, the channels and then those of space.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace

Sizes = Sequence[int]  # one for each axis of space
Padding = Sequence[tuple[int, int]]  # before and after each


def convolve(
    xp: Namespace,
    x: Array,
    kernel: Array,
    strides: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
) -> Array:
    """The kernel's axes are the result's channels, those of a group of x, and space.

    It is not flipped. All the windows are laid out as columns, for one product of matrices.
    """
    for axis, widths in enumerate(padding, 2):
        if any(widths):
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
            before, after = (xp.zeros(shape, dtype=x.dtype) for shape in shapes)
            x = xp.concatenate([before, x, after], axis)
    shifted = _shifted(xp.swapaxes(x, 0, 1), kernel.shape[2:], strides, dilation)
    places = shifted[0].shape[1:]
    columns = xp.reshape(xp.stack(shifted, 1), (groups, -1, math.prod(places)))
    y = xp.matmul(xp.reshape(kernel, (groups, -1, columns.shape[1])), columns)
    return xp.swapaxes(xp.reshape(y, (kernel.shape[0], *places)), 0, 1)


def max_pool(xp: Namespace, x: Array, window: Sizes, strides: Sizes) -> Array:
    """The first entry of a tie gets the gradient."""
    best, *others = _shifted(x, window, strides, [1] * len(window))
    for each in others:
        best = xp.where((each > best) | xp.isnan(each), each, best)
    return best


def average_pool(xp: Namespace, x: Array, window: Sizes, strides: Sizes) -> Array:
    shifted = _shifted(x, window, strides, [1] * len(window))
    return functools.reduce(operator.add, shifted) / len(shifted)


def _shifted(x: Array, window: Sizes, strides: Sizes, dilation: Sizes) -> list[Array]:
    """For each place in the window, the entries that all the windows have there."""
    by_axis = []
    for length, size, stride, gap in zip(x.shape[2:], window, strides, dilation, strict=True):
        starts = length - (size - 1) * gap
        by_axis.append([slice(at * gap, at * gap + starts, stride) for at in range(size)])
    return [x[(..., *key)] for key in itertools.product(*by_axis)]


FUNCTIONS: list[Function] = [convolve, max_pool, average_pool]
