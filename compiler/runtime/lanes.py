"""Across a vector's lanes. A `count` says how many of them hold rows, and None means all."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.building import Operand, as_value, either, from_llvm, known
from gradmark.compiler.runtime.mathematics.arithmetic import maximum, minimum
from gradmark.compiler.runtime.values import Value, llvm_type

REGISTER_BYTES = 32  # a wider register takes two of these, and a narrower one half


@dataclass(frozen=True, eq=False)
class Consecutive(Value):
    """What `lane_numbers` gives. Rows with such numbers move without reading them."""

    start: Value
    count: Operand | None


def convert(x: Operand, dtype: Any) -> Value:
    """AVX2 converts 64-bit integers only one at a time, so a vector of them goes another way."""
    value = as_value(x)
    is_wide = value.dtype == np.int64 and not isinstance(value.llvm, ir.CastInstr)
    if not (is_wide and value.lanes):
        return value.to(dtype)
    beyond = collapsed(value + 2**31, operator.or_) >> 32
    converted: Value = either(
        beyond == 0, lambda: value.to(np.int32).to(dtype), lambda: value.to(dtype), is_likely=True
    )
    return converted


def spread(x: Operand, lanes: int) -> Value:
    return as_value(x).spread(lanes)


def resize(x: Value, lanes: int) -> Value:
    """Any further lanes copy the first."""
    return x.picked(lane if lane < x.lanes else 0 for lane in range(lanes))


def is_full(count: Operand | None, lanes: int) -> bool:
    """Whether that is known when compiling."""
    return count is None or (known(count) or 0) >= lanes


def real_lanes(count: Operand | None, lanes: int) -> Value:
    if count is None or known(count) is not None:
        return as_value(lanes if count is None else min(lanes, known(count) or 0))
    return minimum(count, lanes)


def lane_mask(count: Operand, lanes: int, like: Any) -> Value:
    """It compares integers as wide as the dtype `like`, so that the mask needs no resizing."""
    dtype = np.int64 if np.dtype(like).itemsize == 8 else np.int32
    return _numbered(lanes, dtype) < real_lanes(count, lanes).to(dtype)


def full_or_partial(
    count: Operand | None, lanes: int, full: Callable[[], Any], partial: Callable[[Value], Any]
) -> Any:
    if count is None or is_full(count, lanes):
        return full()
    left = as_value(count)
    if known(left) is not None:
        return partial(left)
    return either(left >= lanes, full, lambda: partial(left), is_likely=True)


def _numbered(lanes: int, dtype: Any) -> Value:
    return from_llvm(llvm_type(dtype, lanes)([*range(lanes)]), dtype)


def lane_numbers(start: Operand, lanes: int, count: Operand | None = None) -> Value:
    numbers = _numbered(lanes, np.int64)
    offsets: Value = full_or_partial(
        count,
        lanes,
        lambda: numbers,
        lambda left: lane_mask(left, lanes, np.int64).where(numbers, 0),
    )
    rows = offsets + as_value(start)
    return Consecutive(rows.builder, rows.llvm, rows.dtype, as_value(start), count)


def first_lanes(x: Value, count: Operand | None) -> Value:
    """The others become zero."""
    if count is None or is_full(count, x.lanes):
        return x
    return lane_mask(count, x.lanes, x.dtype).where(x, x.dtype.type(0))


def joined(vectors: Sequence[Value]) -> Value:
    """End to end. Their number is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [one.picked(range(2 * one.lanes), other) for one, other in pairs]
    return vectors[0]


def _halved(x: Value, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
    while x.lanes > lanes:
        half = x.lanes // 2
        x = combine(x.picked(range(half)), x.picked(range(half, x.lanes)))
    return x


def collapsed(x: Value, combine: Callable[[Value, Value], Value], spare: Any = None) -> Value:
    """To one number. `spare` pads it to a power of two; by default its first lane does."""
    size = 1 << (x.lanes - 1).bit_length()
    if size > x.lanes:
        padding = x if spare is None else x.beside(spare).spread(x.lanes)
        x = x.picked([min(at, x.lanes) for at in range(size)], padding)
    return _halved(x, combine, 1).lane(0)


def fold(x: Value, lanes: int) -> Value:
    """A shorter vector with the same total."""
    return _halved(x, operator.add, lanes)


def total(x: Value) -> Value:
    return collapsed(x, operator.add, -0.0 if x.is_float else 0)


def largest(x: Value) -> Value:
    return collapsed(x, maximum)


def smallest(x: Value) -> Value:
    return collapsed(x, minimum)
