"""Numbers as people spell them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gradmark.problems.inputs.data.rows import Row
from gradmark.problems.inputs.data.table import DataError

EMPTY = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
MISSING = EMPTY | {"inf", "-inf", "infinity"}
_SPACERS = str.maketrans({"\u2212": "-", **dict.fromkeys(" \u00a0\u202f\u2009'\u2019")})
_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")  # a true minus, and full-width forms
_FAILED = re.compile(r"#[A-Z/0]+[!?]|#?N/A|n/a|NA|NaN|nan|NULL|null|-?[iI]nf(inity)?")
_MISTYPED = re.compile(r"(?=.*[OolI])-?\d[\dOolI]*[.,][\dOolI]+")  # as 4.O2 is
_LOOKS_NUMERIC = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_SPACED = re.compile(r"[-+\u2212]?\d{1,3}([ \u00a0\u202f\u2009'\u2019]\d{3})+([.,]\d+)?")


def _bare(cell: str) -> str:
    return cell.translate(_SPACERS) if _SPACED.fullmatch(cell) else cell.translate(_SIGNS)


def looks_numeric(cell: str) -> bool:
    bare = _bare(cell)
    return bool(_LOOKS_NUMERIC.fullmatch(bare)) and any(each.reads(bare) for each in (POINT, COMMA))


def is_failed_number(cell: str) -> bool:
    """Such as NaN or a spreadsheet's #DIV/0!, which is no column's name."""
    return bool(_FAILED.fullmatch(cell) or _MISTYPED.fullmatch(cell))


def is_whole(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+", cell))


def is_empty(cell: str) -> bool:
    return cell.casefold() in EMPTY


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


@dataclass(frozen=True)
class Spelling:
    decimal: str
    pattern: re.Pattern[str]

    @classmethod
    def of(cls, decimal: str, grouping: str) -> "Spelling":
        whole = rf"\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+"
        return cls(
            decimal, re.compile(rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")
        )

    def reads(self, cell: str) -> bool:
        return bool(self.pattern.fullmatch(_bare(cell)))

    def number(self, cell: str) -> float:
        if not self.reads(cell):
            raise ValueError(cell)
        bare = _bare(cell)
        return float(
            bare.replace(",", "") if self is POINT else bare.replace(".", "").replace(",", ".")
        )


POINT, COMMA = Spelling.of(".", ","), Spelling.of(",", ".")


def spelling_of(rows: Iterable[Row], columns: list[int], delimiter: str) -> Spelling:
    """By the first cell that can be read in only one way."""
    doubtful: dict[str, tuple[int, str]] = {}
    uses_semicolons = False
    for row in rows:
        uses_semicolons |= delimiter == ";" and len(row.cells) > 1
        for cell in (row[column] for column in columns):
            if "." in cell or "," in cell:
                readers = [each for each in (POINT, COMMA) if each.reads(cell)]
                if len(readers) == 1:
                    return readers[0]
                if readers:
                    doubtful.setdefault("," if "," in cell else ".", (row.line, cell))
    if set(doubtful) == {","} and uses_semicolons:  # as is done where the comma is decimal
        return COMMA
    if "," in doubtful or (doubtful and delimiter == ";"):
        line, cell = next(iter(doubtful.values()))
        raise DataError(
            f"line {line}: {cell!r} could be a decimal or a number in the thousands. "
            f"Save it with commas between cells, a decimal point and no thousands separator"
        )
    return POINT
