"""Outlines of JAX's primitives that have no rule, or whose rule loops over an array's entries.

Each is called as a rule of `primitives.py` is. It gives one tensor for all the results, or None.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradmark.compiler.arrays import indexing, outlines
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.outlines import Sliding
from gradmark.compiler.frontends.jax import elementwise, integers, slicing, special

Outline = Callable[..., Tensor | None]


def _convolution(
    image: Tensor, kernel: Tensor, dimension_numbers: Any, out: Any, **options: Any
) -> Tensor | None:
    if options["batch_group_count"] > 1:
        return None
    of_image, of_kernel, of_result = dimension_numbers
    image, kernel = indexing.transpose(image, of_image), indexing.transpose(kernel, of_kernel)
    slidings = map(
        Sliding,
        kernel.shape[2:],
        options["window_strides"],
        [before for before, _ in options["padding"]],
        options["rhs_dilation"],
        options["lhs_dilation"],
    )
    counts = [out[axis] for axis in of_result[2:]]
    pixels = outlines.windows(outlines.along([1], image), [*slidings], counts)
    weights = outlines.along(range(1, kernel.ndim), kernel).swapaxes(0, 1)
    return indexing.transpose(pixels + weights, np.argsort(of_result).tolist())


def _window_sum(x: Tensor, out: Any, **options: Any) -> Tensor:
    slidings = map(
        Sliding,
        options["window_dimensions"],
        options["window_strides"],
        [before for before, _ in options["padding"]],
        options["window_dilation"],
        options["base_dilation"],
    )
    return outlines.windows(x, [*slidings], out)


def _running(x: Tensor, axis: int, reverse: bool, **_: Any) -> Tensor:
    return outlines.running(x, axis, reverse)


def _reduction(x: Tensor, axes: Any, out: Any, **_: Any) -> Tensor:
    return outlines.along(axes, x).reshape(out)


def _element_wise(*operands: Tensor, **_: Any) -> Tensor:
    return outlines.element_wise(*operands)


# These are used in place of a rule.
OUTLINES: dict[str, Outline] = {
    **dict.fromkeys("real imag conj complex copy_p".split(), _element_wise),
    **dict.fromkeys("cumsum cumprod cummax cummin cumlogsumexp".split(), _running),
    **dict.fromkeys(["scatter-mul", "scatter-min", "scatter-max"], slicing.RULES["scatter-add"]),
    "reduce_prod": _reduction,
    "sort": lambda *arrays, dimension, **_: outlines.along([dimension], *arrays),
    "top_k": lambda x, axis=-1, **_: outlines.along([axis], x),
    "fft": lambda x, fft_lengths, **_: outlines.along(range(-len(fft_lengths), 0), x),
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _window_sum,
}
# And these where a rule refuses its case.
OF_REFUSED: dict[str, Outline] = {
    **dict.fromkeys([*elementwise.RULES, *integers.RULES, *special.RULES], _element_wise),
    **dict.fromkeys(["reduce_and", "reduce_or", "reduce_xor"], _reduction),
    "bitcast_convert_type": lambda x, **_: None,  # it may add or drop an axis
    "scatter": slicing.RULES["scatter-add"],
}
