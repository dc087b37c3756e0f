"""A titled table of text, for whichever medium draws it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]  # one that starts with < is a column of names; the others hold figures
    rows: list[list[str]]
