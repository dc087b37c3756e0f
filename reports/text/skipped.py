"""The cells that did not run, as short lines instead of rows."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from gradmark.reports.text.labels import MAX_NAMED, cell_name
from gradmark.reports.text.rows import Remark, cannot_apply, remarks
from gradmark.results.record.cell import SKIPPED, Cell


def lines(group: Sequence[Cell], width: int) -> list[tuple[str, str]]:
    """Each as (status, "these backends: reason").

    Few problems have a rule for every backend, so the rule backends that cannot apply join the
    first line, unless nothing ran and the reasons are all there is to say.
    """
    found = sorted((each for each in remarks(group) if each.label in SKIPPED), key=_order)
    some_ran = any(cell.status not in SKIPPED for cell in group)
    merged = [each for each in found[1:] if some_ran and all(map(_is_unused_rule, each.cells))]
    texts = [
        (each.label, f"{_names(each.cells, group)}: {each.reason}")
        for each in found
        if each not in merged
    ]
    if others := [cell for each in merged for cell in each.cells]:
        status, text = texts[0]
        named = f"{text}; also {_names(others, group)}"
        fits = cell_len(f"{status}: {named}") <= width
        texts[0] = status, named if fits else f"{text} (+{len(others)} rules)"
    return texts


def _order(remark: Remark) -> tuple[bool, bool, int]:
    cells = remark.cells
    return not all(map(cannot_apply, cells)), all(map(_is_unused_rule, cells)), -len(cells)


def _is_unused_rule(cell: Cell) -> bool:
    return cell.mode == "rule" and cannot_apply(cell)


def _names(cells: Sequence[Cell], group: Sequence[Cell]) -> str:
    """A family stands for its backends if none of them is elsewhere in the group."""
    if len(cells) == len(group) > MAX_NAMED:
        return "all cells"
    if len(cells) > MAX_NAMED and all(map(_is_unused_rule, cells)):
        return f"{len(cells)} rule backends"
    elsewhere = {c.family for c in group if c not in cells and not _is_unused_rule(c)}
    counts = Counter(cell.family for cell in cells if cell.family not in elsewhere)
    names = (cell.family if counts[cell.family] > 1 else cell_name(cell, group) for cell in cells)
    return ", ".join(dict.fromkeys(names))
