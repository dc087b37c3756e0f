"""CSV and TSV as people save them."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from gradmark.problems.inputs.data.numbers import POINT, Spelling, is_missing, spelling_of
from gradmark.problems.inputs.data.rows import SNIFFED_ROWS, Row, Rows
from gradmark.problems.inputs.data.shape import Shape, shape_of
from gradmark.problems.inputs.data.table import (
    MAX_NUMBERS,
    Data,
    DataError,
    Label,
    label_column,
    too_large,
)
from gradmark.problems.inputs.values import NumpyArray

_DECIMAL_COMMA = re.compile(r"[-+]?\d+(\.\d{3})*(,\d+([eE][-+]?\d+)?)?")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def read(file: IO[bytes], label: Label) -> Data:
    rows, notes = Rows(file), list[str]()
    sample = list(itertools.islice(rows, SNIFFED_ROWS))
    shape = shape_of(sample, notes)
    if rows.delimiter == "," and not rows.declares_its_delimiter:
        _doubt_decimal_commas(sample, shape, notes)
    names = [shape.header[at] for at in range(shape.width)] if shape.header else None
    if (stray := shape.stray_header) and not re.fullmatch(r"None|-?\d+", str(label)):
        raise DataError(
            f"line {stray.line} has {stray.filled} names for {shape.width} columns, so {label!r} "
            f"could be any of them: name every column, or give the label's position"
        )
    labelled = None if label is None else label_column(label, shape.width, names)
    columns = _columns(shape, sample, labelled, notes)

    def body() -> Iterator[Row]:
        return (row for row in rows if row.line >= shape.first_line)

    spelling = spelling_of(body(), columns, rows.delimiter)
    values, labels = list[NumpyArray](), list[str]()
    for row, following in itertools.pairwise(itertools.chain(body(), [None])):
        assert row
        if following is None and values and _is_total(row, values, columns, spelling):
            notes.append(f"line {row.line} is a total, and is set aside")
            break
        _check_length(row, shape)
        values.append(_numbers(row, columns, spelling, shape))
        labels.append("" if labelled is None else row[labelled])
        if len(values) * len(columns) > MAX_NUMBERS:
            raise too_large("more numbers than that")
    found = None if labelled is None else np.array(labels)
    if labelled in shape.numeric and all(map(spelling.reads, labels)):
        found = np.array([*map(spelling.number, labels)])
    return Data(np.array(values), found, names and [names[at] for at in columns], notes)


def _doubt_decimal_commas(sample: list[Row], shape: Shape, notes: list[str]) -> None:
    """One column of them splits into two columns of whole numbers."""
    above = [row for row in sample if row.line < shape.first_line][-1:]
    body = [row for row in sample if row.line >= shape.first_line]
    if shape.header or not all(_DECIMAL_COMMA.fullmatch(",".join(row.cells)) for row in body):
        return
    signs = [row for row in body if row[0] == "-0" or re.match(r"0\d|\d+[eE]", row[1])]
    if shape.width != 2:
        return
    notes.append("it is read as two columns: if its commas are decimal, add a first line sep=;")
    if signs or [len(row.cells) for row in above] == [1]:
        row = (signs or body)[0]
        raise DataError(
            f"line {row.line}: {','.join(row.cells)!r} could be in one column with decimal commas, "
            f"or in two columns. Add a first line sep=; for one column, or sep=, for two"
        )


def _is_total(row: Row, above: list[NumpyArray], columns: list[int], spelling: Spelling) -> bool:
    """It must say so and add up, since "sum" may be a label like any other."""
    sums = zip((row[at] for at in columns), np.sum(above, axis=0), strict=True)
    return any(map(_TOTAL.fullmatch, row.cells[:2])) and any(
        spelling.reads(cell) and np.isclose(spelling.number(cell), total, rtol=1e-3)
        for cell, total in sums
    )


def _columns(shape: Shape, sample: list[Row], labelled: int | None, notes: list[str]) -> list[int]:
    body = [row for row in sample if row.line >= shape.first_line]
    text = [at for at in range(shape.width) if at not in (*shape.numeric, labelled)]
    if names := [shape.name(at) for at in text if any(row[at] for row in body)]:
        notes.append(f"set aside as text: {', '.join(names)}")
    columns = [at for at in shape.numeric if at != labelled]
    if shape.header and not shape.header[0] and columns[:1] == [0] and body[0][0].isdecimal():
        notes.append("the first column has no name, and is set aside as an index")
        columns.pop(0)
    return columns


def _check_length(row: Row, shape: Shape) -> None:
    if len(row.cells) <= max(shape.numeric) or row.filled > shape.width:
        raise DataError(
            f"the row on line {row.line} has {row.filled} cells, and the others have "
            f"{shape.width}: fix or remove it"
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
