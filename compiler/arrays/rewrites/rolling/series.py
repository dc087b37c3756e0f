"""Numbers that change from step to step, and the views that start at them, as tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, indexing, tensors
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites.rolling.repeats import MIN_STEPS
from gradmark.compiler.arrays.symbolic import Length, agree
from gradmark.compiler.arrays.tensors import Cut, cast

Series = Sequence[Any]  # a number for each step
MAX_ODD_STEPS = 2  # at either end, which are left out of a loop if that spares it a table


def series_in(copies: Sequence[Tensor]) -> list[Series]:
    """Of the copies of one tensor in each step."""
    if copies[0].op == "constant":
        return [[x.detail[0] for x in copies]]
    if copies[0].op == "view":
        return [[x.detail[axis][1] for x in copies] for axis in range(len(copies[0].detail))]
    return []


def stride_of(series: Series) -> int | None:
    """What each step adds to the number, if that is always one integer."""
    if len({it.text if isinstance(it, Length) else repr(it) for it in series}) == 1:
        return 0
    strides = _differences(series)
    if all(type(it) is int for it in strides) and not isinstance(series[0], bool):
        return strides[0] if len({*strides}) == 1 else None
    return None


def odd_steps(series: Series) -> tuple[int, int]:
    """How many steps at either end break an even stride."""
    for first in range(MAX_ODD_STEPS + 1):
        for last in range(MAX_ODD_STEPS + 1):
            rest = series[first : len(series) - last]
            if len(rest) >= MIN_STEPS and stride_of(rest) is not None:
                return first, last
    return 0, 0


def cycle_of(series: Series) -> int:
    """After how many steps its strides repeat, as they do in a nested loop. Otherwise 1."""
    if any(isinstance(it, Length) for it in series):
        return 1
    items = np.array(_differences(series) if type(series[0]) is int else series)
    for cycle in range(1, len(series) // MIN_STEPS + 1):
        if items[cycle] == items[0] and np.array_equal(items[cycle:], items[:-cycle]):
            return cycle
    return 1


def _differences(series: Series) -> list[Any]:
    return [series[at + 1] - series[at] for at in range(len(series) - 1)]


def constant_at(step: Tensor, copies: Sequence[Tensor]) -> Tensor:
    [series] = series_in(copies)
    return copies[-1] if stride_of(series) == 0 else _number_at(step, series, copies[-1].dtype)


def captured_at(step: Tensor, copies: Sequence[Tensor]) -> Tensor:
    if len({(x.detail, x.array.dtype) for x in copies}) == 1:
        return copies[-1]
    return _row_at(step, np.stack([x.array for x in copies]), copies[-1].dtype)


def _number_at(step: Tensor, series: Series, dtype: DType) -> Tensor:
    stride = stride_of(series)
    if stride is not None and dtype != dtypes.UINT64:  # which no signed integer is cast to
        return cast(step * stride + series[0], dtype)
    with np.errstate(all="ignore"):
        table = np.array([it.pinned() if isinstance(it, Length) else it for it in series], dtype)
        multiple = _multiple_at(step, table) if dtype.kind == "f" else None
    return _row_at(step, table, dtype) if multiple is None else multiple


def _multiple_at(step: Tensor, table: Any) -> Tensor | None:
    """For `t * dt` and `t / n`, if the dtype's own arithmetic gives every number to the bit."""
    dtype = table.dtype
    unit = np.float64(f"{(table[-1] - table[0]) / (len(table) - 1):.{np.finfo(dtype).precision}g}")
    first = np.rint(table[0] / unit)
    if not abs(first) < 2**31:
        return None
    counts = (np.arange(len(table)) + int(first)).astype(dtype)
    for op, number in (("multiply", dtype.type(unit)), ("divide", dtype.type(np.rint(1 / unit)))):
        if getattr(np, op)(counts, number).tobytes() == table.tobytes():
            return tensors.apply(op, cast(step + int(first), dtype), cast(float(number), dtype))
    return None


def _row_at(step: Tensor, table: Any, dtype: DType) -> Tensor:
    return indexing.take(replace(tensors.as_tensor(table), dtype=dtype), step, axis=0)


def view_at(step: Tensor, copies: Sequence[Tensor], source: Tensor) -> Tensor:
    model, starts = copies[-1], series_in(copies)
    strides = [*map(stride_of, starts)]
    if all(stride == 0 for stride in strides):
        return replace(model, args=(source,))

    # If it can be, it is the step's row of one view with a row for each step.
    cuts: list[Cut] = []
    for (axis, _, own_stride), series, stride in zip(model.detail, starts, strides, strict=True):
        if stride == 0:
            cuts.append((None if axis is None else axis + 1, series[0], own_stride))
        elif stride is not None and (axis is None or agree(model.shape[axis], 1)):
            cuts.append((0, series[0], stride))
        else:
            return _window_at(step, model, starts, source)
    return indexing.take(tensors.view(source, (len(copies), *model.shape), cuts), step, axis=0)


def _window_at(step: Tensor, model: Tensor, starts: Sequence[Series], source: Tensor) -> Tensor:
    indices = []
    for (axis, _, stride), series in zip(model.detail, starts, strict=True):
        is_fixed = stride_of(series) == 0
        start = cast(series[0], dtypes.INT64) if is_fixed else _number_at(step, series, step.dtype)
        if axis is None:
            indices.append(tensors.broadcast_to(start, model.shape))
        else:
            positions = tensors.iota(model.shape[axis]) * stride + start
            indices.append(tensors.placed(positions, model.shape, [axis]))
    return tensors.gather(source, indices)
