"""Which rows of a text table are titles, a header or data, and which columns hold numbers."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from gradmark.problems.inputs.data.numbered_header import numbers_its_columns
from gradmark.problems.inputs.data.numbers import (
    is_empty,
    is_failed_number,
    is_missing,
    is_whole,
    looks_numeric,
)
from gradmark.problems.inputs.data.rows import Row
from gradmark.problems.inputs.data.table import DataError
from gradmark.problems.inputs.data.units import is_unit

_SPOILED_NUMBER = re.compile(
    r"[<>~≈≤≥$€£] ?\d.*|(about |approx\.? |ca\. )\d.*|-?\d+([.,]\d|[*?]).*"
)
_NO_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")  # pandas calls an index that it has read back so
_ROW_NAME_OF_R = re.compile(r'"[^"]+"[^"]+')  # the name has quotes, and the number has none


@dataclass(frozen=True)
class Shape:
    width: int
    numeric: list[int]
    first_line: int
    header: Row | None
    stray_header: Row | None = None  # its names do not line up with the columns
    second_header: Row | None = None  # units under the header, or more names above it
    index_width: int = 0  # so many columns at its left only name or number the rows

    def name(self, column: int) -> str:
        return (self.header[column] if self.header else "") or f"column {column + 1}"

    def has_in_its_body(self, row: Row) -> bool:
        is_comment = row.text.startswith("# ") and self.numeric[0] == 0  # as NumPy's footer is
        return row.line >= self.first_line and not is_comment


def shape_of(sample: list[Row], notes: list[str]) -> Shape:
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

    is_data = [_is_data(row, numeric, width) for row in sample]
    if len(sample) > 1 and sample[0].filled == 1 < width:
        # Neither a title such as 2024, nor the name that pandas gives a Series
        is_data[0] &= is_data[1] and not sample[0].text == sample[1][0] == "0"
    first = is_data.index(True) if any(is_data) else None
    if first is None:
        raise DataError(
            f"line {counted[0].line} mixes numbers and text: leave only numbers under the header"
        )
    shape = Shape(width, numeric, sample[first].line, None)
    while first and _is_faulty_data(sample[first - 1], sample[: first - 1], shape):
        first -= 1
    shape = _with_header(shape, sample, first, notes)
    body = [*filter(shape.has_in_its_body, sample)]
    return replace(shape, index_width=_index_width(shape, body))


def _index_width(shape: Shape, body: list[Row]) -> int:
    if not shape.header:
        return int(shape.width > 1 and _are_row_names(body) and _are_quoted_by_r(body))
    for at in range(shape.width):
        holds_numbers = at in shape.numeric and not is_whole(body[0][at])
        is_blank = not any(row[at] for row in body)
        if holds_numbers or is_blank or not _NO_NAME.fullmatch(shape.header[at]):
            return at
    return 1 if shape.width > 1 else 0


def _is_faulty_data(row: Row, above: list[Row], shape: Shape) -> bool:
    """A first row with a bad cell must be reported, and not be taken for a title or a header."""
    cells = [row[at] for at in shape.numeric]
    failed = [cell for cell in cells if is_failed_number(cell)]
    if failed and all(cell in failed or looks_numeric(cell) for cell in cells):
        return True
    is_under_a_header = any(_names_the_numbers(each, shape) for each in above[-2:])
    if not is_under_a_header or _holds_units(row) or row.text.startswith("# "):
        return False
    if all(map(is_missing, cells)):
        return shape.numeric[0] > 0 and len(row.cells) >= shape.width
    measured = [
        it for it in cells if looks_numeric(it) and not re.fullmatch(r"[01]|(19|20)\d\d", it)
    ]
    return bool(measured) or any(map(_SPOILED_NUMBER.fullmatch, cells))


def _with_header(shape: Shape, sample: list[Row], first: int, notes: list[str]) -> Shape:
    """`first` is the position of the first row that looks like data."""
    width, numeric = shape.width, shape.numeric
    top, body = [_uncommented(row, width) for row in sample[:first]], sample[first:]
    header = second = None
    if len(top) > 1 and _names_the_numbers(top[-2], shape) and _holds_units(top[-1]):
        second, header = top.pop(), top.pop()
        notes.append(f"line {second.line} holds units, and is set aside")
    elif top and _is_header(top[-1], shape, body):
        header = top.pop()
        second = top[-1] if top and _names_the_numbers(top[-1], shape) else None
    elif len(body) > 1 and numbers_its_columns(body[0], body[1:], numeric):
        header, body = body[0], body[1:]
    if header and any(map(looks_numeric, header.cells)):
        notes.append(f"line {header.line} is taken as the header, though it holds numbers")
    if top:
        notes.append(
            f"{len(top)} line{'s' if top[1:] else ''} above the table set aside as a title"
        )
    shape = replace(shape, first_line=body[0].line)
    if header is None:
        return shape
    if len(header.cells) == width - 1 and _are_row_names(body):
        _require_an_index(header, body)
        header = replace(header, cells=["", *header.cells])  # as R writes it
    if width < header.filled <= len(body[-1].cells):  # its last columns are empty
        width = header.filled
    if not header.filled <= width <= len(header.cells):
        notes.append(f"line {header.line} does not have a name for each column, and is set aside")
        return replace(shape, stray_header=header)
    return replace(shape, width=width, header=header, second_header=second)


def _is_header(row: Row, shape: Shape, body: list[Row]) -> bool:
    """Rather than a title."""
    if shape.width == 2 and len(row.cells) == 1 and _are_row_names(body):
        return _is_one_name_from_r(row, body)
    return _names_the_numbers(row, shape) or not _is_title(row, shape.width)


def _names_the_numbers(row: Row, shape: Shape) -> bool:
    """An index need have no name."""
    named = [at for at in shape.numeric if at] or shape.numeric
    is_title = row.filled == 1 < shape.width
    return len(row.cells) >= shape.width and all(row[at] for at in named) and not is_title


def _holds_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if not is_empty(cell) and cell != "1"]
    return 2 * sum(map(is_unit, cells)) > len(cells) if cells else "-" in row.cells


def _is_one_name_from_r(row: Row, body: list[Row]) -> bool:
    """R puts no name over its row names, so the name of a single column looks like a title."""
    if _are_quoted_by_r(body):
        return True
    start = 0 if body[0][0] == "0" else 1
    is_counted = all(each[0] == str(at) for at, each in enumerate(body, start))
    may_be_split = all(re.fullmatch(r"\d+,\d+", each.text) for each in body)  # refused later
    if is_counted and re.fullmatch(r"0|[^\W\d][\w.]*", row.text) and not may_be_split:
        raise DataError(
            f"line {row.line}: {row.text!r} could be a title above two columns, or the name of "
            f"one column beside the row numbers of R or pandas. Name both columns, or save one "
            f"with row.names=FALSE or index=False"
        )
    return False


def _require_an_index(header: Row, body: list[Row]) -> None:
    """Under a header that is one name short, whole numbers in no order may as well be data."""
    if not body[0][0].isdecimal() or _are_quoted_by_r(body) or header.text.startswith('"'):
        return
    numbers = [int(row[0]) for row in body]
    if numbers != sorted(numbers):
        raise DataError(
            f"line {header.line}: {header.text!r} could be a title, or the names of all the "
            f"columns but a first one of row numbers. Name every column, or remove the title"
        )


def _are_quoted_by_r(body: list[Row]) -> bool:
    return all(_ROW_NAME_OF_R.fullmatch(row.text) for row in body)


def _uncommented(row: Row, width: int) -> Row:
    """NumPy starts a header with "# ", and leaves its names as they were typed."""
    first, *rest = row.cells
    if first == "#" and row.filled > width:
        return replace(row, cells=[name.removesuffix(",") for name in rest])
    if not first.startswith("# "):
        return row
    words = first[2:].replace(",", " ").split()
    is_split = not rest and len(words) == width
    return replace(row, cells=words if is_split else [first[2:].strip(), *rest])


def _are_row_names(body: list[Row]) -> bool:
    """Unlike each other, and either text or the numbers of rows."""
    names = [row[0] for row in body]
    is_text = not any(map(looks_numeric, names))
    return (is_text or all(map(str.isdecimal, names))) and len(set(names)) == len(names)


def _is_numeric(cells: list[str]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(looks_numeric, present)) > len(present) or not (
        present or all(map(is_empty, cells))
    )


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
