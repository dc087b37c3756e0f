"""Copies of an array with some entries changed, in terms of `xp.scatter_add`, `where` and joins."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradmark.backends.translation import clamps, gathers, layout, tables
from gradmark.backends.translation.code import places
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays import calls, dtypes, indexing, tensors
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import along, broadcast_to, cast, iota


class _Rows(NamedTuple):
    """A scatter, as one of whole rows along the first axis."""

    target: Tensor
    positions: Tensor
    values: Tensor
    is_kept: Tensor  # of the positions' shape
    order: list[int]  # of the array's axes, in the target


def _as_rows(writer: Writer, x: Tensor) -> _Rows:
    array, values, is_kept, *indices = x.args
    cuts = gathers.slices_among(writer, array.shape, dict(enumerate(indices)))
    within = {  # the array's axes that lie in a row, with those of the values
        axis: own
        for axis, (own, start, stride) in cuts.items()
        if own is not None and (start, stride, values.shape[own]) == (0, 1, array.shape[axis])
        if own not in writer.form(is_kept).changing
    }
    indexed = [axis for axis in range(array.ndim) if axis not in within]
    lengths = [array.shape[axis] for axis in indexed]
    given = [indices[axis] for axis in indexed]
    if x.op == "scatter_add":
        given = [clamps.trusted(writer, x, *pair) for pair in zip(given, lengths, strict=True)]
    index = gathers.flat_index(writer, given, lengths) if given else broadcast_to(0, values.shape)
    if clamps.is_known_to_hold(writer, is_kept, x):
        is_kept = broadcast_to(True, values.shape)

    order, row = [*indexed, *within], [array.shape[axis] for axis in within]
    across = [axis for axis in range(values.ndim) if axis not in within.values()]
    first = tuple(slice(None) if axis in across else 0 for axis in range(values.ndim))
    return _Rows(
        indexing.transpose(array, order).reshape([math.prod(lengths), *row]),
        index[first],
        indexing.transpose(values, [*across, *within.values()]),
        is_kept[first],
        order,
    )


def _as_given(writer: Writer, x: Tensor, rows: _Rows, result: Tensor) -> Compact:
    moved = result.reshape([x.shape[axis] for axis in rows.order])
    return writer.form(indexing.transpose(moved, np.argsort(rows.order).tolist()))


def _by_row(flags: Tensor, like: Tensor) -> Tensor:
    return tensors.placed(flags, like.shape, range(flags.ndim))


def _added(target: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return calls.call("scatter_add", calls.like(target), target, index, values)


def _scatter_add(writer: Writer, x: Tensor) -> Compact:
    if not x.args[1].size:
        return writer.form(x.args[0])
    if x.kind == "bool":
        counts = (cast(each, dtypes.INT64) for each in x.args[:2])
        return writer.form(Tensor(x.op, (*counts, *x.args[2:]), x.shape, dtypes.INT64) != 0)
    rows = _as_rows(writer, x)
    values = where(_by_row(rows.is_kept, rows.values), rows.values, 0)
    result = _added(rows.target, _own_dtype(writer, rows.positions), values)
    if layout.held_as(x.dtype) != x.dtype:  # it must wrap
        result = cast(writer.tensor(writer.form(result), dtypes.INT64), x.dtype)
    return _as_given(writer, x, rows, result)


def _own_dtype(writer: Writer, index: Tensor) -> Tensor:
    """So that it is not cast to the dtype that the program gives it."""
    form = writer.form(index)
    return writer.tensor(form, form.dtype)


def _scatter_set(writer: Writer, x: Tensor) -> Compact:
    if not x.args[1].size:
        return writer.form(x.args[0])
    rows = _as_rows(writer, x)
    index, is_kept, length = rows.positions.flatten(), rows.is_kept.flatten(), len(rows.target)
    values = rows.values.reshape([len(index), *rows.target.shape[1:]])
    last = _last_writes(writer, gathers.from_the_start(writer, index, length), is_kept, length)
    new = indexing.take(values, tensors.apply("maximum", last, 0), 0)
    return _as_given(writer, x, rows, where(_by_row(last >= 0, new), new, rows.target))


def _last_writes(writer: Writer, index: Tensor, is_kept: Tensor, length: int) -> Tensor:
    """For each row of the target, the position of the last index that names it, or -1."""
    count, marked = len(index), where(is_kept, index, -1)
    known = writer.whole(marked).array
    if known is not None:
        last = np.full(length + 1, -1)
        np.maximum.at(last[1:], known[known >= 0], np.arange(count)[known >= 0])
        return tensors.as_tensor(last[1:])
    if count == 1:
        return where(iota(length) == marked, 0, -1)
    keys = marked * count + iota(count)
    if (length + 1) * count > np.iinfo(np.int32).max:
        writer.wide_integers.append(writer.form(keys).value)
    ordered = calls.call("sort", calls.like(keys), keys)
    rows = ordered // count
    is_last = tensors.concatenate([rows[:-1] != rows[1:], [True]]) & (rows >= 0)
    writes = where(is_last, ordered - rows * count + 1, 0)
    return _added(broadcast_to(0, [length]), where(is_last, rows, 0), writes) - 1


def with_window(array: Tensor, window: Tensor, starts: Sequence[int], axis: int = 0) -> Tensor:
    """At starts that are known. The axes before this one are as long in both."""
    if axis == array.ndim:
        return window
    start, stop = starts[axis], starts[axis] + window.shape[axis]
    middle = with_window(along(array, axis, slice(start, stop)), window, starts, axis + 1)
    parts = [along(array, axis, slice(start)), middle, along(array, axis, slice(stop, None))]
    return tensors.concatenate(parts, axis)


def _update_slice(writer: Writer, x: Tensor) -> Compact:
    array, window, *starts = x.args
    if not window.size:
        return writer.form(array)
    numbers = [tables.number_in(writer.form(start)) for start in starts]
    if all(number is not None for number in numbers):
        return writer.form(with_window(array, window, [*map(int, numbers)]))
    code = writer.code
    positions = [
        writer.whole(start) if number is None else code.number(number)
        for start, number in zip(starts, numbers, strict=True)
    ]
    operands = writer.whole(array), writer.whole(window), code.tuple_of(positions)
    return layout.plain(code.value(f"xp.update_slice({places(3)})", *operands), x)


WRITERS: dict[str, Write] = {
    "scatter_add": _scatter_add,
    "scatter_set": _scatter_set,
    "update_slice": _update_slice,
}
