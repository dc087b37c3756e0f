"""A group as rows of text, for whichever medium draws the table."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradmark.diagnostics import units
from gradmark.reports.text import profiles, workloads
from gradmark.reports.text.labels import cell_name, check_mark, estimate_mark, variant_text
from gradmark.reports.text.tables import Table
from gradmark.results.record.cell import COARSE_METER, MEASURED, SKIPPED, Cell
from gradmark.results.statistics.ranking import Standing, rank
from gradmark.results.statistics.workloads import running_seconds

# A heading that starts with < is a column of names; the others hold figures.
TIMED = ["#", "<backend", "<variant", "time", "× best", "÷ func", "memory", "compile", "error"]
WORKLOAD = [
    "#",
    "<backend",
    "<variant",
    "total",
    "× best",
    "compiling",
    "running",
    "compiles",
    "memory",
]
MAX_PROFILE_ROWS = 12
CHECKED = ["<backend", "<variant", "status", "value", "derivative norm", "error"]


@dataclass(frozen=True)
class Row:
    cell: Cell
    standing: Standing | None
    texts: list[str]


@dataclass(frozen=True)
class Layout:
    headings: list[str]
    rows: list[Row]


@dataclass(frozen=True)
class Remark:
    label: str  # a status, or "note"
    reason: str
    cells: list[Cell]
    cell_names: list[str]  # none if it is about all the cells

    @property
    def names(self) -> str:
        return ", ".join(self.cell_names) or "all cells"

    @property
    def text(self) -> str:
        return f"{self.names}: {self.reason}"


def in_order(group: Sequence[Cell]) -> list[tuple[Cell, Standing | None]]:
    """The ranked cells, fastest first; then estimates, failures, and what did not run."""
    standings = rank(group)
    ranked = {id(standing.cell) for standing in standings}
    rest = sorted((cell for cell in group if id(cell) not in ranked), key=_unranked_order)
    return [*((each.cell, each) for each in standings), *((each, None) for each in rest)]


def lay_out(group: Sequence[Cell], timed: bool = True) -> Layout:
    ordered = in_order(group)
    _, first = ordered[0]
    unranked = (cell.time_s for cell in group if cell.status == "ok" and cell.time_s)
    fastest = first.seconds if first else min(unranked, default=None)
    headings, rows = _headings(group, timed), []
    for cell, standing in ordered:
        texts = {"#": _rank_text(standing), "<backend": cell.identity.backend}
        if not cannot_apply(cell):
            texts["<variant"] = variant_text(cell, group)
        texts |= _figures(cell, fastest)
        rows.append(
            Row(cell, standing, [texts.get(heading, units.MISSING) for heading in headings])
        )
    return Layout(headings, rows)


def _headings(group: Sequence[Cell], timed: bool) -> list[str]:
    if not timed:
        return CHECKED
    if group[0].is_workload:
        return [*WORKLOAD, "check"] if any(map(check_mark, group)) else WORKLOAD
    at, passes = TIMED.index("memory"), [*map(_passes, group)]
    extras = ["roof"] if any(cell.roofline_share for cell in group) else []
    extras += [name for name in passes[0] if any(each[name] is not None for each in passes)]
    return [*TIMED[:at], *extras, *TIMED[at:]]


def _passes(cell: Cell) -> dict[str, int | None]:
    return {"chunk": cell.chunk, "non-zeros": cell.nonzeros, "colours": cell.colours}


def details(group: Sequence[Cell], max_rows: int = MAX_PROFILE_ROWS) -> list[Table]:
    """The tables that follow a workload's or a profile's own."""
    return [
        *(workloads.tables(group) if group[0].is_workload else []),
        *profiles.tables(group, max_rows),
    ]


def remarks(group: Sequence[Cell], without: Sequence[str] = ()) -> list[Remark]:
    """Each reason and note once, but for the notes whose codes are in `without`."""
    about: dict[tuple[str, str], list[Cell]] = {}
    for cell in sorted(group, key=_unranked_order):
        if cell.status != "ok":
            about.setdefault((cell.status, cell.reason or "no reason is recorded"), []).append(cell)
    for cell in group:
        # An estimate's reason says already that its entries were sampled.
        for note in cell.notes_other_than("sampled-entries", *without):
            about.setdefault(("note", note), []).append(cell)
    tried = sum(cell.status not in SKIPPED for cell in group)

    def names(label: str, cells: list[Cell]) -> list[str]:
        is_all = label not in SKIPPED and len(cells) >= max(3, tried)
        return [] if is_all else [cell_name(cell, group) for cell in cells]

    return [
        Remark(label, text, cells, names(label, cells)) for (label, text), cells in about.items()
    ]


def cannot_apply(cell: Cell) -> bool:
    """Whether it stands for a missing rule or version, and so was never started."""
    return cell.status == "unsupported" and cell.startup_s is None


def _unranked_order(cell: Cell) -> tuple[bool, bool, float]:
    return cell.status not in MEASURED, cell.status in SKIPPED, cell.time_s or 0.0


def _rank_text(standing: Standing | None) -> str:
    if standing is None:
        return ""
    if standing.tied:
        return f"={standing.rank}"
    return f"?{standing.rank}" if standing.shares_rank else str(standing.rank)


def _figures(cell: Cell, fastest: float | None) -> dict[str, str]:
    """By heading."""
    checked = {
        **dict.fromkeys(["status", "time", "total"], str(cell.status)),
        "value": units.exact_text(cell.value),
        "derivative norm": units.exact_text(cell.derivative_norm),
        "error": check_mark(cell) or units.error_text(cell.rel_error),
        "check": check_mark(cell),
        **dict.fromkeys(["compile", "compiling"], units.seconds_text(cell.compile_s, 2)),
    }
    if cell.status not in MEASURED or not (cell.time_s and cell.time_ci_s):
        return checked
    about = estimate_mark(cell)
    time = f"{units.seconds_text(cell.time_s)} {units.margin_text(cell.time_s, cell.time_ci_s):>4}"
    coarse = "~" if cell.memory_method == COARSE_METER else about
    return checked | {
        **dict.fromkeys(["time", "total"], about + time),
        "× best": about + _ratio(cell.time_s / fastest) if fastest else units.MISSING,
        "÷ func": about + _ratio(cell.cost_ratio) if cell.cost_ratio else units.MISSING,
        "roof": (about if cell.roofline else "") + units.share_text(cell.roofline_share),
        "memory": coarse + units.bytes_text(cell.peak_bytes),
        "running": units.seconds_text(running_seconds(cell), 2),
        "compiles": units.exact_text(cell.compiles),
        **{name: f"{count:,}" for name, count in _passes(cell).items() if count is not None},
    }


def _ratio(ratio: float) -> str:
    return units.number_text(ratio) if ratio < 1e6 else f"{ratio:.1e}".replace("e+0", "e")
