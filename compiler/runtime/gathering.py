"""Reading the rows that an index picks. They are moved one by one, and worked on in vectors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gradmark.compiler.runtime.allocating import temporary
from gradmark.compiler.runtime.building import Operand, Pointer, as_value, loop
from gradmark.compiler.runtime.lanes import REGISTER_BYTES, Consecutive, full_or_partial, joined
from gradmark.compiler.runtime.mathematics.arithmetic import minimum
from gradmark.compiler.runtime.memory import read_at, widened, write_at
from gradmark.compiler.runtime.positions import in_memory, row_at
from gradmark.compiler.runtime.values import Value

SHUFFLE_BYTES = 16  # shuffles are quickest within so much of a register
MAX_ROWS_AT_ONCE = 8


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
    first, lanes, itemsize = array + start, rows.lanes, array.dtype.itemsize

    def move(row_of: Callable[[Value], Value], most: int = MAX_ROWS_AT_ONCE) -> None:
        together = min(REGISTER_BYTES // itemsize, most, _power_of_two_in(lanes))
        side = min(SHUFFLE_BYTES // itemsize, together)
        for lane in _overlapping(lanes, together):
            starts = [first + row_of(lane + each) * stride for each in range(together)]
            for column, count in _strips(width, side):
                pieces = [read_at(each + column, count) for each in starts]
                for number, vector in enumerate(_columns_of(pieces, side)):
                    write_at(block + at + ((column + number) * lanes + lane), vector)

    if isinstance(rows, Consecutive):
        full_or_partial(
            rows.count,
            lanes,
            lambda: move(lambda lane: rows.start + lane),
            lambda left: move(lambda lane: rows.start + (lane < left).where(lane, 0), most=1),
        )
    else:
        move(partial(row_at, in_memory(rows)))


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


def _columns_of(pieces: Sequence[Value], side: int) -> list[Value]:
    """From a piece of each row. No shuffle crosses from one `side` lanes into the next."""
    count, lanes = pieces[0].lanes, len(pieces)
    share = side // count  # rows in `side` lanes
    vectors = []
    for first in range(0, side, share):
        own = [row for row in range(lanes) if first <= row % side < first + share]
        vectors.append(joined([pieces[row] for row in own]))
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
