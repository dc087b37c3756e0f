"""A header of numbers, such as years or the 0, 1, 2 of pandas, looks like a row of data."""

import re

from gradmark.problems.inputs.data.numbers import POINT, is_whole
from gradmark.problems.inputs.data.rows import Row
from gradmark.problems.inputs.data.table import DataError

_YEAR = re.compile(r"(19|20)\d\d")
_MIN_FRACTIONS = 8  # above fewer, a row of whole numbers is nothing special


def numbers_its_columns(row: Row, body: list[Row], numeric: list[int]) -> bool:
    """It is a header only if no row of this table could look so. If it may be either, it raises."""
    columns = [at for at in numeric if at or row[at]]
    names = [row[at] for at in columns]
    if not names or not all(map(str.isdecimal, names)):
        return False
    cells = [each[at] for each in body for at in columns]
    is_over_an_index = not row[0] and any(each[0] for each in body)  # pandas leaves that empty
    if is_over_an_index and (names[0] == "0" or not any(map(is_whole, cells))):
        return True
    if not _count_from_zero_or_a_year(names):
        may_be_either = _alone_is_whole(row, body, columns)
    elif len(names) == 1:
        may_be_either = row.filled <= columns[0] + 1 and not _fits_its_column(names[0], cells)
    elif names[0] == "0":
        if len(names) > 2 and not all(map(is_whole, cells)):
            return True
        may_be_either = True
    else:
        if not all(_YEAR.fullmatch(each[columns[0]]) for each in body):
            return True
        may_be_either = True
    if may_be_either:
        raise DataError(
            f"line {row.line} could be a header that numbers the columns, as pandas writes one, "
            f"or the first row of data. If it is a header, write names in its place, and if it is "
            f"data, put a line of names above it"
        )
    return False


def _count_from_zero_or_a_year(names: list[str]) -> bool:
    if names[0] != "0" and not _YEAR.fullmatch(names[0]):
        return False
    return names == [str(int(names[0]) + at) for at in range(len(names))]


def _fits_its_column(first: str, cells: list[str]) -> bool:
    """Whether a lone 0 or year is surely one of the numbers under it."""
    if first == "0":  # pandas writes all of a column's numbers with a fraction, or none
        return len({*map(is_whole, cells)}) > 1
    return any(re.match(r"-?(\d{3}|\d[.,\s]\d{3}\b|.*e\+)", cell) for cell in cells)


def _alone_is_whole(row: Row, body: list[Row], columns: list[int]) -> bool:
    """As a header of wavelengths is, or of the columns that were picked from a frame."""
    if len({row[at] for at in columns}) < 0.75 * len(columns):  # a starting point, such as 1, 0, 0
        return False
    fractional = [at for at in columns if not any(is_whole(each[at]) for each in body)]
    if len(fractional) * len(body) < _MIN_FRACTIONS:
        return False
    if len(columns) > 1:
        return len(fractional) > 1
    [at] = columns
    others = [POINT.number(each[at]) for each in body if POINT.reads(each[at])]
    return bool(others) and not min(others) <= int(row[at]) <= max(others)
