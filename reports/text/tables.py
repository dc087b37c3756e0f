"""A titled table of text, for whichever medium draws it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradmark.results.record.cell import Identity


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]  # one that starts with < is a column of names; the others hold figures
    rows: list[list[str]]
    about: Sequence[Sequence[Identity]]  # each row's cells
    ends_with_the_rest: bool = False  # its last row sums those that are left out
