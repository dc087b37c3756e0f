"""What every reader gives, and the limits that they share."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field

from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs.values import NumpyArray

MAX_NUMBERS = 100_000_000
MAX_TEXT_BYTES = 256 << 20

Label = str | int | None


class DataError(ProblemError):
    """A data file cannot be read for certain."""


@dataclass(frozen=True)
class Data:
    values: NumpyArray  # float64, a row for each point
    labels: NumpyArray | None = None
    columns: list[str] | None = None  # the names of `values`' columns, if the file has a header
    notes: list[str] = field(default_factory=list)


def too_large(size: str) -> DataError:
    return DataError(
        f"it holds {size}, and the limit is {MAX_NUMBERS:,} numbers, or "
        f"{MAX_TEXT_BYTES >> 20} MiB of text: save a sample of it, as .npy"
    )


def label_column(label: str | int, width: int, names: Sequence[str] | None) -> int:
    """A name beats a position, so that a column called 2019 can be picked."""
    text = str(label).strip()
    for spell in (str, str.casefold):
        if names and spell(text) in (spelled := [*map(spell, names)]):
            return spelled.index(spell(text))
    if text.removeprefix("-").isdecimal() and -width <= int(text) < width:
        return int(text) % width
    near = difflib.get_close_matches(text, names or []) or (names or [])[:8]
    named = f"a name such as {', '.join(near)}, or " if near else ""
    raise DataError(
        f"it has no column {label!r}: give {named}a position from {-width} to {width - 1}"
    )
