"""A history as a table, with a row for each cell at each commit."""

from gradmark.diagnostics import units
from gradmark.reports.text.history import name
from gradmark.reports.text.labels import estimate_mark
from gradmark.reports.text.tables import Table
from gradmark.results.history.histories import CellHistory, History, state_of
from gradmark.results.history.shifts import Shift
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.record.comparison import METRICS
from gradmark.results.record.run import Run

BUSY = "busy machine"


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
    return [run.label, (run.commit_time or run.header.time or "")[:10]]


def marks(line: CellHistory, position: int) -> list[str]:
    cell = line.cells[position]
    found = [_shift_mark(shift) for shift in line.shifts if shift.position == position]
    if state_of(cell) in ("unchecked", "patched"):
        found.append(state_of(cell))
    return [*found, BUSY] if cell.was_busy else found


def _shift_mark(shift: Shift) -> str:
    arrow = "▲" if shift.ratio > 1 else "▼"
    is_sure = shift.is_clear and shift.has_one_position
    return f"{shift.metric} {arrow}" if is_sure else f"{shift.metric} {arrow}?"


def _figure_texts(cell: Cell) -> list[str]:
    if cell.status not in MEASURED or not cell.time_s:
        return [cell.status, units.MISSING, units.MISSING]
    time = estimate_mark(cell) + units.seconds_text(cell.time_s)
    if cell.time_ci_s:
        time += f" ({' to '.join(map(units.seconds_text, cell.time_ci_s))})"
    return [time, units.bytes_text(cell.peak_bytes), units.seconds_text(cell.compile_s, 2)]
