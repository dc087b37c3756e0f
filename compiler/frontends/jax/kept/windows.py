"""JAX's convolutions and pooling, whose axes may be in any order."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import indexing, refusals, whole
from gradmark.compiler.arrays.node import Tensor

Padding = Sequence[tuple[int, int]]


def _convolution(
    x: Tensor,
    kernel: Tensor,
    dimension_numbers: Any,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Tensor:
    if any(gap != 1 for gap in lhs_dilation):
        refusals.refuse("a transposed convolution")
    if batch_group_count != 1:
        refusals.refuse("a convolution with batch groups")
    _refuse_unless_plain("a convolution", x, padding)
    x = indexing.transpose(x, dimension_numbers.lhs_spec)
    kernel = indexing.transpose(kernel, dimension_numbers.rhs_spec)
    y = whole.convolve(x, kernel, window_strides, padding, rhs_dilation, feature_group_count)
    return indexing.transpose(y, np.argsort(dimension_numbers.out_spec).tolist())


def _pool(
    function: str,
    fill: float,
    x: Tensor,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
    **_: Any,
) -> Tensor:
    if any(gap != 1 for gap in (*base_dilation, *window_dilation)):
        refusals.refuse("dilated pooling")
    settings = [*zip(window_dimensions, window_strides, padding, strict=True)]
    others = [axis for axis, own in enumerate(settings) if own == (1, 1, (0, 0))]
    space = [axis for axis in range(x.ndim) if axis not in others]
    if not space:
        return x
    window, strides, padding = zip(*(settings[axis] for axis in space), strict=True)
    _refuse_unless_plain("pooling", x, padding)
    x = indexing.transpose(x, [*others, *space])
    leading, lengths = x.shape[: len(others)], x.shape[len(others) :]
    images = x.reshape(math.prod(leading[:-1]), math.prod(leading[-1:]), *lengths)
    y = whole.pool(function, images, window, strides, padding, fill)
    y = y.reshape(*leading, *y.shape[2:])
    return indexing.transpose(y, np.argsort([*others, *space]).tolist())


def _refuse_unless_plain(what: str, x: Tensor, padding: Padding) -> None:
    if x.kind != "float":
        refusals.refuse(f"{what} of {x.dtype} numbers")
    if not 1 <= len(padding) <= 3:
        refusals.refuse(f"{what} along {len(padding)} axes")
    if any(min(pair) < 0 for pair in padding):
        refusals.refuse(f"{what} with negative padding")


_max_pool = partial(_pool, "max_pool", -math.inf)


def _sum_pool(x: Tensor, **options: Any) -> Tensor:
    size: int = math.prod(options["window_dimensions"])
    return _pool("average_pool", 0.0, x, **options) * size


RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolution,
    "reduce_window_max": _max_pool,
    "reduce_window_min": lambda x, **options: -_max_pool(-x, **options),
    "reduce_window_sum": _sum_pool,
}
