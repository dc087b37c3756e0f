"""Checking indices, and keeping them where a gather can read them one by one."""

import operator
from dataclasses import dataclass

import numpy as np

from gradmark.compiler.runtime.allocating import allocate, temporary
from gradmark.compiler.runtime.building import (
    Operand,
    Pointer,
    Status,
    as_value,
    call,
    either,
    fail_if,
    loop,
    only_if,
)
from gradmark.compiler.runtime.lanes import collapsed, full_or_partial, real_lanes
from gradmark.compiler.runtime.mathematics.arithmetic import minimum
from gradmark.compiler.runtime.memory import Stretch, read_at, write_at
from gradmark.compiler.runtime.values import Value


@dataclass(frozen=True, eq=False)
class Positions(Value):
    """A vector of them that is in memory too."""

    numbers: Pointer


def position(index: Operand, length: Operand) -> Value:
    """As NumPy reads an index: a negative one counts from the end, and a stray one is an error."""
    index, length = as_value(index), as_value(length)
    if not index.lanes:
        row = (index < 0).where(index + length, index)
        fail_if(row.to(np.uint64) >= length.to(np.uint64), Status.STRAY_INDEX)
        return row
    if isinstance(index, Stretch) and index.place.dtype in (np.int32, np.int64):
        numbers = _usually_in_place(index, length)
    else:
        numbers = allocate(np.int64, index.lanes)
        write_at(numbers, index)
        with only_if(~_are_within(index, length), is_likely=False):
            call(_count_from_the_end, numbers, index.lanes, length)
    rows = read_at(numbers, index.lanes).to(np.int64)
    return Positions(rows.builder, rows.llvm, rows.dtype, numbers)


def _are_within(index: Value, length: Value) -> Value:
    last = minimum(length - 1, np.iinfo(index.dtype).max).to(index.dtype)
    return collapsed(index | (last - index), operator.or_) >= 0


def _count_from_the_end(numbers: Pointer, lanes: Value, length: Value) -> None:
    for lane in loop(0, lanes):
        write_at(numbers + lane, position(read_at(numbers + lane), length))


def _usually_in_place(index: Stretch, length: Value) -> Pointer:
    """An input's own numbers will do, unless one is negative or the vector is not full."""
    place, lanes = index.place, index.lanes
    spare = allocate(place.dtype, lanes)

    def copied() -> Pointer:
        call(_copy_positions, spare, lanes, place, real_lanes(index.count, lanes), length)
        return spare

    is_plain = full_or_partial(
        index.count,
        lanes,
        lambda: _are_within(read_at(place, lanes), length),
        lambda left: as_value(np.False_),
    )
    numbers: Pointer = either(is_plain, lambda: place, copied, is_likely=True)
    return numbers


def _copy_positions(
    numbers: Pointer, lanes: Value, indices: Pointer, count: Value, length: Value
) -> None:
    for lane in loop(0, lanes):
        row = position(read_at(indices + (lane < count).where(lane, 0)).to(np.int64), length)
        fail_if(row > np.iinfo(numbers.dtype).max, Status.NARROW_INDEX)
        write_at(numbers + lane, row)


def in_memory(rows: Value) -> Pointer:
    if isinstance(rows, Positions):
        return rows.numbers
    numbers = temporary("rows", np.int64, rows.lanes)
    write_at(numbers, rows)
    return numbers


def row_at(numbers: Pointer, lane: Operand) -> Value:
    return read_at(numbers + lane).to(np.int64)
