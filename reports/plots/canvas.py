"""What every plot shares: its axes, its marks and its labels."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from rich.cells import cell_len, set_cell_size

from gradmark.reports.plots import palette
from gradmark.reports.text.labels import plain
from gradmark.results.record.cell import Cell

# On the page, these three give way to the theme's own colours.
INK, MUTED, GRID = "#1f2328", "#656d76", "#d8dee4"
BAD = "#d1495b"
WIDTH = 4.6  # inches, which a phone shows at nearly full size
ROW = 0.2
CHARACTER = 0.07
MAX_LABEL_LENGTH = 30
_TICK_STEPS: dict[int, list[list[float]]] = {
    10: [[1], [1, 2, 5], [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9]],
    2: [[1], [1, 1.25, 1.5, 1.75]],
}


def axes(
    height: float, left: float, right: float, bottom: float = 0.42, width: float = WIDTH
) -> Axes:
    """Margins are in inches. They are fixed because a layout engine draws everything twice."""
    total = height + bottom + 0.1
    figure = Figure(figsize=(width, total))
    return figure.add_axes(
        (left / width, bottom / total, 1 - (left + right) / width, height / total)
    )


def row_axes(
    labels: Sequence[str], backends: Sequence[str], right: float, longest: int = MAX_LABEL_LENGTH
) -> Axes:
    """A row for each label, from the top."""
    labels = [shortened(text, longest) for text in labels]
    ax = axes(ROW * len(labels), left=room_for(labels), right=right, bottom=0.25)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.set_yticks([])
    ax.hlines(range(len(labels)), 0, 1, GRID, transform=ax.get_yaxis_transform(), lw=0.4, zorder=0)
    for row, (text, backend) in enumerate(zip(labels, backends, strict=True)):
        beside(ax, row, text, backend, x=-0.02)
    return ax


def beside(ax: Axes, y: float, text: str, backend: str, x: float = 1.02, **style: Any) -> None:
    """Text outside the axes: to their right, or to their left if `x` is negative."""
    where, gid = ax.get_yaxis_transform(), palette.css_class(backend)
    align = "right" if x < 0 else "left"
    ax.text(x, y, text, transform=where, ha=align, va="center", gid=gid, **style)


def shortened(text: str, longest: int = MAX_LABEL_LENGTH) -> str:
    text = plain(text)
    return text if cell_len(text) <= longest else set_cell_size(text, longest - 1) + "…"


def room_for(labels: Sequence[str]) -> float:
    return 0.15 + CHARACTER * max(map(cell_len, labels))


def marks(cell: Cell) -> dict[str, Any]:
    """How a cell is drawn. An estimate is hollow."""
    backend = cell.identity.backend
    return {
        "color": palette.colour(backend),
        "marker": palette.MARKERS.get(cell.mode, "D"),
        "fillstyle": "none" if cell.status == "estimated" else "full",
        "gid": palette.css_class(backend),
    }


def log_scale(
    ax: Axes, which: str, values: Sequence[float], text: Callable[[float], str], base: int = 10
) -> None:
    """With a few round ticks, spelled by `text`."""
    low, high = min(values), max(values)
    pad = max(1.15, (high / low) ** 0.05)
    low, high = low / pad, high * pad
    (ax.set_xscale if which == "x" else ax.set_yscale)("log")
    (ax.set_xlim if which == "x" else ax.set_ylim)(low, high)
    axis: Axis = ax.xaxis if which == "x" else ax.yaxis
    ticks = _ticks(low, high, base, most=4 if which == "x" else 6)
    axis.set_ticks(ticks, [re.sub(r"(\.\d*[1-9])0+\b|\.0+\b", r"\1", text(tick)) for tick in ticks])
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def _ticks(low: float, high: float, base: int, most: int) -> list[float]:
    powers = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)
    for steps in _TICK_STEPS[base]:
        ticks = [
            t for p in powers for step in steps if low <= (t := step * float(base) ** p) <= high
        ]
        if len(ticks) >= 2:
            break
    return ticks[:: max(1, math.ceil(len(ticks) / most))]


def label_ends(ax: Axes, ends: Sequence[tuple[float, str, Cell]], height: float) -> None:
    """Names at the right of their lines, moved apart where they would overlap."""
    low, high = map(math.log, ax.get_ylim())
    gap = (high - low) * 0.15 / height
    ends = sorted(ends, key=lambda end: end[0])
    spots: list[float] = []
    for y, _, _ in ends:
        spots.append(max(math.log(y), spots[-1] + gap if spots else low))
    for at, (_, text, cell) in enumerate(ends):
        y = math.exp(min(spots[at], high - gap * (len(ends) - 1 - at)))
        ax.plot([1.04], [y], transform=ax.get_yaxis_transform(), clip_on=False, **marks(cell))
        beside(ax, y, shortened(text), cell.identity.backend, x=1.08)


def line_axes(labels: Sequence[str], bottom: float = 0.42) -> tuple[Axes, float]:
    """For lines that are named at their ends, and the height that those names need."""
    height = max(2.3, 0.16 * len(labels))
    return axes(
        height, left=0.66, right=room_for([*map(shortened, labels)]) + 0.15, bottom=bottom
    ), height


def figure_of(ax: Axes) -> Figure:
    assert isinstance(ax.figure, Figure)
    return ax.figure
