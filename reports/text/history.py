"""The words for a history."""

import shlex
from dataclasses import dataclass

from gradmark.reports.text import units
from gradmark.reports.text.labels import cell_name
from gradmark.reports.text.tables import Table
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import METRICS, Metric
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
    command: str | None = None  # that would settle it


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
            found.append(Finding("noise", text, line.cell, _bisect_command(line)))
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
    return Finding("noise", text, line.cell, _bisect_command(line))


def _busy_text(line: Line) -> str:
    busy = sum(cell.was_busy for cell in line.cells.values())
    return f": the machine was busy in {busy} of {len(line.cells)} runs" * bool(busy)


def _bisect_command(line: Line) -> str | None:
    it, last = line.cell.identity, line.runs[max(line.cells)]
    good, bad = (run.git.get("commit") for run in (line.runs[min(line.cells)], last))
    if not (good and bad) or good == bad:
        return None
    about = next((each for each in last.problems if each.get("name") == it.problem), {})
    source, declared = str(about.get("source", "")), about.get("parameters", {})
    options = {"problem": f"{source}:{it.problem}" if source.endswith(".py") else it.problem}
    options |= {"backend": it.backend, "variant": it.variant}
    usual = {"op": about.get("op", "gradient"), "dtype": "float64", "threads": 1, "device": "cpu"}
    options |= {key: str(getattr(it, key)) for key in usual if getattr(it, key) != usual[key]}
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    params = {k: v for k, v in it.params.items() if v != declared.get(k, {}).get("default")}
    for flag, values in [("--param", params), ("--option", it.options)]:
        words += [word for key, value in values.items() for word in (flag, f"{key}={value}")]
    return shlex.join(["bench", "bisect", f"{str(good)[:8]}..{str(bad)[:8]}", *words])


def table(history: History) -> Table:
    """The latest run first."""
    points = [(at, line) for line in history.lines for at in line.cells]
    points.sort(key=lambda point: -point[0])
    rows = [
        [
            history.runs[at].label,
            str(history.runs[at].git.get("time") or history.runs[at].header.get("time", ""))[:10],
            name(line, history),
            *_figure_texts(line.cells[at]),
            ", ".join(marks(line, at)),
        ]
        for at, line in points
    ]
    headings = ["<commit", "<date", "<cell", *METRICS, "<marks"]
    return Table("By commit", headings, rows, [[line.cell.identity] for _, line in points])


def marks(line: Line, position: int) -> list[str]:
    shifts = [
        f"{shift.metric} {'▲' if shift.ratio > 1 else '▼'}{'?' * (not shift.is_clear)}"
        for shift in line.shifts
        if shift.position == position
    ]
    return shifts + [BUSY] * line.cells[position].was_busy


def _figure_texts(cell: Cell) -> list[str]:
    assert cell.time_s
    margin = units.margin_text(cell.time_s, cell.time_ci_s or [cell.time_s])
    time = f"{units.seconds_text(cell.time_s)} {margin}"
    return [time, units.bytes_text(cell.peak_bytes), units.seconds_text(cell.compile_s, 2)]
