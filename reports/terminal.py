"""A group as a table of at most 100 columns, with its answer, reasons and notes under it."""

from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gradmark.reports import units
from gradmark.reports.columns import table
from gradmark.reports.labels import cell_name, group_title, plain, variant_text
from gradmark.reports.summary import answer
from gradmark.results.cell import FINDINGS, MEASURED, SKIPPED, Cell
from gradmark.results.ranking import Place, rank


def print_group(console: Console, group: Sequence[Cell], timed: bool = True) -> None:
    console.print(Text(plain(group_title(group[0])), style="bold"))
    console.print(
        _timed_table(group, console.width) if timed else _checked_table(group, console.width)
    )
    console.print(Text(plain(answer(group))))
    for remark in _remarks(group):
        console.print(remark)
    console.print()


def _timed_table(group: Sequence[Cell], width: int) -> Table:
    places = rank(group)
    ranked = {id(place.cell): place for place in places}
    fastest = places[0].seconds if places else None
    cells = [place.cell for place in places]
    cells += sorted((cell for cell in group if id(cell) not in ranked), key=_unranked_order)
    headings = [
        "#",
        "<backend",
        "<variant",
        "time",
        "× best",
        "÷ func",
        "memory",
        "compile",
        "error",
    ]
    rows = [
        [
            _rank_text(ranked.get(id(cell))),
            cell.identity.backend,
            _variant(cell, group),
            *_figures(cell, fastest),
            units.error_text(cell.rel_error),
        ]
        for cell in cells
    ]
    styles = [_style(cell, ranked.get(id(cell))) for cell in cells]
    return table(headings, rows, styles, width)


def _checked_table(group: Sequence[Cell], width: int) -> Table:
    cells = sorted(group, key=_unranked_order)
    rows = [
        [
            cell.identity.backend,
            _variant(cell, group),
            cell.status,
            *(
                units.MISSING if number is None else f"{number:.9g}"
                for number in (cell.value, cell.derivative_norm)
            ),
            units.error_text(cell.rel_error),
        ]
        for cell in cells
    ]
    headings = ["<backend", "<variant", "status", "value", "|derivative|", "error"]
    return table(headings, rows, [_style(cell, None) for cell in cells], width)


def _variant(cell: Cell, group: Sequence[Cell]) -> str:
    """A row that stands for a missing rule has no variant to name."""
    lacks_rule = cell.mode == "rule" and cell.status == "unsupported" and cell.startup_s is None
    return units.MISSING if lacks_rule else variant_text(cell, group)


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


def _style(cell: Cell, place: Place | None) -> str:
    if place:
        return "bold green" if place.rank == 1 else ""
    if cell.status in FINDINGS:
        return "red"
    return {"ok": "", "timeout": "yellow", "oom": "yellow"}.get(cell.status, "dim")


def _remarks(group: Sequence[Cell]) -> Iterator[RenderableType]:
    """Each reason and note once, with the cells that it is about."""
    about: dict[tuple[str, str], list[Cell]] = {}
    for cell in sorted(group, key=_unranked_order):
        if cell.reason:
            about.setdefault((cell.status, cell.reason), []).append(cell)
    for cell in group:
        for note in cell.notes:
            about.setdefault(("note", note), []).append(cell)
    started = sum(cell.startup_s is not None for cell in group)
    for (label, text), cells in about.items():
        names = ", ".join(cell_name(cell, group) for cell in cells)
        if len(cells) > 2 and len(cells) >= (started if label == "note" else len(group)):
            names = "all cells"
        style = "dim" if label == "note" else _style(cells[0], None)
        line = Text.assemble((f"{label}: ", style), plain(f"{names}: {text}"))
        yield Padding(line, (0, 0, 0, 2), expand=False)
