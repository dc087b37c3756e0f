"""The heat map: each backend's best cell in each group, coloured on a log scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from gradmark.diagnostics import units
from gradmark.reports.plots import canvas
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text.labels import check_mark
from gradmark.results.record.cell import MEASURED, SKIPPED, Cell
from gradmark.results.statistics.ranking import rank

COLUMN_INCHES = 0.8
MAX_ROWS = 60
DECADES = 3  # anything slower than 1,000× takes the last colour
# Fast is dark and slow is pale, in lightness alone, so that any eye reads it.
_RAMP = [(8, 58, 112), (96, 166, 212), (178, 212, 234), (226, 237, 246)]


@dataclass(frozen=True)
class Square:
    text: str
    cell: Cell  # the one that the text is about
    slowdown: float | None = None  # only for a ranked cell, so nothing else takes a colour
    fastest: bool = False
    failures: Sequence[Cell] = ()

    @property
    def colours(self) -> tuple[str, str] | None:
        return None if self.slowdown is None else colours(self.slowdown)


HeatRow = tuple[str, dict[str, Square]]


def squares(group: Sequence[Cell]) -> dict[str, Square]:
    standings = rank(group)
    found = {}
    for backend in dict.fromkeys(cell.identity.backend for cell in group):
        cells = [cell for cell in group if cell.identity.backend == backend]
        failures = [cell for cell in cells if cell.status not in MEASURED]
        failures = list({cell.status: cell for cell in reversed(failures)}.values())
        passed = sorted((c for c in cells if c.status in MEASURED), key=lambda c: c.time_s or 0)
        if best := next(
            (each for each in standings if each.cell.identity.backend == backend), None
        ):
            text = units.short_times(best.slowdown) + _signs(best.cell)
            found[backend] = Square(text, best.cell, best.slowdown, best.rank == 1, failures)
        elif passed and passed[0].is_unchecked:
            found[backend] = Square("unchecked", passed[0], failures=failures)
        elif passed and standings and passed[0].time_s:
            text = "~" + units.short_times(passed[0].time_s / standings[0].seconds)
            sign = "‡" if passed[0].translated_from else ""
            found[backend] = Square(text + sign, passed[0], failures=failures)
        elif passed:
            text = check_mark(passed[0]) or passed[0].status
            found[backend] = Square(text, passed[0], failures=failures)
        else:
            found[backend] = Square("", cells[0], failures=failures)
    return found


def _signs(cell: Cell) -> str:
    signs = {"*": cell.check == "partial", "†": cell.patches, "‡": cell.translated_from}
    return "".join(sign for sign, applies in signs.items() if applies)


def colours(slowdown: float) -> tuple[str, str]:
    """The background, and a text colour that reads on it."""
    along = min(math.log10(slowdown) / DECADES, 1.0) * (len(_RAMP) - 1)
    at = min(int(along), len(_RAMP) - 2)
    mixed = (
        round(a + (b - a) * (along - at)) for a, b in zip(_RAMP[at], _RAMP[at + 1], strict=True)
    )
    return f"#{bytes(mixed).hex()}", "#ffffff" if along < 0.55 else "#000000"


def heat_plots(rows: Sequence[HeatRow], backends: Sequence[str]) -> list[Plot]:
    """As pictures. On the page it is a table, so that its squares can be links."""
    caption = (
        "Time ÷ the fastest of each row, coloured on a log scale. "
        "~ marks an estimate, * a partial check, † gradmark's patches, and ‡ a translation."
    )
    plots = []
    for number, start in enumerate(range(0, len(rows), MAX_ROWS), start=1):
        name = "heat-map" if number == 1 else f"heat-map-{number}"
        draw = partial(_heat_map, rows[start : start + MAX_ROWS], backends)
        plots.append(Plot(name, caption, draw))
    return plots


def _heat_map(rows: Sequence[HeatRow], backends: Sequence[str]) -> Axes:
    labels = [canvas.shortened(label, 60) for label, _ in rows]
    left = canvas.label_inches(labels)
    ax = canvas.axes(0.34 * len(rows), left, 0.1, width=left + 0.1 + COLUMN_INCHES * len(backends))
    for y, (_, squares) in enumerate(rows):
        for x, backend in enumerate(backends):
            if square := squares.get(backend):
                fill, ink = square.colours or ("#ffffff", canvas.MUTED)
                ax.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, fc=fill, ec=canvas.GRID))
                failed = [cell.status for cell in square.failures if cell.status not in SKIPPED]
                text = "\n".join([square.text, *failed[:1]]).strip() or square.cell.status
                ax.text(x, y, text, color=ink, ha="center", va="center", fontsize=8)
    ax.set(xlim=(-0.5, len(backends) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    ax.set_xticks(
        range(len(backends)), [canvas.shortened(b).replace("-", "\n", 1) for b in backends]
    )
    ax.set_yticks(range(len(rows)), labels)
    return ax
