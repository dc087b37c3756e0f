"""What each of JAX's primitives does to labels. One that is not listed may mix anything."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from gradmark.backends.sparsity.dependence import VARYING, Dependence, Labels, Traced, positions

_ELEMENTWISE = """
    add add_any sub neg div rem max min clamp abs sign floor ceil round and or xor not eq ne lt le
    gt ge is_finite convert_element_type reduce_precision copy copy_p real imag conj complex
    shift_left shift_right_logical shift_right_arithmetic integer_pow stop_gradient name
    fma fmuladd polynomial one_minus_square
""".split()
_MOVING = """
    reshape transpose squeeze expand_dims broadcast_in_dim slice rev concatenate pad split tile
    stack unstack device_put optimization_barrier
""".split()


def labels_after(sets: Dependence, equation: Any, operands: list[Traced]) -> list[Labels]:
    name, params = equation.primitive.name, equation.params
    labels, shapes = [x.labels for x in operands], [y.aval.shape for y in equation.outvars]
    if name in _MOVING:
        moved = equation.primitive.bind(*labels, **params)
        return [*map(np.asarray, moved if equation.primitive.multiple_results else [moved])]
    if name in _ELEMENTWISE:
        found = sets.unite(*labels)
    elif name.startswith(("reduce_", "arg")) and "axes" in params:
        found = sets.reduce(labels[0], params["axes"]).reshape(shapes[0])
    elif rule := _RULES.get("scatter" if name.startswith("scatter") else name):
        found = rule(sets, equation, *operands)
    else:
        return [sets.without_a_rule(name, labels, shape) for shape in shapes]
    return [np.broadcast_to(found, shape) for shape in shapes]


def _dot(sets: Dependence, equation: Any, a: Traced, b: Traced) -> Labels:
    inner, stacked = equation.params["dimension_numbers"]

    def as_matrices(operand: Traced, side: int) -> Traced:
        shape = operand.labels.shape
        free = [axis for axis in range(len(shape)) if axis not in (*inner[side], *stacked[side])]
        groups = [stacked[side], *([inner[side], free] if side else [free, inner[side]])]
        order = [axis for group in groups for axis in group]
        lengths = [math.prod(shape[axis] for axis in group) for group in groups]
        arrays = [operand.labels, *[np.asarray(operand.value)] * operand.is_constant]
        return Traced(*(each.transpose(order).reshape(lengths) for each in arrays))

    return sets.matmul(as_matrices(a, 0), as_matrices(b, 1)).reshape(equation.outvars[0].aval.shape)


def _fixed_part(indices: Traced, axes: tuple[int, ...]) -> tuple[Any, list[int]]:
    """The indices with 0 wherever they vary, and the operand's axes along which they do."""
    varies = indices.labels > 0
    values = np.where(varies, 0, 0 if indices.value is None else indices.value).astype(np.int32)
    return values, [axis for at, axis in enumerate(axes) if varies[..., at].any()]


def _gather(sets: Dependence, equation: Any, operand: Traced, indices: Traced) -> Labels:
    values, varying = _fixed_part(indices, equation.params["dimension_numbers"].start_index_map)
    labels = (
        np.maximum(sets.spread(operand.labels, varying), VARYING) if varying else operand.labels
    )
    return np.asarray(
        equation.primitive.bind(labels, values, **equation.params | {"fill_value": 0})
    )


def _scatter(
    sets: Dependence, equation: Any, target: Traced, indices: Traced, sent: Traced
) -> Labels:
    """The gather that undoes it tells where each entry goes."""
    layout, shape = equation.params["dimension_numbers"], target.labels.shape
    values, varying = _fixed_part(indices, layout.scatter_dims_to_operand_dims)
    undoing = lax.GatherDimensionNumbers(
        layout.update_window_dims,
        layout.inserted_window_dims,
        layout.scatter_dims_to_operand_dims,
        layout.operand_batching_dims,
        layout.scatter_indices_batching_dims,
    )
    windows = iter(sent.labels.shape[axis] for axis in layout.update_window_dims)
    single = *layout.inserted_window_dims, *layout.operand_batching_dims
    sizes = [1 if axis in single else next(windows) for axis in range(len(shape))]
    mode = "clip" if equation.params["mode"] == lax.GatherScatterMode.CLIP else "fill"
    places = lax.gather(positions(shape), values, undoing, sizes, mode=mode, fill_value=-1)
    overwrite = equation.primitive.name == "scatter"
    return sets.scatter(target.labels, np.asarray(places), sent.labels, overwrite, varying)


def _window(shape: tuple[int, ...], sizes: Any, starts: Any) -> tuple[tuple[slice, ...], list[int]]:
    """As `_fixed_part`, for a slice. JAX moves one that would reach past an end."""
    firsts = [
        min(max(int(start.value), 0), length - size) if start.is_constant else 0
        for start, length, size in zip(starts, shape, sizes, strict=True)
    ]
    window = tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))
    return window, [axis for axis, start in enumerate(starts) if not start.is_constant]


def _dynamic_slice(sets: Dependence, equation: Any, operand: Traced, *starts: Traced) -> Labels:
    window, varying = _window(operand.labels.shape, equation.params["slice_sizes"], starts)
    labels = (
        np.maximum(sets.spread(operand.labels, varying), VARYING) if varying else operand.labels
    )
    return labels[window]


def _update_slice(
    sets: Dependence, equation: Any, target: Traced, sent: Traced, *starts: Traced
) -> Labels:
    window, varying = _window(target.labels.shape, sent.labels.shape, starts)
    places = positions(target.labels.shape)[window]
    return sets.scatter(target.labels, places, sent.labels, True, varying)


def _convolution(sets: Dependence, equation: Any, image: Traced, kernel: Traced) -> Labels:
    params = equation.params
    of_image, of_kernel, of_result = params["dimension_numbers"]
    if params["batch_group_count"] > 1:
        return sets.mix([image.labels, kernel.labels], ())
    pixels = sets.reduce(image.labels, [of_image[1]]).transpose(of_image)
    taps = [kernel.labels.shape[axis] for axis in of_kernel[2:]]
    lengths = [(0, 0, 0)] * 2 + [
        (*padding, gap - 1)
        for padding, gap in zip(params["padding"], params["lhs_dilation"], strict=True)
    ]
    padded = np.asarray(lax.pad(pixels, np.int32(0), lengths))
    windows = sets.windows(padded, taps, params["window_strides"], params["rhs_dilation"])
    weights = sets.reduce(kernel.labels, of_kernel[1:]).reshape(1, -1, *[1] * len(taps))
    return sets.unite(windows, weights).transpose(np.argsort(of_result))


def _window_sum(sets: Dependence, equation: Any, operand: Traced) -> Labels:
    params = equation.params
    spacing = zip(params["padding"], params["base_dilation"], strict=True)
    padded = lax.pad(operand.labels, np.int32(0), [(*ends, gap - 1) for ends, gap in spacing])
    layout = params["window_dimensions"], params["window_strides"], params["window_dilation"]
    return sets.windows(np.asarray(padded), *layout)


def _solve(sets: Dependence, equation: Any, *operands: Traced) -> Labels:
    """A stack of systems stays apart."""
    shape = equation.outvars[0].aval.shape
    return sets.mix([each.labels for each in operands], shape, len(shape) - 2)


def _fourier(sets: Dependence, equation: Any, operand: Traced) -> Labels:
    return sets.reduce(operand.labels, range(-len(equation.params["fft_lengths"]), 0))


_RULES: dict[str, Callable[..., Labels]] = {
    "mul": lambda sets, _, a, b: sets.multiply(a, b),
    "select_n": lambda sets, _, which, *cases: sets.select(which, *(x.labels for x in cases)),
    "cumsum": lambda sets, it, x: sets.cumulate(x.labels, it.params["axis"], it.params["reverse"]),
    "sort": lambda sets, it, *xs: sets.unite(
        *(sets.reduce(x.labels, [it.params["dimension"]]) for x in xs)
    ),
    "dot_general": _dot,
    "gather": _gather,
    "scatter": _scatter,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _update_slice,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _window_sum,
    "triangular_solve": _solve,
    "fft": _fourier,
}
