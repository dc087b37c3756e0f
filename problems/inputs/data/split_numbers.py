"""One column of 75,5 or 1 234 falls apart into two columns of whole numbers, without any error."""

import re
from collections.abc import Iterable

from gradmark.problems.inputs.data.numbers import COMMA, POINT, is_missing
from gradmark.problems.inputs.data.rows import Row, Rows
from gradmark.problems.inputs.data.shape import Shape
from gradmark.problems.inputs.data.table import DataError
from gradmark.problems.inputs.data.units import is_unit

# As in "Anna 75,5 kg" or "€3,50".
_AMONG_WORDS = re.compile(r'([^,"]*\s|[$€£¥])?-?\d+,\d+\s?[^\d,"]*')
_NAMES_OF_AXES = re.compile(r"[a-zA-Z]\d?")


def require_true_columns(rows: Rows, body: Iterable[Row], shape: Shape) -> None:
    """Refuses a table whose every row could as well be one number."""
    if rows.declares_its_delimiter or rows.delimiter not in ", " or shape.width == 1:
        return
    if shape.header and _names_two_columns(shape.header, rows.delimiter):
        return
    split: Row | None = None
    whole: Row | None = None
    for row in body:
        if len(row.cells) == 1:
            whole = whole or row
        elif could_be_one_number(row):
            # The message quotes the most telling row, which is one such as 2,05.
            if not split or (row[1].startswith("0") and not split[1].startswith("0")):
                split = row
        else:
            return
    if split is None:
        return
    if _is_one_number(split.text):
        for_one = "add a first line sep=;"
    else:
        for_one = "write it with decimal points"
    if rows.delimiter == ",":
        mark, for_two = "decimal commas or thousands separators", "add a first line sep=,"
    else:
        mark, for_two = "spaces between its thousands", "put a name above each"
    if whole:
        for_two = f"mend the short rows: line {whole.line} has 1 cells"
    raise DataError(
        f"line {split.line}: {split.text!r} could be in one column with {mark}, or in "
        f"{len(split.cells)} columns. If it is one, {for_one} (if not, {for_two})"
    )


def could_be_one_number(row: Row) -> bool:
    return _is_one_number(row.text) or bool(_AMONG_WORDS.fullmatch(row.text))


def _is_one_number(text: str) -> bool:
    return not text.endswith(",") and (COMMA.reads(text) or POINT.reads(text))


def _names_two_columns(header: Row, delimiter: str) -> bool:
    """As "age,height" does. "weight, kg" is one name, and so may "weight, net" be."""
    if header.text.startswith('"') or not header[0] or is_missing(header[1]):
        return True
    first, second = header[0], header[1]
    is_spaced = delimiter == "," and ", " in header.text
    if header.text.startswith("#"):  # np.savetxt's is typed by hand, and often has spaces
        return not is_unit(second)
    if _NAMES_OF_AXES.fullmatch(first) and _NAMES_OF_AXES.fullmatch(second):
        return not (is_spaced and is_unit(second))
    return not is_spaced and (is_unit(first) or not is_unit(second) or second in ("min", "in"))
