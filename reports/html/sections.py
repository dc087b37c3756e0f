"""A section of the page: what it is about, its cells as the script knows them, and its data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from gradmark.diagnostics import units
from gradmark.reports.conditions import tag
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import bisection, changes, history_table, rows, summary, sweeps
from gradmark.reports.text import history as history_words
from gradmark.reports.text.headings import full_heading
from gradmark.reports.text.labels import (
    cell_name,
    check_mark,
    patch_mark,
    translation_mark,
    variant_text,
)
from gradmark.results import exports
from gradmark.results.history.histories import History
from gradmark.results.record.bisection import Bisection
from gradmark.results.record.cell import MEASURED, Cell, Identity
from gradmark.results.record.comparison import ComparisonSet
from gradmark.results.record.run import AdviceRun, Run
from gradmark.results.statistics import ranking, scaling

S = TypeVar("S")  # what a section is about
Group = Sequence[Cell]


class DownloadRow(NamedTuple):
    cell: Identity
    fields: dict[str, Any]
    names: str = ""  # that the filter finds it by, if its cell has several rows


class Entry(NamedTuple):
    """A cell that can be hidden. In a group, it has what the script needs to rank the others."""

    tag: str
    backend: str
    words: str  # that the filter finds it by; in a group, it starts with its status and marks
    seconds: float | None = None
    interval: list[float] | None = None  # only if it can be ranked
    name: str = ""
    figures: str = ""
    has_too_few_samples: bool = False

    def trimmed(self) -> tuple[object, ...]:
        """Without the fields at the end that it does not use, as a page may hold thousands."""
        fields = list(self)
        while not fields[-1] and len(fields) > self._fields.index("seconds"):
            fields.pop()
        return tuple(fields)


@dataclass
class Section(Generic[S]):
    kind: str
    title: str
    subject: S
    entries: list[Entry]
    download_rows: list[DownloadRow]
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


def of_group(group: Group, run: Run) -> Section[Group]:
    entries = []
    for cell, _ in rows.in_order(group):
        marks = [check_mark(cell) or "-", patch_mark(cell) or "-", translation_mark(cell) or "-"]
        words = [cell.status, *marks, variant_text(cell, group, mark_patches=False), *cell.patches]
        entry = Entry(tag(cell), cell.identity.backend, " ".join(filter(None, words)))
        if cell.status in MEASURED and cell.time_s:
            entry = entry._replace(seconds=_rounded(cell.time_s))
        if ranking.can_be_ranked(cell):
            entry = entry._replace(
                interval=[_rounded(end) for end in cell.time_ci_s or []],
                name=cell_name(cell, group),
                figures=summary.figures(cell),
                has_too_few_samples=ranking.has_too_few_samples(cell),
            )
        entries.append(entry)
    download_rows = [row for cell in group for row in _cell_rows(cell, run)]
    return Section("group", full_heading(group[0]), group, entries, download_rows, run)


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.7g}")


def _cell_rows(cell: Cell, run: Run) -> Iterator[DownloadRow]:
    if run.kind != "profile" or not cell.profile:
        yield DownloadRow(cell.identity, exports.flat_row(cell) | exports.run_columns(run))
        return
    for each in cell.profile:
        figures = {name: getattr(each, name) for name in "count total_s min_s max_s".split()}
        operation = {"operation": each.name, "pass": each.phase, "line": each.line} | figures
        names = " ".join(filter(None, [each.name, each.phase, each.line]))
        yield DownloadRow(
            cell.identity, vars(cell.identity) | operation | exports.run_columns(run), names
        )
    for kept in cell.saved:
        operation = {"line": kept.line, "kept_bytes": kept.bytes, "kept_arrays": kept.arrays}
        fields = vars(cell.identity) | operation | exports.run_columns(run)
        yield DownloadRow(cell.identity, fields, kept.line or units.MISSING)


def of_sweep(sweep: scaling.Sweep, run: Run) -> Section[scaling.Sweep]:
    cells, download_rows = sweeps.curve_cells(sweep), list[DownloadRow]()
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
            download_rows.append(DownloadRow(curve.cell.identity, row | exponents))
    entries = [_entry(cell.identity, variant_text(cell, cells)) for cell in cells]
    return Section("sweep", sweeps.title(sweep), sweep, entries, download_rows, run)


def of_gate(compared: ComparisonSet, run: Run) -> Section[ComparisonSet]:
    named = changes.named(compared)
    entries = [_entry(each.identity, f"{name} {each.verdict}") for each, name in named]
    download_rows = [DownloadRow(each.identity, exports.comparison_row(each)) for each, _ in named]
    return Section(
        "gate", f"Gate: {changes.subtitle(compared)}", compared, entries, download_rows, run
    )


def of_bisection(found: Bisection, run: Run) -> Section[Bisection]:
    entries = [_entry(cell, name) for cell, name in bisection.cell_names(found).items()]
    download_rows = [
        DownloadRow(step.comparison.identity, exports.step_row(step)) for step in found.steps
    ]
    return Section("bisection", bisection.title(found), found, entries, download_rows, run)


def of_advice(run: AdviceRun, original: Identity) -> Section[Identity]:
    download_rows = [
        DownloadRow(original, {"kind": each.kind, "line": each.line, "text": each.text})
        for each in run.findings
    ]
    for each in run.advice:
        row = asdict(each)
        del row["cell"], row["kinds"]
        row["time_ratio_low"], row["time_ratio_high"] = row.pop("time_ratio_ci") or (None, None)
        download_rows.append(DownloadRow(each.cell or original, row))
    entries = [
        _entry(it, it.variant)
        for it in dict.fromkeys([original, *(it.cell for it in download_rows)])
    ]
    return Section(
        "advice", f"Advice for {original.problem}", original, entries, download_rows, run
    )


def of_history(history: History) -> Section[History]:
    entries = [_entry(it.cell.identity, history_words.name(it, history)) for it in history.lines]
    download_rows: list[DownloadRow] = []
    for line in history.lines:
        for at, cell in line.cells.items():
            run, marks = history.runs[at], "; ".join(history_table.marks(line, at))
            about = exports.run_columns(run) | {"commit_time": run.commit_time, "marks": marks}
            names = " ".join([*history_table.commit_texts(run), marks])
            download_rows.append(
                DownloadRow(line.cell.identity, about | exports.flat_row(cell), names)
            )
    return Section("history", full_heading(history.lines[0].cell), history, entries, download_rows)


def _entry(cell: Identity, words: str) -> Entry:
    return Entry(tag(cell), cell.backend, words)
