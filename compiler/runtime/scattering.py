"""Writing vectors to the rows that an index picks, or adding them there."""

import operator
from collections.abc import Callable, Sequence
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
    numbers, (block, width) = in_memory(rows), _by_row(array, rows.lanes, columns)
    add_rows = _adder(len(columns), width, known(stride), rows.lanes >= GROUP)
    arguments = first, as_value(stride), numbers, block, real_lanes(count, rows.lanes)
    if len(frame().function.blocks) < MAX_BLOCKS_TO_INLINE:
        add_rows(*arguments)
    else:
        call(add_rows, *arguments)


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
    block, width = _by_row(first, lanes, columns)
    step = GROUP if is_full(count, lanes) and lanes % GROUP == 0 else 1
    for group in loop(0, real, step):
        for lane in (group + each for each in range(step)):
            move(first, row_of(lane) * stride, read_at(block + lane * width, size))


def _interleaved(array: Pointer, lanes: int, columns: Sequence[Operand], width: int) -> Value:
    """Each lane's row in turn. If the width is more than the columns, they repeat."""
    padded = [*columns, *columns][: 1 << (width - 1).bit_length()]
    vector = joined([as_value(each).to(array.stored).spread(lanes) for each in padded])
    return vector.picked(column * lanes + lane for lane in range(lanes) for column in range(width))


def _by_row(array: Pointer, lanes: int, columns: Sequence[Operand]) -> tuple[Pointer, int]:
    """A block with each lane's row, and the rows' width there, which is a power of two."""
    width = 1 << (len(columns) - 1).bit_length()
    block = temporary("by row", array.stored, lanes * width)
    write_at(block, _interleaved(array, lanes, columns, width))
    return block, width


@cache
def _adder(
    columns: int, width: int, fixed_stride: int | None, has_groups: bool
) -> Callable[..., None]:
    """Builds the code that adds a block's first `count` rows to the rows with those numbers.

    Adding to an entry that was just stored takes three times as long as adding in a register.
    So if indices repeat, a run's sum stays in one. Otherwise comparing them would only take time.
    """

    def add_rows(
        array: Pointer, stride: Value, numbers: Pointer, block: Pointer, count: Value
    ) -> None:
        grouped = count & -GROUP if has_groups else as_value(0)

        def add_to_row(row: Value, addend: Value) -> None:
            add_to(array, row * (fixed_stride or stride), addend.picked(range(columns)))

        def for_each(add: Callable[[Value, Value], None], first: Value, size: int) -> None:
            for lane in (first + each for each in range(size)):
                add(row_at(numbers, lane), read_at(block + lane * width, width))

        def one_by_one() -> None:
            for first in loop(0, grouped, GROUP):
                for_each(add_to_row, first, GROUP)

        def in_runs() -> None:
            current = variable(row_at(numbers, 0))
            sums = variable(spread(array.dtype.type(-0.0), width))

            def add_to_run(row: Value, addend: Value) -> None:
                def begin_another() -> None:
                    add_to_row(read(current), read(sums))
                    assign(sums, addend)
                    assign(current, row)

                goes_on = row == read(current)
                either(goes_on, lambda: assign(sums, read(sums) + addend), begin_another, True)

            def add_group(first: Value) -> None:
                def at_once() -> None:
                    rows = read_at(block + first * width, GROUP * width)
                    add_to_run(row_at(numbers, first), fold(rows, width))

                are_equal = _all(read_at(numbers + first, GROUP) == read_at(numbers + first))
                either(are_equal, at_once, lambda: for_each(add_to_run, first, GROUP))

            for first in loop(0, grouped, GROUP):
                add_group(first)
            add_to_row(read(current), read(sums))

        if has_groups:
            a, b, c = (read_at(numbers + lane) for lane in range(3))
            either((a == b) | (b == c), in_runs, one_by_one)
        for lane in loop(grouped, count):
            for_each(add_to_row, lane, 1)

    return add_rows


def _all(tests: Value) -> Value:
    bits = tests.builder.bitcast(tests.llvm, ir.IntType(tests.lanes))
    return from_llvm(tests.builder.icmp_signed("==", bits, bits.type(-1)), bool)
