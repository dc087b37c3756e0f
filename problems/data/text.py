"""CSV and TSV as people save them: which rows are titles or a header, and which columns numbers."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from gradmark.problems.data.numbers import POINT, Spelling, is_missing, looks_numeric, spelling_of
from gradmark.problems.data.rows import SNIFFED_ROWS, Row, Rows
from gradmark.problems.data.table import (
    MOST_NUMBERS,
    Data,
    DataError,
    Label,
    label_column,
    too_large,
)
from gradmark.problems.point import Host

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class _Shape:
    width: int
    numeric: list[int]
    first_line: int
    header: Row | None

    def name(self, column: int) -> str:
        return (self.header[column] if self.header else "") or f"column {column + 1}"


def read(file: IO[bytes], label: Label) -> Data:
    rows, notes = Rows(file), list[str]()
    sample = list(itertools.islice(rows, SNIFFED_ROWS))
    shape = _shape_of(sample, notes)
    names = [shape.header[at] for at in range(shape.width)] if shape.header else None
    labelled = None if label is None else label_column(label, shape.width, names)
    columns = _columns(shape, sample, labelled, notes)

    def body() -> Iterator[Row]:
        return (row for row in rows if row.line >= shape.first_line)

    spelling = spelling_of(body(), columns, rows.delimiter)
    values, labels = list[Host](), list[str]()
    for row, following in itertools.pairwise(itertools.chain(body(), [None])):
        assert row
        if following is None and values and any(map(_TOTAL.fullmatch, row.cells[:2])):
            notes.append(f"line {row.line} is a total, and is set aside")
            break
        _check_length(row, shape)
        values.append(_numbers(row, columns, spelling, shape))
        labels.append("" if labelled is None else row[labelled])
        if len(values) * len(columns) > MOST_NUMBERS:
            raise too_large("more numbers than that")
    found = None if labelled is None else np.array(labels)
    if labelled in shape.numeric and all(map(spelling.reads, labels)):
        found = np.array([*map(spelling.number, labels)])
    return Data(np.array(values), found, names and [names[at] for at in columns], notes)


def _shape_of(sample: list[Row], notes: list[str]) -> _Shape:
    """Goes by the rows that hold numbers, and then looks at what stands above the first of them."""
    counted = [row for row in sample if any(map(looks_numeric, row.cells))]
    if not counted:
        raise DataError("it holds no numbers: give it a row for each point")
    usual = counted[len(counted) // 4 :]  # past any titles with numbers in them
    length = Counter(len(row.cells) for row in usual).most_common(1)[0][0]
    width = max(row.filled for row in usual if len(row.cells) == length)
    numeric = [at for at in range(width) if _is_numeric([row[at] for row in usual])]
    if not numeric:
        raise DataError("none of its columns holds only numbers: remove any units and symbols")

    first = next((at for at, row in enumerate(sample) if _is_data(row, numeric, width)), None)
    if first is None:
        raise DataError(
            f"line {counted[0].line} mixes numbers and text: leave only numbers under the header"
        )
    above = sample[first - 1] if first else None
    if above is None or _is_title(above, width):
        above = None
        if _counts_its_columns(sample[first], numeric) and len(sample) > first + 1:
            notes.append(
                f"line {sample[first].line} only counts the columns, and is taken as the header"
            )
            above, first = sample[first], first + 1
    return _Shape(width, numeric, sample[first].line, above)


def _is_numeric(cells: list[str]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(looks_numeric, present)) > len(present) or (not present and any(cells))


def _is_data(row: Row, numeric: list[int], width: int) -> bool:
    """A faulty first row is data too, so that it is reported and not dropped."""
    cells = [row[at] for at in numeric if not is_missing(row[at])]
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if not numbers or row.cells[0].startswith("# "):
        return False
    if len(numbers) == len(cells):
        return True
    return not _is_title(row, width) and not all(cell.isdecimal() for cell in numbers)


def _is_title(row: Row, width: int) -> bool:
    return 2 * sum(map(bool, row.cells)) <= width or (row.filled == 1 < width)


def _counts_its_columns(row: Row, numeric: list[int]) -> bool:
    """As pandas heads a table that has no names: 0, 1, 2, after an empty cell over its index."""
    cells = [row[at] for at in numeric if at or row[at]]
    return len(cells) > 1 and cells == [str(at) for at in range(len(cells))]


def _columns(shape: _Shape, sample: list[Row], labelled: int | None, notes: list[str]) -> list[int]:
    body = [row for row in sample if row.line >= shape.first_line]
    text = [at for at in range(shape.width) if at not in (*shape.numeric, labelled)]
    if names := [shape.name(at) for at in text if any(row[at] for row in body)]:
        notes.append(f"set aside as text: {', '.join(names)}")
    columns = [at for at in shape.numeric if at != labelled]
    if shape.header and not shape.header[0] and columns[:1] == [0] and body[0][0].isdecimal():
        notes.append("the first column has no name, and is set aside as an index")
        columns.pop(0)
    return columns


def _check_length(row: Row, shape: _Shape) -> None:
    if len(row.cells) <= max(shape.numeric) or row.filled > shape.width:
        raise DataError(
            f"the row on line {row.line} has {row.filled} cells, and the others have "
            f"{shape.width}: mend or remove it"
        )


def _numbers(row: Row, columns: list[int], spelling: Spelling, shape: _Shape) -> Host:
    if spelling is POINT:
        with contextlib.suppress(ValueError):
            cells = [row.cells[at] for at in columns]
            plain = np.array(cells, dtype=np.float64)
            if np.isfinite(plain).all() and "_" not in "".join(cells):  # Python reads 1_0 as 10
                return plain
    for at in columns:
        if not spelling.reads(row[at]):
            what = "a missing value" if is_missing(row[at]) else "not a number like the others"
            raise DataError(
                f"the row on line {row.line} has {row[at]!r} for {shape.name(at)}, which is "
                f"{what}: mend it, or drop that row"
            )
    return np.array([spelling.number(row[at]) for at in columns])
