"""Which rows of a text table are titles, a header or data, and which columns hold numbers."""

import re
from collections import Counter
from dataclasses import dataclass

from gradmark.problems.inputs.data.numbers import is_missing, looks_numeric
from gradmark.problems.inputs.data.rows import Row
from gradmark.problems.inputs.data.table import DataError


@dataclass(frozen=True)
class Shape:
    width: int
    numeric: list[int]
    first_line: int
    header: Row | None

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
    above = sample[first - 1] if first else None
    if above is None or _is_title(above, width):
        above = None
        if _counts_its_columns(sample[first], numeric) and len(sample) > first + 1:
            above, first = sample[first], first + 1
    if above and any(map(looks_numeric, above.cells)):
        notes.append(f"line {above.line} is taken as the header, though it holds numbers")
    if titles := first - bool(above):
        notes.append(f"{titles} line{'s' * (titles > 1)} above the table set aside as a title")
    return Shape(width, numeric, sample[first].line, above)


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
