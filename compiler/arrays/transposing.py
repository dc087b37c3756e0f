"""The transpose of each linear operation, which turns a reverse rule into a forward one."""

from collections.abc import Container, Iterator

from gradmark.compiler.arrays import indexing, linearity, routines, tensors, updates
from gradmark.compiler.arrays.indexing import matrix_transpose
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast, iota, placed

Shares = Iterator[tuple[Tensor, Tensor]]  # arguments, each with what it gets of a tangent


def transposed(name: str, x: Tensor, tangent: Tensor, linear: Container[Tensor]) -> Shares:
    first, last = x.args[0], x.args[-1]
    if x.op in ("add", "subtract"):
        yield first, tangent
        yield last, tangent if x.op == "add" else -tangent
    elif x.op == "negative":
        yield first, -tangent
    elif x.op == "multiply":
        yield (first, tangent * last) if first in linear else (last, tangent * first)
    elif x.op == "divide":
        yield first, tangent / last
    elif x.op in ("where", "select"):
        yield x.args[1], apply(x.op, first, tangent, 0)
        yield last, apply(x.op, first, 0, tangent)
    elif x.op in ("reshape", "to_float", "ruled"):
        yield first, tensors.reshape(cast(tangent, first.dtype), first.shape)
    elif x.op == "sum":
        kept = [axis for axis in range(first.ndim) if axis not in x.detail]
        yield first, placed(tangent, first.shape, kept)
    elif x.op == "concatenate":
        [axis], start = x.detail, 0
        for part in x.args:
            yield part, tensors.along(tangent, axis, slice(start, start + part.shape[axis]))
            start += part.shape[axis]
    elif x.op == "view":
        yield first, _unviewed(x, tangent)
    elif x.op == "gather":
        yield first, updates.scatter("add", _zeros_like(first), x.args[1:], tangent)
    elif x.op in ("scatter_add", "scatter_set"):
        yield from _unscattered(x, tangent)
    elif x.op == "update_slice":
        window, starts = x.args[1], x.args[2:]
        yield first, updates.update_slice(tangent, _zeros_like(window), starts)
        yield window, tensors.gather(tangent, updates.window_indices(window.shape, starts))
    elif x.op == "matrix_product" and first in linear:
        yield first, routines.matrix_product(tangent, matrix_transpose(last))
    elif x.op == "matrix_product":
        yield last, routines.matrix_product(matrix_transpose(first), tangent)
    elif x.op == "triangular_solve":
        is_lower, has_unit_diagonal = x.detail
        a = matrix_transpose(first)
        yield last, routines.triangular_solve(a, tangent, not is_lower, has_unit_diagonal)
    else:
        linearity.refuse(name, "which takes its cotangent through a loop, a branch or a vmap", x)


def _zeros_like(x: Tensor) -> Tensor:
    return tensors.broadcast_to(cast(0, x.dtype), x.shape)


def _unscattered(x: Tensor, tangent: Tensor) -> Shares:
    target, values, counts, *indices = x.args
    if x.op == "scatter_add":
        yield target, tangent
    else:
        yield target, updates.scatter("set", tangent, indices, _zeros_like(values), counts)
        # Of the values that are set at one place, only the last counts.
        numbers = iota(values.size).reshape(values.shape)
        last = updates.scatter("set", tensors.broadcast_to(-1, x.shape), indices, numbers, counts)
        counts = tensors.gather(last, indices) == numbers
    yield values, apply("where", counts, tensors.gather(tangent, indices), 0)


def _unviewed(view: Tensor, tangent: Tensor) -> Tensor:
    """Summed where the view repeats its source, and padded with zeros where it leaves some out."""
    source = view.args[0]
    axes = [axis for axis, _, _ in view.detail if axis is not None]
    if len({*axes}) < len(axes) or any(abs(step) != 1 for _, _, step in view.detail):
        indices = [positions(view, *cut) for cut in view.detail]
        return updates.scatter("add", _zeros_like(source), indices, tangent)
    repeated = [axis for axis in range(view.ndim) if axis not in axes]
    result = tensors.reduce("sum", tangent, repeated) if repeated else tangent
    result = indexing.transpose(result, [sorted(axes).index(axis) for axis in axes])
    result = result.reshape([1 if it is None else view.shape[it] for it, _, _ in view.detail])
    for axis, (_, start, step) in enumerate(view.detail):
        count = result.shape[axis]
        if step < 0:
            result, start = tensors.along(result, axis, slice(None, None, -1)), start - count + 1
        result = tensors.padded(result, 0, axis, start, source.shape[axis] - start - count)
    return result


def positions(view: Tensor, axis: int | None, start: int, step: int) -> Tensor:
    """Where along one axis of its source each entry of the view lies."""
    if axis is None:
        return tensors.broadcast_to(start, view.shape)
    return placed(iota(view.shape[axis]) * step + start, view.shape, [axis])
