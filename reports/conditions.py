"""When a part of the page is shown, in terms of which cells of its section are."""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradmark.results.record.cell import Cell, Identity

Cells = Sequence[Cell | Identity]
_GID = re.compile(r"when((?:-(?:of|needs|unless)(?:\.[0-9a-f]+)+)*)")


@dataclass(frozen=True)
class When:
    of: Cells = ()  # any of these is shown
    needs: Cells = ()  # and all of these are
    unless: Cells = ()  # and none of these is

    @property
    def attributes(self) -> str:
        return attributes_for(self.gid)

    @property
    def gid(self) -> str:
        """As an id for a mark in a plot, which is all that matplotlib passes on."""
        parts = ([name, *map(tag, cells)] for name, cells in vars(self).items() if cells)
        return "-".join(["when", *map(".".join, parts)])


def tag(cell: Cell | Identity) -> str:
    """Safe in markup, and as good as unique within a section."""
    identity = cell.identity if isinstance(cell, Cell) else cell
    return f"{zlib.crc32(identity.key.encode()):x}"


def attributes_for(gid: str) -> str:
    """Nothing for any other id."""
    if not (found := _GID.fullmatch(gid)):
        return ""
    parts = (part.split(".") for part in found[1].split("-")[1:])
    attributes = "".join(f' data-{name}="{" ".join(tags)}"' for name, *tags in parts)
    return f'{attributes} hidden=""' if is_alternative(gid) else attributes


def is_alternative(gid: str | None) -> bool:
    """Whether it is for a view in which some cell is hidden."""
    return "-unless." in (gid or "")


def first_shown(cells: Iterable[Cell | Identity]) -> list[When]:
    """For parts of which only the first is wanted."""
    listed = list(cells)
    return [When([cell], unless=listed[:at]) for at, cell in enumerate(listed)]
