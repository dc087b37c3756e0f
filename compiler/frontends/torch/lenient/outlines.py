"""Outlines of ATen's operations that have no function, or one that loops over a tensor's entries.

Each takes the first result's shape, and then the arguments as those of `aten/registry.py` do.
It gives one tensor for all the results, or None.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import outlines, tensors, updates
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.outlines import Sliding
from gradmark.compiler.frontends.torch.aten import indexed
from gradmark.compiler.frontends.torch.aten.registry import FUNCTIONS
from gradmark.compiler.frontends.torch.views import Shape

Outline = Callable[..., Tensor | None]
_PADS = [f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3)]


def element_wise(shape: Shape, *args: Any, **options: Any) -> Tensor:
    return outlines.element_wise(*(x for x in (*args, *options.values()) if isinstance(x, Tensor)))


def _windows(
    shape: Shape, image: Tensor, weight: Tensor, layout: Sequence[Any], is_transposed: bool
) -> Tensor:
    """`layout` has the strides, the paddings and the dilations."""
    sizes, slidings = weight.shape[2:], []
    by_axis = (np.broadcast_to(each, len(sizes)).tolist() for each in layout)
    for size, stride, padding, dilation in zip(sizes, *by_axis, strict=True):
        if is_transposed:
            slidings.append(Sliding(size, 1, (size - 1) * dilation - padding, dilation, stride))
        else:
            slidings.append(Sliding(size, stride, padding, dilation))
    pixels = outlines.windows(outlines.along([1], image), slidings, shape[2:])
    return outlines.element_wise(pixels, outlines.along(None, weight))


def _convolution(
    shape: Shape, image: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    found = _windows(shape, image, weight, options[:3], is_transposed=options[3])
    return found if bias is None else found + outlines.along(None, bias)


def _convolution_backward(
    shape: Shape, cotangent: Tensor, image: Tensor, weight: Tensor, bias_shape: Any, *options: Any
) -> Tensor | None:
    _, for_weight, for_bias = options[-1]
    if for_weight or for_bias:
        return None
    return _windows(shape, cotangent, weight, options[:3], is_transposed=not options[3])


def _unpadded(pad: str, shape: Shape, cotangent: Tensor, x: Tensor, widths: Any) -> Tensor:
    """The padding itself tells where each entry of the cotangent goes."""
    places = FUNCTIONS[pad].function(tensors.iota(x.size).reshape(shape), widths)
    zeros = tensors.broadcast_to(tensors.cast(0, cotangent.dtype), x.size)
    return updates.scatter("add", zeros, [places], cotangent).reshape(shape)


def _product(shape: Shape, x: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Tensor:
    return outlines.along(None if dim is None else [dim], x).reshape(shape)


def _scattered(
    shape: Shape, x: Tensor, dim: int, index: Tensor, values: Any, *_: Any, **__: Any
) -> Tensor:
    return indexed.scatter(x, dim, index, values, "add")


def _put(shape: Shape, x: Tensor, keys: Any, values: Tensor, *_: Any) -> Tensor | None:
    """For several indices, with a mask among them whose numbers are not known."""
    return None if values.ndim else outlines.element_wise(x, values)


# These are used in place of a function.
OUTLINES: dict[str, Outline] = {
    **dict.fromkeys(
        "cumsum cumprod cummax cummin logcumsumexp".split(),
        lambda shape, x, dim, **_: outlines.running(x, dim),
    ),
    **dict.fromkeys(
        ["_fft_r2c", "_fft_c2r", "_fft_c2c"], lambda shape, x, dims, *_: outlines.along(dims, x)
    ),
    **{f"{pad}_backward": partial(_unpadded, pad) for pad in _PADS},
    "sort": lambda shape, x, dim=-1, *_, **__: outlines.along([dim], x),
    "prod": _product,
    "scatter_reduce": _scattered,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_unsafe_index": lambda shape, *args: indexed.subscript(*args),
    "_unsafe_index_put": lambda shape, *args: indexed.put(*args),
}
# And these where a function refuses its case.
OF_REFUSED: dict[str, Outline] = {
    **dict.fromkeys(["_to_copy", "clone", "copy", "masked_fill"], element_wise),
    **dict.fromkeys(["index_put", "_index_put_impl"], _put),
    "scatter": _scattered,
}
