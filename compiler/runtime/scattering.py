"""Writing vectors to the rows that an index picks, or adding them there."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeGuard

from llvmlite import ir

from gradmark.compiler.runtime.allocating import temporary
from gradmark.compiler.runtime.building import (
    Operand,
    Pointer,
    as_value,
    assign,
    call,
    either,
    frame,
    from_llvm,
    known,
    loop,
    read,
    variable,
)
from gradmark.compiler.runtime.lanes import Consecutive, fold, is_full, joined, real_lanes, spread
from gradmark.compiler.runtime.memory import add_to, read_at, store, write_at
from gradmark.compiler.runtime.positions import in_memory, row_at
from gradmark.compiler.runtime.values import Value

GROUP = 8  # rows that are added without a loop, and in one sum if their indices are equal
MAX_BLOCKS_TO_INLINE = 150  # in a longer function, scatters share their code, to compile sooner


def scatter(
    array: Pointer,
    start: Operand,
    rows: Value,
    stride: Operand,
    count: Operand | None,
    *columns: Operand,
) -> None:
    _move_each(store, array + start, rows, stride, count, columns)


def scatter_add(
    array: Pointer,
    start: Operand,
    rows: Value,
    stride: Operand,
    count: Operand | None,
    *columns: Operand,
) -> None:
    first = array + start
    if _are_consecutive(rows, count):
        _move_each(add_to, first, rows, stride, count, columns)
        return
    numbers, block = in_memory(rows), _by_row(array, rows.lanes, columns)
    real, has_groups = real_lanes(count, rows.lanes), rows.lanes >= GROUP
    if len(frame().function.blocks) < MAX_BLOCKS_TO_INLINE:
        _Addition(first, stride, numbers, block, len(columns)).add(real, has_groups)
    else:
        call(_shared_addition(len(columns), has_groups), first, stride, numbers, block, real)


def _are_consecutive(rows: Value, count: Operand | None) -> TypeGuard[Consecutive]:
    """Of the rows that are written."""
    return isinstance(rows, Consecutive) and (rows.count is None or rows.count is count)


def _move_each(
    move: Callable[..., None],
    first: Pointer,
    rows: Value,
    stride: Operand,
    count: Operand | None,
    columns: Sequence[Operand],
) -> None:
    """`move` is `store` or `add_to`."""
    lanes, real, size = rows.lanes, real_lanes(count, rows.lanes), len(columns)
    row_of: Callable[[Value], Value]
    if not _are_consecutive(rows, count):
        row_of = partial(row_at, in_memory(rows))
    elif known(stride) != size:
        row_of = partial(operator.add, rows.start)
    else:
        stretch = _interleaved(first, lanes, columns, size)
        move(first, rows.start * size, stretch, None if count is None else real * size)
        return
    block, width = _by_row(first, lanes, columns), _padded_width(size)
    step = GROUP if is_full(count, lanes) and lanes % GROUP == 0 else 1
    for group in loop(0, real, step):
        for lane in (group + each for each in range(step)):
            move(first, row_of(lane) * stride, read_at(block + lane * width, size))


def _interleaved(array: Pointer, lanes: int, columns: Sequence[Operand], width: int) -> Value:
    """Each lane's row in turn. If the width is more than the columns, they repeat."""
    padded = [*columns, *columns][: _padded_width(width)]
    vector = joined([as_value(each).to(array.stored).spread(lanes) for each in padded])
    return vector.picked(column * lanes + lane for lane in range(lanes) for column in range(width))


def _padded_width(columns: int) -> int:
    return 1 << (columns - 1).bit_length()


def _by_row(array: Pointer, lanes: int, columns: Sequence[Operand]) -> Pointer:
    """A block with each lane's row, padded to a power of two."""
    width = _padded_width(len(columns))
    block = temporary("by row", array.stored, lanes * width)
    write_at(block, _interleaved(array, lanes, columns, width))
    return block


@dataclass(frozen=True)
class _Addition:
    """Of a block's rows to the array's rows with those numbers."""

    array: Pointer
    stride: Operand
    numbers: Pointer
    block: Pointer
    columns: int

    def add(self, count: Value, has_groups: bool) -> None:
        """Adding to an entry that was just stored is three times as slow as adding in a register.

        So if indices repeat, a run's sum stays in one. Otherwise comparing them only takes time.
        """
        grouped = count & -GROUP if has_groups else as_value(0)
        if has_groups:
            a, b, c = (read_at(self.numbers + lane) for lane in range(3))
            repeats = (a == b) | (b == c)
            either(repeats, partial(self._in_runs, grouped), partial(self._one_by_one, grouped))
        for lane in loop(grouped, count):
            self._add_to_row(*self._row_of(lane))

    def _row_of(self, lane: Value, rows: int = 1) -> tuple[Value, Value]:
        """Its number, and the sum of so many rows from it on."""
        width = _padded_width(self.columns)
        addends = read_at(self.block + lane * width, rows * width)
        return row_at(self.numbers, lane), fold(addends, width)

    def _add_to_row(self, row: Value, addend: Value) -> None:
        add_to(self.array, row * self.stride, addend.picked(range(self.columns)))

    def _one_by_one(self, count: Value) -> None:
        for first in loop(0, count, GROUP):
            for each in range(GROUP):
                self._add_to_row(*self._row_of(first + each))

    def _in_runs(self, count: Value) -> None:
        current = variable(row_at(self.numbers, 0))
        sums = variable(spread(self.array.dtype.type(-0.0), _padded_width(self.columns)))

        def take(lane: Value, rows: int) -> None:
            row, addend = self._row_of(lane, rows)

            def begin_a_run() -> None:
                self._add_to_row(read(current), read(sums))
                assign(sums, addend)
                assign(current, row)

            goes_on = row == read(current)
            either(goes_on, lambda: assign(sums, read(sums) + addend), begin_a_run, is_likely=True)

        def take_each(first: Value) -> None:
            for each in range(GROUP):
                take(first + each, 1)

        for first in loop(0, count, GROUP):
            are_equal = _all(read_at(self.numbers + first, GROUP) == read_at(self.numbers + first))
            either(are_equal, partial(take, first, GROUP), partial(take_each, first))
        self._add_to_row(read(current), read(sums))


@cache
def _shared_addition(columns: int, has_groups: bool) -> Callable[..., None]:
    def build(
        array: Pointer, stride: Value, numbers: Pointer, block: Pointer, count: Value
    ) -> None:
        _Addition(array, stride, numbers, block, columns).add(count, has_groups)

    return build


def _all(tests: Value) -> Value:
    bits = tests.builder.bitcast(tests.llvm, ir.IntType(tests.lanes))
    return from_llvm(tests.builder.icmp_signed("==", bits, bits.type(-1)), bool)
