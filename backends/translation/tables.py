"""Values that are known beforehand: constants, and what changes only with one loop's step.

The step is a row of the table 0, 1, 2, ..., and what is computed from it alone is a row of
another table. So `x[n - 1 - step]` is seen to run backwards through x, however it was spelled.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradmark.backends.translation import layout
from gradmark.backends.translation.code import MAX_FOLDED
from gradmark.backends.translation.layout import Axes, Compact, Shape
from gradmark.backends.translation.writer import Writer
from gradmark.compiler.arrays.node import Tensor
from gradmark.problems.inputs.values import NumpyArray


class Table(NamedTuple):
    step: Tensor | None  # None for a constant, which has one row
    rows: NumpyArray


def table_of(writer: Writer, x: Compact) -> Table | None:
    if x.value.array is not None:
        return Table(None, x.value.array[None])
    row = writer.rows.get(x.value)
    if row is None or row.table.array is None:
        return None
    return Table(row.step, row.table.array)


def from_table(writer: Writer, table: Table, axes: Axes, shape: Shape) -> Compact:
    step, rows = table
    if step is None or (len(rows) and rows.tobytes() == rows[:1].tobytes() * len(rows)):
        return layout.constant(writer.code, np.asarray(rows[0]), axes, shape)
    return Compact(writer.row(step, writer.code.constant(rows)), axes, shape, rows.dtype)


def folded(
    writer: Writer, compute: Callable[..., Any], operands: Sequence[Compact]
) -> Compact | None:
    """Of an element-wise function, if its operands are known and its result is not much larger."""
    tables = [table for each in operands if (table := table_of(writer, each))]
    steps = {table.step for table in tables} - {None}
    if len(tables) < len(operands) or len(steps) > 1:
        return None
    shape = operands[0].shape
    axes = tuple(sorted({axis for each in operands for axis in each.changing}))
    size = max(len(table.rows) for table in tables) * math.prod(layout.lengths_of(axes, shape))
    if size > max(MAX_FOLDED, *(table.rows.size for table in tables)):
        return None
    arrays = [_arranged(table.rows, x, axes) for table, x in zip(tables, operands, strict=True)]
    with np.errstate(all="ignore"):
        rows = compute(*np.broadcast_arrays(*arrays))
    return from_table(writer, Table(steps.pop() if steps else None, rows), axes, shape)


def _arranged(rows: NumpyArray, x: Compact, axes: Sequence[int]) -> NumpyArray:
    bare = rows.reshape(len(rows), *layout.lengths_of(tuple(x.changing), x.shape))
    ordered = bare.transpose(0, *(1 + np.argsort(x.changing)))
    return ordered.reshape(len(rows), *(x.shape[it] if it in x.axes else 1 for it in axes))


def number_in(x: Compact) -> Any:
    """Of a constant that has one number in all its entries; otherwise None."""
    return x.value.array.item() if x.value.array is not None and x.value.array.size == 1 else None


def with_steps(writer: Writer, x: Compact, count: int) -> Compact:
    """Of a constant or a row: those of all the steps, along a new first axis."""
    if x.value not in writer.rows:
        places = {axis: axis + 1 for axis in range(len(x.shape))}
        return layout.renumbered(x, places, (count, *x.shape))
    whole = layout.stacked(writer.rows[x.value].table, x, count)
    if whole.value.array is None:
        return whole
    return layout.constant(writer.code, whole.value.array, whole.axes, whole.shape)


def at_step(writer: Writer, x: Compact, step: Tensor) -> Compact:
    """The step's own entry along the first axis, which the loop will hand to its body."""
    places = {axis: axis - 1 for axis in range(1, len(x.shape))}
    if 0 not in x.axes:
        return layout.renumbered(x, places, x.shape[1:])
    others = tuple(axis for axis in x.axes if axis != 0)
    table = layout.arranged(writer.code, x, (0, *others))
    row = replace(x, value=writer.row(step, table), axes=others)
    return layout.renumbered(row, places, x.shape[1:])


def progression(x: Compact) -> tuple[int, int] | None:
    """The start and the stride of a constant that counts evenly along one axis, or is a number."""
    if x.value.array is None or len(x.changing) > 1:
        return None
    numbers = x.value.array.reshape(-1).astype(np.int64)
    strides = np.diff(numbers)
    if (strides != strides[:1]).any():
        return None
    return int(numbers[0]), int(strides[0]) if strides.size else 0
