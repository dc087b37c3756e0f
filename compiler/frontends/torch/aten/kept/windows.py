"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from gradmark.compiler.arrays import calls, dtypes, refusals, tensors, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype
from gradmark.compiler.frontends.torch.aten.registry import kept

Sizes = Sequence[int]  # one for each axis of space, or one for them all


def _each(sizes: Sizes, count: int) -> list[int]:
    return [sizes[0]] * count if len(sizes) == 1 else [*sizes]


@kept("convolution")
def convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    if is_transposed:
        refusals.refuse("a transposed convolution")
    check_same_dtype(x, kernel)
    count = x.ndim - 2
    ends = [(width, width) for width in _each(padding, count)]
    y = whole.convolve(x, kernel, _each(strides, count), ends, _each(dilation, count), groups)
    return y if bias is None else y + tensors.placed(bias, y.shape, [1])


def _pooled(
    function: str, x: Tensor, window: Sizes, strides: Sizes, padding: Sizes, fill: float
) -> Tensor:
    """The window has a size for each axis of space. There may be no axis for a batch."""
    count = len(window)
    if x.ndim == count + 1:
        return _pooled(function, x[None], window, strides, padding, fill)[0]
    ends = [(width, width) for width in _each(padding, count)]
    return whole.pool(function, x, window, _each(strides or window, count), ends, fill)


def _max_pool(
    count: int,
    x: Tensor,
    window: Sizes,
    strides: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    if ceil_mode or any(gap != 1 for gap in dilation):
        refusals.refuse("pooling with ceil_mode or a dilation")
    y = _pooled("max_pool", x, _each(window, count), strides, padding, -math.inf)
    return y, calls.refused("the positions of pooled maxima", (y.shape, dtypes.INT64), x)


def _average_pool(
    count: int,
    x: Tensor,
    window: Sizes,
    strides: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    if ceil_mode or divisor:
        refusals.refuse("pooling with ceil_mode or a divisor")
    pooled = partial(_pooled, "average_pool", window=_each(window, count), strides=strides, fill=0)
    means = pooled(x=x, padding=padding)
    if counts_padding or not any(padding):
        return means
    ones = tensors.broadcast_to(tensors.cast(1, x.dtype), (1, *x.shape[-count:]))
    return means / pooled(x=ones, padding=padding)


def _even_window(x: Tensor, counts: Sizes) -> list[Any]:
    pairs = [*zip(x.shape[-len(counts) :], counts, strict=True)]
    if any(length % count for length, count in pairs):
        refusals.refuse("adaptive pooling whose windows differ in size")
    return [length // count for length, count in pairs]


def _adaptive(pool: Any, x: Tensor, counts: Sizes) -> Any:
    return pool(len(counts), x, _even_window(x, counts))


for _count in (2, 3):
    kept(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    kept(f"avg_pool{_count}d")(partial(_average_pool, _count))
    kept(f"adaptive_max_pool{_count}d")(partial(_adaptive, _max_pool))
    kept(f"_adaptive_avg_pool{_count}d")(partial(_adaptive, _average_pool))
