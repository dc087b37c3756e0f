"""Which rows of a text table are titles, a header or data, and which columns hold numbers."""

import re
from collections import Counter
from dataclasses import dataclass

from gradmark.problems.inputs.data.numbers import is_missing, looks_numeric
from gradmark.problems.inputs.data.rows import Row
from gradmark.problems.inputs.data.table import DataError

_WHOLE = re.compile(r"[-+]?\d+")


@dataclass(frozen=True)
class Shape:
    width: int
    numeric: list[int]
    first_line: int
    header: Row | None
    stray_header: Row | None = None  # its names do not line up with the columns

    def name(self, column: int) -> str:
        return (self.header[column] if self.header else "") or f"column {column + 1}"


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
    if len(sample) > 1 and sample[0].filled == 1 < width and not is_data[1]:
        is_data[0] = False  # a title such as 2024
    first = is_data.index(True) if any(is_data) else None
    if first is None:
        raise DataError(
            f"line {counted[0].line} mixes numbers and text: leave only numbers under the header"
        )
    above = _uncommented(sample[first - 1], width) if first else None
    if above is None or _is_title(above, width):
        above = None
        if _counts_its_columns(sample[first], numeric) and len(sample) > first + 1:
            _require_unlike_the_data(sample[first], sample[first + 1 :], numeric)
            above, first = sample[first], first + 1
    if above and any(map(looks_numeric, above.cells)):
        notes.append(f"line {above.line} is taken as the header, though it holds numbers")
    if titles := first - bool(above):
        notes.append(f"{titles} line{'s' * (titles > 1)} above the table set aside as a title")
    if above and len(above.cells) == width - 1 and _are_row_names(sample[first:]):
        above = Row(above.line, ["", *above.cells])  # as R writes it
    if above and not above.filled <= width <= len(above.cells):
        notes.append(f"line {above.line} does not have a name for each column, and is set aside")
        return Shape(width, numeric, sample[first].line, None, above)
    return Shape(width, numeric, sample[first].line, above)


def _uncommented(row: Row, width: int) -> Row:
    """NumPy starts a header with "# ", and leaves its names as they were typed."""
    first, *rest = row.cells
    if first == "#" and row.filled > width:
        return Row(row.line, [name.removesuffix(",") for name in rest])
    if not first.startswith("# "):
        return row
    words = first[2:].replace(",", " ").split()
    return Row(row.line, words if not rest and len(words) == width else [first[2:].strip(), *rest])


def _are_row_names(body: list[Row]) -> bool:
    """Unlike each other, and either text or the numbers of rows."""
    names = [row[0] for row in body]
    is_text = not any(map(looks_numeric, names))
    return (is_text or all(map(str.isdecimal, names))) and len(set(names)) == len(names)


def _require_unlike_the_data(row: Row, body: list[Row], numeric: list[int]) -> None:
    """A row of years or of 0, 1, 2 is a header only if no row of this table could look so."""
    columns = [at for at in numeric if row[at]]
    cells = [each[at] for each in body for at in columns]
    if row[columns[0]] != "0":
        is_header = not all(re.fullmatch(r"(19|20)\d\d", each[columns[0]]) for each in body)
    else:
        is_header = not row[0] or (len(columns) > 2 and not all(map(_WHOLE.fullmatch, cells)))
    if not is_header:
        raise DataError(
            f"line {row.line} could be a header that numbers the columns, or the first row of "
            f"data: put a line of names above the data, or save it as .npy"
        )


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
    """Years, or the 0, 1, 2 of pandas, which leaves the cell over its index empty."""
    cells = [row[at] for at in numeric if at or row[at]]
    start = int(cells[0]) if cells and re.fullmatch(r"0|(19|20)\d\d", cells[0]) else None
    return (
        start is not None
        and len(cells) > 1
        and cells == [*map(str, range(start, start + len(cells)))]
    )
