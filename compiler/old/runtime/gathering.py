"""Rows that an index picks. They are moved one by one, and worked on in vectors."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import models, register_model

from gradmark.compiler.old.runtime.memory import (
    _combined,
    _counting,
    _either,
    _kept_in_memory,
    _literal,
    _padded,
    _read,
    _read_type,
    _spilled,
    _stored,
    _temporary,
    _write,
    load,
)
from gradmark.compiler.old.runtime.vectors import Vector, lanes_of, primitive, type_of


class Positions(types.CPointer):  # type: ignore[misc]
    """A vector of them that stays in memory, where a gather reads them from anyway."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(types.int64)
        self.name = f"positions{lanes}"

    @property
    def key(self) -> int:
        return self.lanes


register_model(Positions)(models.PointerModel)


def _are_within(index: Any, length: Any) -> Any:
    signs = index | (length - 1 - index)
    if index.lanes:
        signs = _combined(_padded(signs, signs.lane(0)), lambda a, b: a | b, 1).lane(0)
    return signs > -1


def _in_memory(rows: Any) -> Any:
    return rows if isinstance(rows.type, Positions) else _spilled(rows)


@primitive(lambda index, length: type_of(types.int64, lanes_of(index)))
def position(index: Any, length: Any) -> Any:
    """As NumPy reads an index: a negative one counts from the end, and a stray one is an error."""
    builder, index = index.builder, index.to(types.int64)

    def wrapped() -> Any:
        rows = (index < 0).where(index + length, index)
        with builder.if_then(builder.not_(_are_within(rows, length).llvm), likely=False):
            index.context.call_conv.return_user_exc(
                builder,
                IndexError,
                ("an index is out of range, which is an error even in a row that is masked out",),
            )
        return rows

    return _either(_are_within(index, length), lambda: index, wrapped)


@primitive(
    lambda array, length, at, lanes, count=None: _literal(lanes) and Positions(lanes.literal_value)
)
def positions(array: Any, length: Any, at: Any, lanes: Any, count: Any = None) -> Any:
    """Of a stretch of an array of indices. Usually they are that very stretch."""
    index = load(array, at, lanes, count)

    def copied() -> Any:
        return _spilled(position(index, length))

    def in_place() -> Any:
        return array.made(array.builder.gep(array.llvm, [at.to(types.int64).llvm]))

    if array.dtype.bitwidth < 64:
        return copied()
    is_plain = _are_within(index, length)
    return _either(
        is_plain if count is None else is_plain & (count > index.lanes - 1), in_place, copied
    )


def _gathered_type(array: Any, start: Any, rows: Any, stride: Any, width: Any) -> Any:
    return _literal(width) and types.UniTuple(_read_type(array, rows.lanes), width.literal_value)


@primitive(_gathered_type)
def gather(array: Any, start: Any, rows: Any, stride: Any, width: Any) -> list[Any]:
    """A vector for each of the `width` entries of the rows at `start + rows * stride`."""
    count, lanes = width.type.literal_value, rows.lanes
    padded = 1 << (count - 1).bit_length()
    numbers, block = _in_memory(rows), _temporary(array, array.dtype, lanes * padded)
    with _counting(start.beside(lanes)) as lane:
        row = _read(array, start + _read(numbers, lane, 0) * stride, count)
        _write(block, lane * padded, row.picked([min(at, count - 1) for at in range(padded)]))
    whole = _read(_kept_in_memory(block), start.beside(0), lanes * padded)
    columns = (whole.picked(range(at, lanes * padded, padded)) for at in range(count))
    return [each.to(_read_type(array.type, lanes)) for each in columns]


@primitive(lambda array, start, rows, stride, width, block, at: _literal(width) and types.none)
def transpose(
    array: Any, start: Any, rows: Any, stride: Any, width: Any, block: Any, at: Any
) -> None:
    """As `gather`, into a block, for wider rows. Squares of them are transposed in registers."""
    numbers, count = _in_memory(rows), width.type.literal_value
    side = min(256 // array.dtype.bitwidth, 1 << count.bit_length() - 1, rows.lanes & -rows.lanes)
    with _counting(start.beside(rows.lanes // side)) as group:
        firsts = [start + _read(numbers, group * side + lane, 0) * stride for lane in range(side)]
        with _counting(start.beside(-(-count // side))) as square:
            column = (square * side < count - side).where(square * side, count - side)
            vectors = [_read(array, first + column, side) for first in firsts]
            for number, vector in enumerate(_transposed(vectors)):
                _write(block, at + (column + number) * rows.lanes + group * side, vector)


def _transposed(vectors: list[Any]) -> list[Any]:
    """Each round swaps one bit of the row's number with that bit of the column's."""
    side = len(vectors)
    for bit in (1 << each for each in range(side.bit_length() - 1)):
        low = [side + (lane ^ bit) if lane & bit else lane for lane in range(side)]
        high = [side + lane if lane & bit else lane | bit for lane in range(side)]
        vectors = [
            vectors[row & ~bit].picked(high if row & bit else low, vectors[row | bit])
            for row in range(side)
        ]
    return vectors


def _by_row(array: Any, rows: Any, columns: Any) -> Callable[[Any], Any]:
    """The function from a lane to its row of the columns."""
    lanes, padded = rows.lanes, 1 << (len(columns) - 1).bit_length()
    parts = [each.to(Vector(array.dtype, lanes)) for each in [*columns, *columns][:padded]]
    while len(parts) > 1:
        parts = [
            a.picked(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    block = _spilled(
        parts[0].picked([at * lanes + lane for lane in range(lanes) for at in range(padded)])
    )
    return lambda lane: _read(block, lane * padded, padded)


@primitive(lambda *kinds: types.none)
def scatter(array: Any, start: Any, rows: Any, stride: Any, count: Any, *columns: Any) -> None:
    numbers, row_of = _in_memory(rows), _by_row(array, rows, columns)
    with _counting((count < rows.lanes).where(count, rows.lanes)) as lane:
        _write(
            array,
            start + _read(numbers, lane, 0) * stride,
            row_of(lane).picked(range(len(columns))),
        )


@primitive(lambda *kinds: types.none)
def scatter_add(array: Any, start: Any, rows: Any, stride: Any, count: Any, *columns: Any) -> None:
    """A row's sum stays in a register for as long as its index repeats."""
    numbers, row_of, zero = _in_memory(rows), _by_row(array, rows, columns), start.beside(0)
    current, first = _temporary(rows, types.int64, 1), row_of(zero)
    sums = _temporary(first, first.dtype, first.lanes)
    _write(sums, zero, first)
    _write(current, zero, _read(numbers, zero, 0))

    def flush() -> None:
        addend = _read(sums, zero, first.lanes).picked(range(len(columns)))
        _stored(array, start + _read(current, zero, 0) * stride, addend, None, adds=True)

    with _counting((count < rows.lanes).where(count, rows.lanes) - 1) as before:
        row, addend = _read(numbers, before + 1, 0), row_of(before + 1)
        with array.builder.if_else((row == _read(current, zero, 0)).llvm) as (same, other):
            with same:
                _write(sums, zero, _read(sums, zero, first.lanes) + addend)
            with other:
                flush()
                _write(sums, zero, addend)
                _write(current, zero, row)
    flush()
