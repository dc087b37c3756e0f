"""Views and broadcasts, which are put off until an operation needs them.

An array program broadcasts every operand. Here a tensor is held as the smallest array that has
its entries, so that the framework's own broadcasting does the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradmark.backends.translation.code import MAX_FOLDED, Code, Value
from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import Cut
from gradmark.problems.inputs.values import NumpyArray

Shape = tuple[int, ...]
# For each axis of an array, the axis of a tensor that it runs along; None if its length is one.
Axes = tuple[int | None, ...]

FLIP = "xp.flip({0}, 0)"
_RESHAPE = "xp.reshape({0}, "
_DTYPES = [np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")]


@dataclass(frozen=True)
class Compact:
    """A tensor of this shape, which repeats the value along every axis that `axes` leaves out."""

    value: Value
    axes: Axes
    shape: Shape
    dtype: DType  # of the value; for integers, it need not be the tensor's

    @property
    def lengths(self) -> Shape:
        """The value's own shape."""
        return lengths_of(self.axes, self.shape)

    @property
    def changing(self) -> list[int]:
        return [axis for axis in self.axes if axis is not None]


class Piece(NamedTuple):
    axis: int
    start: int
    length: int | None  # None if it picks one position


def piece_of(view: Tensor) -> Piece | None:
    """If the view takes a stretch of one axis of its array, and all of the others."""
    pieces = []
    for axis, (own, start, step) in enumerate(view.detail):
        count = 1 if own is None else view.shape[own]
        if step != 1:
            return None
        if count < view.args[0].shape[axis]:
            pieces.append(Piece(axis, start, None if count == 1 else count))
    return pieces[0] if len(pieces) == 1 else None


def lengths_of(axes: Axes, shape: Shape) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in axes)


def all_axes(shape: Shape) -> Axes:
    return tuple(None if length == 1 else axis for axis, length in enumerate(shape))


def plain(value: Value, x: Tensor) -> Compact:
    """For a value that has the tensor's shape and dtype."""
    return Compact(value, all_axes(x.shape), x.shape, held_as(x.dtype))


def stacked(value: Value, row: Compact, count: int) -> Compact:
    """For a value that has so many rows like that one's."""
    axes = (None if count == 1 else 0, *(None if it is None else it + 1 for it in row.axes))
    return Compact(value, axes, (count, *row.shape), row.dtype)


def constant(code: Code, array: NumpyArray, axes: Axes, shape: Shape) -> Compact:
    """Without the axes along which it does not change."""
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}").reshape(array.shape)
    kept = [at for at in range(array.ndim) if not array.size or _changes(bits, at)]
    cut = array[tuple(slice(None) if at in kept else 0 for at in range(array.ndim))]
    return Compact(code.constant(cut), tuple(axes[at] for at in kept), shape, array.dtype)


def _changes(bits: NumpyArray, axis: int) -> bool:
    return not (bits == bits.take([0], axis)).all()


def common_axes(operands: Sequence[Compact]) -> Axes:
    """For an element-wise result. They are an operand's, if that spares it any change."""
    changing = {axis for each in operands for axis in each.changing}
    for each in operands:
        has_them_all = changing == {*each.changing}
        if has_them_all and all(_fits(other.axes, each.axes) for other in operands):
            return each.axes
    return tuple(sorted(changing))


def _fits(own: Axes, wanted: Axes) -> bool:
    pairs = zip(own[::-1], wanted[::-1], strict=False)
    return len(own) <= len(wanted) and all(ours in (None, theirs) for ours, theirs in pairs)


def aligned(code: Code, x: Compact, axes: Axes) -> Value:
    """Such that it broadcasts to an array with those axes."""
    if _fits(x.axes, axes):
        return x.value
    first = min((axes.index(axis) for axis in x.changing), default=len(axes))
    return arranged(code, x, axes[first:])


def arranged(code: Code, x: Compact, axes: Axes) -> Value:
    """With just those axes, and a length of one wherever it does not change."""
    value, own = x.value, x.axes
    wanted = tuple(axis if axis in own else None for axis in axes)
    if x.changing != [axis for axis in wanted if axis is not None]:
        if sorted(own, key=str) != sorted(wanted, key=str):
            own = tuple(x.changing)
            value = reshaped(code, value, x.lengths, lengths_of(own, x.shape))
        order = _order(own, [axis for axis in wanted if axis in own])
        value = code.rearranged(f"xp.transpose({{0}}, {order})", value)
        own = tuple(own[at] for at in order)
    if None not in own and own and own != wanted:
        key = ", ".join("None" if axis is None else ":" for axis in wanted)
        return code.rearranged(f"{{0}}[{key}]", value)
    return reshaped(code, value, lengths_of(own, x.shape), lengths_of(wanted, x.shape))


def _order(own: Axes, wanted: Sequence[int | None]) -> tuple[int, ...]:
    order: list[int] = []
    for axis in wanted:
        order.append(next(at for at, it in enumerate(own) if it == axis and at not in order))
    return tuple(order)


def spread(code: Code, x: Compact, axes: Axes) -> Value:
    """With just those axes, at their full lengths."""
    if all(axis is None or axis in x.axes for axis in axes):
        return arranged(code, x, axes)
    lengths = lengths_of(axes, x.shape)
    is_number = x.value.array is not None and not x.axes
    if is_number and x.dtype.kind == "f" and not any(x.value.array.tobytes()):
        return code.value(f"xp.zeros({lengths}, dtype={dtype_text(x.dtype)})")
    is_small_index = x.dtype.kind != "f" and math.prod(lengths) <= MAX_FOLDED
    make = code.rearranged if is_small_index else code.value
    return make(f"xp.broadcast_to({{0}}, {lengths})", aligned(code, x, axes))


def whole(code: Code, x: Compact) -> Value:
    return spread(code, x, all_axes(x.shape))


def reshaped(code: Code, value: Value, old: Shape, new: Shape) -> Value:
    if old == new:
        return value
    if value.text.startswith(_RESHAPE):
        [value] = value.operands
    return code.rearranged(f"{_RESHAPE}{new})", value)


def flipped(code: Code, value: Value) -> Value:
    """Along its first axis."""
    return value.operands[0] if value.text == FLIP else code.rearranged(FLIP, value)


def viewed(code: Code, x: Compact, shape: Shape, cuts: Sequence[Cut]) -> Compact:
    """As `tensors.view`, if it takes no diagonal. PyTorch has no slices that run backwards."""
    key: list[str] = []
    axes: list[int | None] = []
    backwards = []
    for own, length in zip(x.axes, x.lengths, strict=True):
        axis, start, step = (None, 0, 1) if own is None else cuts[own]
        if axis is not None and step != 0 and shape[axis] != 1:
            if step < 0:
                backwards.append(len(axes))
                start, step = start + step * (shape[axis] - 1), -step
            key.append(_slice_text(start, step, shape[axis], length))
            axes.append(axis)
        elif length == 1:
            key.append(":")
            axes.append(None)
        else:
            key.append(str(start))
    while key and key[-1] == ":":
        key.pop()
    value = code.rearranged(f"{{0}}[{', '.join(key)}]", x.value) if key else x.value
    for at in backwards:
        value = code.rearranged(f"xp.flip({{0}}, {at})", value) if at else flipped(code, value)
    return Compact(value, tuple(axes), shape, x.dtype)


def _slice_text(start: int, step: int, count: int, length: int) -> str:
    stop = start + step * (count - 1) + 1
    ends = f"{start or ''}:{stop if stop + step <= length else ''}"
    return ends if step == 1 else f"{ends}:{step}"


def renumbered(x: Compact, places: dict[int, int], shape: Shape) -> Compact:
    """As a part of a tensor of another shape, in which its axes are at those places."""
    axes = tuple(None if axis is None else places[axis] for axis in x.axes)
    return replace(x, axes=axes, shape=shape)


def held_as(dtype: DType) -> DType:
    """`xp` has no short or unsigned integers."""
    return dtype if dtype in _DTYPES else dtypes.INT64


def dtype_text(dtype: DType) -> str:
    """`long` is a global of the printed code, since JAX may have no integers of 64 bits."""
    return "long" if dtype == np.int64 else f"xp.{dtype.name}"
