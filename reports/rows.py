"""A group as rows of text, for whichever medium draws the table."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradmark.reports import units
from gradmark.reports.labels import cell_name, variant_text
from gradmark.results.cell import MEASURED, SKIPPED, Cell
from gradmark.results.ranking import Place, rank

# A heading that starts with < is a column of names; the others hold figures.
TIMED = ["#", "<backend", "<variant", "time", "× best", "÷ func", "memory", "compile", "error"]
CHECKED = ["<backend", "<variant", "status", "value", "derivative norm", "error"]


@dataclass(frozen=True)
class Row:
    cell: Cell
    place: Place | None
    texts: list[str]


@dataclass(frozen=True)
class Layout:
    headings: list[str]
    rows: list[Row]


@dataclass(frozen=True)
class Remark:
    label: str  # a status, or "note"
    text: str
    cells: list[Cell]


def lay_out(group: Sequence[Cell], timed: bool = True) -> Layout:
    """The ranked cells, fastest first; then estimates, failures, and what did not run."""
    places = rank(group)
    ranked = {id(place.cell) for place in places}
    rest = sorted((cell for cell in group if id(cell) not in ranked), key=_unranked_order)
    fastest = places[0].seconds if places else None
    rows = []
    for cell, place in [*((each.cell, each) for each in places), *((each, None) for each in rest)]:
        names = [cell.identity.backend, _variant(cell, group)]
        if timed:
            texts = [_rank_text(place), *names, *_figures(cell, fastest)]
        else:
            texts = [*names, cell.status, _exact(cell.value), _exact(cell.derivative_norm)]
        rows.append(Row(cell, place, [*texts, units.error_text(cell.rel_error)]))
    return Layout(TIMED if timed else CHECKED, rows)


def remarks(group: Sequence[Cell]) -> list[Remark]:
    """Each reason and note once."""
    about: dict[tuple[str, str], list[Cell]] = {}
    for cell in sorted(group, key=_unranked_order):
        if cell.status != "ok":
            about.setdefault((cell.status, cell.reason or "no reason is recorded"), []).append(cell)
    for cell in group:
        for note in cell.notes:
            about.setdefault(("note", note), []).append(cell)
    tried = sum(cell.status not in SKIPPED for cell in group)

    def names(label: str, cells: list[Cell]) -> str:
        if label not in SKIPPED and len(cells) >= max(3, tried):
            return "all cells"
        return ", ".join(cell_name(cell, group) for cell in cells)

    return [
        Remark(label, f"{names(label, cells)}: {text}", cells)
        for (label, text), cells in about.items()
    ]


def _exact(number: float | None) -> str:
    return units.MISSING if number is None else f"{number:.9g}"


def _variant(cell: Cell, group: Sequence[Cell]) -> str:
    """A row that stands for a missing rule or version has no variant to name."""
    missing = cell.status == "unsupported" and cell.startup_s is None
    return units.MISSING if missing else variant_text(cell, group)


def _unranked_order(cell: Cell) -> tuple[bool, bool, float]:
    return cell.status not in MEASURED, cell.status in SKIPPED, cell.time_s or 0.0


def _rank_text(place: Place | None) -> str:
    return f"{'=' * place.tied}{place.rank}" if place else ""


def _figures(cell: Cell, fastest: float | None) -> list[str]:
    if cell.status not in MEASURED or not (cell.time_s and cell.time_ci_s):
        return [cell.status, *[units.MISSING] * 4]
    about = "~" * (cell.status == "estimated")
    return [
        f"{about}{units.seconds_text(cell.time_s)} "
        f"{units.margin_text(cell.time_s, cell.time_ci_s):>4}",
        about + _ratio(cell.time_s / fastest) if fastest else units.MISSING,
        about + _ratio(cell.cost_ratio) if cell.cost_ratio else units.MISSING,
        "~" * (cell.memory_method not in (None, "memray")) + units.bytes_text(cell.peak_bytes),
        units.seconds_text(cell.compile_s, 2),
    ]


def _ratio(ratio: float) -> str:
    return units.number_text(ratio) if ratio < 1e6 else f"{ratio:.1e}".replace("e+0", "e")
