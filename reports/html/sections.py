"""A section of the page: what it is about, its cells as the script knows them, and its data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from gradmark.diagnostics import units
from gradmark.reports.conditions import tag
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import bisection, changes, rows, summary, sweeps
from gradmark.reports.text import history as history_words
from gradmark.reports.text.headings import full_heading
from gradmark.reports.text.labels import cell_name, check_mark, patch_mark, variant_text
from gradmark.results import exports
from gradmark.results.record.bisection import Bisection
from gradmark.results.record.cell import MEASURED, Cell, Identity
from gradmark.results.record.comparison import ComparisonSet
from gradmark.results.record.run import AdviceRun, Run
from gradmark.results.statistics import scaling
from gradmark.results.statistics.history import History


class Record(NamedTuple):
    """A row of a download."""

    cell: Identity
    fields: dict[str, Any]
    names: str = ""  # that the filter finds it by, if its cell has several rows


class Entry(NamedTuple):
    """A cell that can be hidden. In a group, it has what the script needs to rank the others."""

    tag: str
    backend: str
    words: str  # that the filter finds it by; in a group, it starts with its status and marks
    seconds: float | None = None
    interval: list[float] | None = None  # only if it is ranked
    name: str = ""
    figures: str = ""


@dataclass
class Section:
    kind: str
    title: str
    subject: Any
    entries: list[Entry]
    records: list[Record]
    run: Run | None = None
    anchor: str = ""
    plots: list[Plot] = field(default_factory=list)
    label: str = ""  # what tells a group from the problem's others

    @property
    def is_profile(self) -> bool:
        return self.kind == "group" and self.run is not None and self.run.kind == "profile"

    @property
    def download(self) -> str:
        """Sections with the same kind of rows share one download."""
        return "operations" if self.is_profile else _DOWNLOADS[self.kind]


_DOWNLOADS = {
    "gate": "verdicts",
    "bisection": "steps",
    "advice": "advice",
    "history": "history",
    "group": "cells",
    "sweep": "exponents",
}


def of_group(group: Sequence[Cell], run: Run) -> Section:
    entries = []
    for cell, standing in rows.in_order(group):
        marks = [check_mark(cell) or "-", patch_mark(cell) or "-"]
        words = [cell.status, *marks, variant_text(cell, group, mark_patches=False), *cell.patches]
        entry = Entry(tag(cell), cell.identity.backend, " ".join(filter(None, words)))
        if cell.status in MEASURED and cell.time_s:
            entry = entry._replace(seconds=_rounded(cell.time_s))
        if standing and cell.time_ci_s:
            name, interval = cell_name(cell, group), [*map(_rounded, cell.time_ci_s)]
            entry = entry._replace(interval=interval, name=name, figures=summary.figures(standing))
        entries.append(entry)
    records = [record for cell in group for record in _cell_records(cell, run)]
    return Section("group", full_heading(group[0]), group, entries, records, run)


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.7g}")


def _cell_records(cell: Cell, run: Run) -> Iterator[Record]:
    if run.kind != "profile" or not cell.profile:
        yield Record(cell.identity, exports.flat_row(cell) | exports.run_columns(run))
        return
    for each in cell.profile:
        figures = {name: getattr(each, name) for name in "count total_s min_s max_s".split()}
        operation = {"operation": each.name, "pass": each.phase, "line": each.line} | figures
        names = " ".join(filter(None, [each.name, each.phase, each.line]))
        yield Record(
            cell.identity, vars(cell.identity) | operation | exports.run_columns(run), names
        )
    for kept in cell.saved:
        operation = {"line": kept.line, "kept_bytes": kept.bytes, "kept_arrays": kept.arrays}
        fields = vars(cell.identity) | operation | exports.run_columns(run)
        yield Record(cell.identity, fields, kept.line or units.MISSING)


def of_sweep(sweep: scaling.Sweep, run: Run) -> Section:
    cells, records = sweeps.curve_cells(sweep), list[Record]()
    for curve in sweeps.fitted(sweep):
        exponents = {
            "time_exponent": curve.exponent(scaling.seconds),
            "time_exponent_margin": curve.exponent_margin(),
            "time_exponent_of_two_largest": curve.exponent(scaling.seconds, largest=2),
            "memory_exponent": curve.exponent(scaling.memory),
        }
        for size, cell in curve.points.items():
            figures = {"status": cell.status, "time_s": cell.time_s, "peak_bytes": cell.peak_bytes}
            row = vars(cell.identity) | {"swept": sweep.parameter, "size": size} | figures
            records.append(Record(curve.cell.identity, row | exponents))
    entries = [_entry(cell.identity, variant_text(cell, cells)) for cell in cells]
    return Section("sweep", sweeps.title(sweep), sweep, entries, records, run)


def of_gate(findings: ComparisonSet, run: Run) -> Section:
    named = changes.named(findings)
    entries = [_entry(each.identity, f"{name} {each.verdict}") for each, name in named]
    records = [Record(each.identity, exports.comparison_row(each)) for each, _ in named]
    return Section("gate", f"Gate: {changes.subtitle(findings)}", findings, entries, records, run)


def of_bisection(found: Bisection, run: Run) -> Section:
    entries = [_entry(cell, name) for cell, name in bisection.cell_names(found).items()]
    records = [Record(step.comparison.identity, exports.step_row(step)) for step in found.steps]
    return Section("bisection", bisection.title(found), found, entries, records, run)


def of_advice(run: AdviceRun, original: Identity) -> Section:
    records = [Record(original, vars(each)) for each in run.findings]
    for each in run.advice:
        row = asdict(each)
        del row["cell"], row["kinds"]
        row["time_ratio_low"], row["time_ratio_high"] = row.pop("time_ratio_ci") or (None, None)
        records.append(Record(each.cell or original, row))
    entries = [
        _entry(it, it.variant) for it in dict.fromkeys([original, *(it.cell for it in records)])
    ]
    return Section("advice", f"Advice for {original.problem}", original, entries, records, run)


def of_history(history: History) -> Section:
    entries = [_entry(it.cell.identity, history_words.name(it, history)) for it in history.lines]
    records: list[Record] = []
    for line in history.lines:
        for at, cell in line.cells.items():
            run, marks = history.runs[at], "; ".join(history_words.marks(line, at))
            about = exports.run_columns(run) | {"commit_time": run.commit_time, "marks": marks}
            names = " ".join([*history_words.commit_texts(run), marks])
            records.append(Record(line.cell.identity, about | exports.flat_row(cell), names))
    return Section("history", full_heading(history.lines[0].cell), history, entries, records)


def _entry(cell: Identity, words: str) -> Entry:
    return Entry(tag(cell), cell.backend, words)
