"""The words for a history."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradmark.reports.text import units
from gradmark.reports.text.labels import cell_name
from gradmark.reports.text.tables import Table
from gradmark.results.record.cell import Cell, Identity
from gradmark.results.record.comparison import METRICS, Metric
from gradmark.results.record.run import Run
from gradmark.results.statistics.history import History, Line, Shift

BUSY = "busy machine"
_CHANGES: dict[Metric, tuple[str, str]] = {
    "time": ("take", "as long"),
    "memory": ("need", "the memory"),
    "compile": ("compile", "as long"),
}


@dataclass(frozen=True)
class Finding:
    label: str  # change, or noise
    text: str
    cell: Cell
    remedies: Sequence[tuple[str, str]] = ()  # some words, and the command that they lead to


def findings(history: History) -> list[Finding]:
    """The clear changes first, and of those the latest."""
    shifts = [(line, shift) for line in history.lines for shift in line.shifts]
    shifts.sort(key=lambda each: (not each[1].is_clear, -each[1].position))
    found = [_shift(line, shift, history) for line, shift in shifts]
    for line in history.lines:
        if ratio := line.hidden_change:
            text = (
                f"The times of {name(line, history)} are too noisy to show a change of under "
                f"{units.number_text(ratio, 2)}×{_busy_text(line)}."
            )
            found.append(Finding("noise", text, line.cell, _remedies(line, min(line.cells))))
    return found


def name(line: Line, history: History) -> str:
    return cell_name(line.cell, [each.cell for each in history.lines])


def _shift(line: Line, shift: Shift, history: History) -> Finding:
    verb, what = _CHANGES[shift.metric]
    change = f"{units.times_text(shift.ratio)} {what} from {history.runs[shift.position].label} on"
    if shift.is_clear:
        return Finding("change", f"{name(line, history)} {verb}s {change}.", line.cell)
    doubt = f"but noise hides the answer{_busy_text(line)}"
    text = f"{name(line, history)} may {verb} {change}, {doubt}."
    before = max(at for at in line.cells if at < shift.position)
    return Finding("noise", text, line.cell, _remedies(line, before))


def _busy_text(line: Line) -> str:
    busy = sum(cell.was_busy for cell in line.cells.values())
    return f": the machine was busy in {busy} of {len(line.cells)} runs" * bool(busy)


def _remedies(line: Line, before: int) -> list[tuple[str, str]]:
    """`before` is the position of the last run before the change."""
    runs = [line.runs[at] for at in (min(line.cells), before, max(line.cells))]
    good, base, bad = (str(run.git.get("commit") or "")[:8] for run in runs)
    if not (good and base and bad) or good == bad:
        return []
    it = line.cell.identity
    selecting = _selecting_options(it, runs[-1])
    bisect = shlex.join(["bench", "bisect", f"{good}..{bad}", *selecting])
    if not _problem_file_differs(it.problem, runs[0], runs[-1]):
        return [("To settle it:", bisect)]
    gate = shlex.join(["bench", "gate", "--base", base, *selecting])
    return [
        ("The problem's own file has changed, so settle it with", gate),
        ("A cause outside that file is found by", bisect),
    ]


def _problem_file_differs(name: str, old: Run, new: Run) -> bool:
    """The first release stored no file's hash, but the source of each function."""
    before, after = _described(name, old), _described(name, new)
    hashes = {run.sources.get(after.get("source", "")) for run in (old, new)} - {None}
    code = ([it.get("code") for it in each.get("implementations", [])] for each in (before, after))
    return str(after.get("source")).endswith(".py") and (
        len(hashes) > 1 or next(code) != next(code)
    )


def _described(name: str, run: Run) -> Mapping[str, Any]:
    return next((each for each in run.problems if each.get("name") == name), {})


def _selecting_options(it: Identity, run: Run) -> list[str]:
    about = _described(it.problem, run)
    source, declared = str(about.get("source", "")), about.get("parameters", {})
    options = {"problem": f"{source}:{it.problem}" if source.endswith(".py") else it.problem}
    options |= {"backend": it.backend, "variant": it.variant}
    usual = {"op": about.get("op", "gradient"), "dtype": "float64", "threads": 1, "device": "cpu"}
    options |= {key: str(getattr(it, key)) for key in usual if getattr(it, key) != usual[key]}
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    params = {k: v for k, v in it.params.items() if v != declared.get(k, {}).get("default")}
    for flag, values in [("--param", params), ("--option", it.options)]:
        words += [word for key, value in values.items() for word in (flag, f"{key}={value}")]
    return words


def table(history: History) -> Table:
    """The latest run first."""
    points = [(at, line) for line in history.lines for at in line.cells]
    points.sort(key=lambda point: -point[0])
    rows = [
        [
            *commit_texts(history.runs[at]),
            name(line, history),
            *_figure_texts(line.cells[at]),
            ", ".join(marks(line, at)),
        ]
        for at, line in points
    ]
    headings = ["<commit", "<date", "<cell", *METRICS, "<marks"]
    return Table("By commit", headings, rows, [[line.cell.identity] for _, line in points])


def commit_texts(run: Run) -> list[str]:
    return [run.label, str(run.git.get("time") or run.header.get("time", ""))[:10]]


def marks(line: Line, position: int) -> list[str]:
    shifts = [
        f"{shift.metric} {'▲' if shift.ratio > 1 else '▼'}{'?' * (not shift.is_clear)}"
        for shift in line.shifts
        if shift.position == position
    ]
    return shifts + [BUSY] * line.cells[position].was_busy


def _figure_texts(cell: Cell) -> list[str]:
    assert cell.time_s
    interval = " to ".join(map(units.seconds_text, cell.time_ci_s or []))
    time = units.seconds_text(cell.time_s) + f" ({interval})" * bool(interval)
    return [time, units.bytes_text(cell.peak_bytes), units.seconds_text(cell.compile_s, 2)]
