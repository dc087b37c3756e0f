"""Arguments and constants, and the operations along axes: reductions, joins and routines."""

import math
from dataclasses import replace

import numpy as np

from gradmark.backends.translation import layout
from gradmark.backends.translation.code import places
from gradmark.backends.translation.layout import Compact, held_as
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays import calls
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.refusals import refuse
from gradmark.compiler.arrays.tensors import apply


def _argument(writer: Writer, x: Tensor) -> Compact:
    return replace(layout.plain(writer.parameter("x", x.detail[0]), x), dtype=x.dtype)


def _known(writer: Writer, x: Tensor) -> Compact:
    if x.op == "iota":
        values = np.arange(*x.shape)
    else:
        values = np.asarray(x.detail[0] if x.op == "constant" else x.array)
    with np.errstate(over="ignore"):
        array = values.astype(x.dtype).astype(held_as(x.dtype))
    return layout.constant(writer.code, array, layout.all_axes(x.shape), x.shape)


def _reshape(writer: Writer, x: Tensor) -> Compact:
    source = writer.form(x.args[0])
    if not source.changing:
        return replace(source, shape=x.shape)
    if source.changing == [it for it in layout.all_axes(source.shape) if it is not None]:
        value, lengths = source.value, source.lengths
    else:
        value, lengths = layout.whole(writer.code, source), source.shape
    value = layout.reshaped(writer.code, value, lengths, x.shape)
    return replace(layout.plain(value, x), dtype=source.dtype)


def _concatenate(writer: Writer, x: Tensor) -> Compact:
    [axis], code = x.detail, writer.code
    if len(x.args) == 1:
        return writer.form(x.args[0])
    parts = [writer.cast(writer.form(each), held_as(x.dtype)) for each in x.args]
    axes = tuple(sorted({axis, *(it for each in parts for it in each.changing)}))
    others = tuple(it for it in axes if it != axis)
    is_stack = all(each.shape[axis] == 1 for each in parts)
    if is_stack and not all(len(each.axes) == len(axes) for each in parts):
        function, values = "stack", [layout.spread(code, each, others) for each in parts]
    else:
        function, values = "concatenate", []
        for each in parts:
            own = tuple(None if each.shape[it] == 1 else it for it in axes)
            values.append(layout.spread(code, each, own))
    text = f"xp.{function}([{places(len(parts))}], {axes.index(axis)})"
    return Compact(code.rearranged(text, *values), axes, x.shape, held_as(x.dtype))


def _reduction(writer: Writer, x: Tensor) -> Compact:
    [terms], code = x.args, writer.code
    if not terms.size:
        return layout.constant(code, np.zeros((), held_as(x.dtype)), (), x.shape)
    source = writer.cast(writer.form(terms), held_as(x.dtype))
    kept = [axis for axis in range(terms.ndim) if axis not in x.detail]
    positions = tuple(at for at, axis in enumerate(source.axes) if axis in x.detail)
    if not x.shape:
        positions = tuple(range(len(source.axes)))
    if len(positions) == len(source.axes) and positions:
        value = code.rearranged(f"xp.{x.op}({{0}})", source.value)
    elif positions:
        axis_text = positions[0] if len(positions) == 1 else positions
        value = code.rearranged(f"xp.{x.op}({{0}}, axis={axis_text})", source.value)
    else:
        value = source.value
    axes = tuple(axis for at, axis in enumerate(source.axes) if at not in positions)
    reduced = replace(source, value=value, axes=axes)
    result = layout.renumbered(reduced, {axis: at for at, axis in enumerate(kept)}, x.shape)
    copies = math.prod(terms.shape[axis] for axis in x.detail if axis not in source.axes)
    if x.op != "sum" or copies == 1:
        return result
    return writer.form(writer.tensor(result, result.dtype, terms) * copies)


def _matrix_product(writer: Writer, x: Tensor) -> Compact:
    return layout.plain(writer.code.value("xp.matmul({0}, {1})", *map(writer.whole, x.args)), x)


def _cholesky(writer: Writer, x: Tensor) -> Compact:
    """Of the lower triangle, where some frameworks would read both."""
    a = apply("stop_gradient", x.args[0])
    below = calls.call("tril", calls.like(a), a, -1)
    symmetric = calls.call("tril", calls.like(a), a) + below.mT
    return writer.form(calls.call("linalg.cholesky", calls.like(x), symmetric))


def _triangular_solve(writer: Writer, x: Tensor) -> Compact:
    (a, b), (is_lower, has_unit_diagonal) = x.args, x.detail
    count = a.shape[-1]
    inside = np.tri(count, k=-1 if has_unit_diagonal else 0, dtype=bool)
    rest = np.eye(count, dtype=a.dtype)
    triangle = apply("where", inside if is_lower else inside.T, apply("stop_gradient", a), rest)
    return writer.form(calls.call("linalg.solve", calls.like(x), triangle, b))


def _lu(writer: Writer, x: Tensor) -> Compact:
    refuse("the factors of an LU decomposition", x.line)


WRITERS: dict[str, Write] = {
    "argument": _argument,
    "placeholder": lambda writer, x: layout.plain(writer.parameter("argument", x), x),
    **dict.fromkeys(["constant", "captured", "iota"], _known),
    "reshape": _reshape,
    "concatenate": _concatenate,
    **dict.fromkeys(REDUCTIONS, _reduction),
    "matrix_product": _matrix_product,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "lu": _lu,
}
