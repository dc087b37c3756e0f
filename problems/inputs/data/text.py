"""CSV and TSV as people save them."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from gradmark.problems.inputs.data.numbers import (
    POINT,
    Spelling,
    is_empty,
    is_missing,
    looks_numeric,
    spelling_of,
)
from gradmark.problems.inputs.data.rows import SNIFFED_ROWS, Row, Rows
from gradmark.problems.inputs.data.shape import Shape, shape_of
from gradmark.problems.inputs.data.split_numbers import could_be_one_number, require_true_columns
from gradmark.problems.inputs.data.table import (
    MAX_NUMBERS,
    Data,
    DataError,
    Label,
    label_column,
    too_large,
)
from gradmark.problems.inputs.values import NumpyArray

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|all", re.IGNORECASE)


def read(file: IO[bytes], label: Label) -> Data:
    rows, notes = Rows(file), list[str]()
    sample = list(itertools.islice(rows, SNIFFED_ROWS))
    shape = shape_of(sample, notes)

    def body() -> Iterator[Row]:
        return filter(shape.has_in_its_body, rows)

    require_true_columns(rows, body(), shape)
    if shape.width == 1:
        _require_no_empty_cell(rows, shape)
    names = [shape.header[at] for at in range(shape.width)] if shape.header else None
    if (stray := shape.stray_header) and not re.fullmatch(r"None|-?\d+", str(label)):
        raise DataError(
            f"line {stray.line} has {stray.filled} names for {shape.width} columns, so {label!r} "
            f"could be any of them: name every column, or give the label's position"
        )
    labelled = None if label is None else _label_column(label, shape, names)
    empty = _empty_columns(shape, body, labelled)
    if labelled in empty:
        raise DataError(f"its column {label!r} is empty: fill it in, or give another label")
    columns = _columns(shape, empty, labelled, notes)

    spelling = spelling_of(body(), columns, rows.delimiter)
    values, labels, gaps = list[NumpyArray](), list[str](), list[int]()
    for row, following in itertools.pairwise(itertools.chain(body(), [None])):
        assert row
        if following is None and values and _is_total(row, values, columns, spelling):
            notes.append(f"line {row.line} is a total, and is set aside")
            break
        _check_length(row, shape)
        if following and following.line > row.line + 1 + following.text.count("\n"):
            gaps.append(row.line + 1)
        values.append(_numbers(row, columns, spelling, shape))
        labels.append("" if labelled is None else row[labelled])
        if len(values) * len(columns) > MAX_NUMBERS:
            raise too_large("more numbers than that")
    if gaps:  # pandas writes a row of missing values just as a spreadsheet writes a blank one
        notes.append(f"rows without numbers are left out of the table, from line {gaps[0]} on")
    found = None if labelled is None else np.array(labels)
    if labelled in shape.numeric and all(map(spelling.reads, labels)):
        found = np.array([*map(spelling.number, labels)])
    return Data(np.array(values), found, names and [names[at] for at in columns], notes)


def _require_no_empty_cell(rows: Rows, shape: Shape) -> None:
    header = shape.header
    if not header:
        after = 0
    elif " " in header.text:  # it may be a title, with a blank row under it
        after = shape.first_line
    else:
        after = header.line
    if line := rows.first_empty_cell(after):
        raise DataError(f"line {line} has a missing value: fill it in, or drop that row")


def _label_column(label: str | int, shape: Shape, names: list[str] | None) -> int:
    second = shape.second_header.cells[: shape.width] if shape.second_header else []
    if names and isinstance(label, str) and not label.removeprefix("-").isdecimal():
        is_named = label.casefold() in map(str.casefold, names)
        if not is_named and second.count(label) == 1:
            return second.index(label)
    return label_column(label, shape.width, names)


def _empty_columns(
    shape: Shape, body: Callable[[], Iterator[Row]], labelled: int | None
) -> list[int]:
    """One that starts empty and then holds numbers has missing values, and is refused."""
    empty = [at for at in range(shape.width) if at not in shape.numeric]
    for row in body():
        if not empty:
            break
        for at in [at for at in empty if not is_empty(row[at])]:
            empty.remove(at)
            if at != labelled and looks_numeric(row[at]):
                _require_some_text(at, row, shape, body())
    return empty


def _require_some_text(column: int, example: Row, shape: Shape, body: Iterator[Row]) -> None:
    if all(is_empty(row[column]) or looks_numeric(row[column]) for row in body):
        raise DataError(
            f"{shape.name(column)} is mostly empty, but line {example.line} has "
            f"{example[column]!r} in it: fill in its missing values, or remove the column"
        )


def _is_total(row: Row, above: list[NumpyArray], columns: list[int], spelling: Spelling) -> bool:
    """It must say so and add up, since "sum" may be a label like any other."""
    sums = zip((row[at] for at in columns), np.sum(above, axis=0), strict=True)
    return any(map(_TOTAL.fullmatch, row.cells[:2])) and any(
        spelling.reads(cell) and np.isclose(spelling.number(cell), total, rtol=1e-3)
        for cell, total in sums
    )


def _columns(shape: Shape, empty: list[int], labelled: int | None, notes: list[str]) -> list[int]:
    text = [at for at in range(shape.width) if at not in (*shape.numeric, *empty, labelled)]
    if text:
        notes.append(f"set aside as text: {', '.join(map(shape.name, text))}")
    if empty:
        notes.append(f"set aside as empty: {', '.join(map(shape.name, empty))}")
    columns = [at for at in shape.numeric if at != labelled]
    index = [at for at in columns if at < shape.index_width]
    if index == [0]:
        notes.append("the first column has no name, and is set aside as an index")
    elif index:
        notes.append(f"the first {shape.index_width} columns are set aside as an unnamed index")
    return [at for at in columns if at not in index]


def _check_length(row: Row, shape: Shape) -> None:
    if len(row.cells) <= max(shape.numeric) or row.filled > shape.width:
        remedy = "fix or remove it"
        if shape.width == 1 and could_be_one_number(row):
            remedy += ". If it is one number, add a first line sep=;"
        raise DataError(
            f"the row on line {row.line} has {row.filled} cells, and the others have "
            f"{shape.width}: {remedy}"
        )


def _numbers(row: Row, columns: list[int], spelling: Spelling, shape: Shape) -> NumpyArray:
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
                f"{what}: fix it, or drop that row"
            )
    return np.array([spelling.number(row[at]) for at in columns])
