"""Rows that an index picks. They are moved one by one, and worked on in vectors."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gradmark.compiler.runtime.allocating import allocate, temporary
from gradmark.compiler.runtime.building import (
    Operand,
    Pointer,
    Status,
    as_value,
    assign,
    call,
    either,
    fail_if,
    loop,
    only_if,
    read,
    variable,
)
from gradmark.compiler.runtime.lanes import REGISTER_BYTES, collapsed, real_lanes
from gradmark.compiler.runtime.mathematics.arithmetic import minimum
from gradmark.compiler.runtime.memory import add_to, read_at, widened, write_at
from gradmark.compiler.runtime.values import Value

SHUFFLE_BYTES = 16  # shuffles are quickest within so much of a register
MAX_ROWS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Positions(Value):
    """A vector of them that is in memory too, where a gather reads them from one by one."""

    numbers: Pointer


def position(index: Operand, length: Operand) -> Value:
    """As NumPy reads an index: a negative one counts from the end, and a stray one is an error."""
    index, length = as_value(index), as_value(length)
    if not index.lanes:
        row = (index < 0).where(index + length, index)
        fail_if(row.to(np.uint64) >= length.to(np.uint64), Status.STRAY_INDEX)
        return row
    numbers = allocate(np.int64, index.lanes)
    write_at(numbers, index)
    signs = collapsed(index | (length - 1 - index), operator.or_)
    with only_if(signs < 0, is_likely=False):
        call(_count_from_the_end, numbers, index.lanes, length)
    rows = read_at(numbers, index.lanes)
    return Positions(rows.builder, rows.llvm, rows.dtype, numbers)


def _count_from_the_end(numbers: Pointer, lanes: Value, length: Value) -> None:
    for lane in loop(0, lanes):
        write_at(numbers + lane, position(read_at(numbers + lane), length))


def _in_memory(rows: Value) -> Pointer:
    if isinstance(rows, Positions):
        return rows.numbers
    numbers = temporary("rows", np.int64, rows.lanes)
    write_at(numbers, rows)
    return numbers


def gather(array: Pointer, start: Operand, rows: Value, stride: Operand, width: int) -> list[Value]:
    """A vector for each of the `width` entries of the rows at `start + rows * stride`."""
    block = temporary("columns", array.stored, width * rows.lanes)
    transpose(array, start, rows, stride, width, block, 0)
    columns = (read_at(block + at * rows.lanes, rows.lanes) for at in range(width))
    return [widened(each, array) for each in columns]


def transpose(
    array: Pointer,
    start: Operand,
    rows: Value,
    stride: Operand,
    width: int,
    block: Pointer,
    at: Operand,
) -> None:
    """As `gather`, with the vectors stored in turn from `block[at]`."""
    numbers, first, lanes = _in_memory(rows), array + start, rows.lanes
    itemsize = array.dtype.itemsize
    together = min(REGISTER_BYTES // itemsize, MAX_ROWS_AT_ONCE, _power_of_two_in(lanes))
    side = min(SHUFFLE_BYTES // itemsize, together)
    for lane in _overlapping(lanes, together):
        starts = [first + read_at(numbers + lane + each) * stride for each in range(together)]
        for column, count in _strips(width, side):
            pieces = [read_at(each + column, count) for each in starts]
            for number, vector in enumerate(_columns_of(pieces, side)):
                write_at(block + at + ((column + number) * lanes + lane), vector)


def _power_of_two_in(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _overlapping(length: int, size: int) -> Iterator[Value]:
    """A loop over stretches of that size. The last one reaches back into the one before it."""
    for start in loop(0, length, size):
        yield minimum(start, length - size) if length % size else start


def _strips(width: int, side: int) -> Iterator[tuple[Value, int]]:
    """Of columns: where each begins, and its width, which is a power of two up to `side`."""
    done = width - width % side
    if done:
        for column in loop(0, done, side):
            yield column, side
    while done < width:
        count = _power_of_two_in(width - done)
        yield as_value(done), count
        done += count


def _joined(vectors: Sequence[Value]) -> Value:
    """Their number is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [one.picked(range(2 * one.lanes), other) for one, other in pairs]
    return vectors[0]


def _columns_of(pieces: Sequence[Value], side: int) -> list[Value]:
    """From a piece of each row. No shuffle crosses from one `side` lanes into the next."""
    count, lanes = pieces[0].lanes, len(pieces)
    share = side // count  # rows in `side` lanes
    vectors = []
    for first in range(0, side, share):
        own = [row for row in range(lanes) if first <= row % side < first + share]
        vectors.append(_joined([pieces[row] for row in own]))
    evens = [
        which * lanes + part + lane
        for part in range(0, lanes, side)
        for which in (0, 1)
        for lane in range(0, side, 2)
    ]
    odds = [each + 1 for each in evens]
    for _ in range(count.bit_length() - 1):
        pairs = [*zip(vectors[::2], vectors[1::2], strict=True)]
        vectors = [one.picked(picks, other) for picks in (evens, odds) for one, other in pairs]
    return vectors


def _by_row(array: Pointer, lanes: int, columns: Sequence[Operand]) -> tuple[Pointer, int]:
    """A block with each lane's row, and the rows' width there, which is a power of two."""
    width = 1 << (len(columns) - 1).bit_length()
    padded = [as_value(each).to(array.stored).spread(lanes) for each in [*columns, *columns]]
    order = [column * lanes + lane for lane in range(lanes) for column in range(width)]
    block = temporary("by row", array.stored, lanes * width)
    write_at(block, _joined(padded[:width]).picked(order))
    return block, width


def scatter(
    array: Pointer,
    start: Operand,
    rows: Value,
    stride: Operand,
    count: Operand | None,
    *columns: Operand,
) -> None:
    numbers, (block, width) = _in_memory(rows), _by_row(array, rows.lanes, columns)
    for lane in loop(0, real_lanes(count, rows.lanes)):
        place = array + start + read_at(numbers + lane) * stride
        write_at(place, read_at(block + lane * width, len(columns)))


def scatter_add(
    array: Pointer,
    start: Operand,
    rows: Value,
    stride: Operand,
    count: Operand | None,
    *columns: Operand,
) -> None:
    """A row's sum stays in a register for as long as its index repeats."""
    numbers, (block, width) = _in_memory(rows), _by_row(array, rows.lanes, columns)
    current, sums = variable(read_at(numbers)), variable(read_at(block, width))

    def flush() -> None:
        add_to(array + start, read(current) * stride, read(sums).picked(range(len(columns))))

    def take(row: Value, addend: Value) -> None:
        def begin_a_run() -> None:
            flush()
            assign(sums, addend)
            assign(current, row)

        either(row == read(current), lambda: assign(sums, read(sums) + addend), begin_a_run)

    for lane in loop(1, real_lanes(count, rows.lanes)):
        take(read_at(numbers + lane), read_at(block + lane * width, width))
    flush()
