"""What every plot shares: its axes, its marks and its labels."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from rich.cells import cell_len, set_cell_size

from gradmark.diagnostics.units import seconds_text
from gradmark.reports.conditions import When
from gradmark.reports.plots import palette
from gradmark.reports.text.labels import plain
from gradmark.results.record.cell import Cell, Identity

# On the page, these three give way to the theme's own colours.
INK, MUTED, GRID = "#1f2328", "#656d76", "#d8dee4"
BAD, PALE = "#d1495b", "#9aa4af"
WIDTH_INCHES = 4.6  # which a phone shows at nearly full size
LEFT_INCHES = 0.95  # for an axis's figures and its name
ROW_INCHES = 0.2
CHARACTER_INCHES = 0.07
TICK_INCHES = 0.65  # for a label such as 512 KiB
MAX_LABEL_LENGTH = 30
MAX_Y_TICKS = 6
_TICK_FACTORS: dict[int, list[list[float]]] = {
    10: [[1], [1, 2, 5], [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9]],
    2: [[1], [1, 1.25, 1.5, 1.75]],
}
Formatter = Callable[[float], str]


@dataclass(frozen=True)
class PlotLine:
    label: str
    cell: Cell
    xs: Sequence[float]
    ys: Sequence[float]
    dashes: str = "-"


def axes(
    height: float, left: float, right: float, bottom: float = 0.42, width: float = WIDTH_INCHES
) -> Axes:
    """Margins are in inches. They are fixed because a layout engine draws everything twice."""
    total = height + bottom + 0.1
    figure = Figure(figsize=(width, total))
    return figure.add_axes(
        (left / width, bottom / total, 1 - (left + right) / width, height / total)
    )


def row_axes(
    labels: Sequence[str],
    cells: Sequence[Identity],
    axis_name: str,
    right: float,
    longest: int = MAX_LABEL_LENGTH,
) -> Axes:
    """A row for each label, from the top."""
    labels = [shortened(text, longest) for text in labels]
    ax = axes(ROW_INCHES * len(labels), left=label_inches(labels), right=right)
    ax.set(ylim=(len(labels) - 0.5, -0.5), yticks=[], xlabel=axis_name)
    ax.hlines(range(len(labels)), 0, 1, GRID, transform=ax.get_yaxis_transform(), lw=0.4, zorder=0)
    for row, (text, cell) in enumerate(zip(labels, cells, strict=True)):
        margin_label(ax, row, text, cell, x=-0.02)
    return ax


def margin_label(
    ax: Axes, y: float, text: str, cell: Identity, x: float = 1.02, **style: Any
) -> None:
    """Text outside the axes: to their right, or to their left if `x` is negative."""
    where, align = ax.get_yaxis_transform(), "right" if x < 0 else "left"
    ax.text(x, y, text, transform=where, ha=align, va="center", gid=When([cell]).gid, **style)


def shortened(text: str, longest: int = MAX_LABEL_LENGTH) -> str:
    """In the middle, since names differ at their ends: by backend, and by option."""
    text = plain(text)
    if cell_len(text) <= longest:
        return text
    end = set_cell_size(text[::-1], longest // 3)[::-1]
    return f"{set_cell_size(text, longest - 1 - cell_len(end))}…{end}"


def label_inches(labels: Sequence[str]) -> float:
    return 0.15 + CHARACTER_INCHES * max(map(cell_len, labels))


def legend_inches(lines: Sequence[PlotLine]) -> float:
    return label_inches([shortened(line.label) for line in lines]) + 0.2


def line_style(cell: Identity) -> dict[str, Any]:
    return {"color": palette.colour(cell.backend), "gid": When([cell]).gid}


def cell_style(cell: Cell) -> dict[str, Any]:
    """An estimate is hollow."""
    return line_style(cell.identity) | {
        "marker": palette.MARKERS.get(cell.mode, "D"),
        "fillstyle": "none" if cell.status == "estimated" else "full",
    }


def log_scale(
    ax: Axes, which: Literal["x", "y"], values: Sequence[float], text: Formatter, base: int = 10
) -> None:
    """With a few round ticks, spelled by `text`."""
    low, high = min(values), max(values)
    pad = max(1.15, (high / low) ** 0.05)
    low, high = low / pad, high * pad
    axis: Axis
    if which == "x":
        ax.set(xscale="log", xlim=(low, high))
        axis, most = ax.xaxis, _most_x_ticks(ax)
    else:
        ax.set(yscale="log", ylim=(low, high))
        axis, most = ax.yaxis, MAX_Y_TICKS
    ticks = _ticks(low, high, base, most)
    axis.set_ticks(ticks, [re.sub(r"(\.\d*[1-9])0+\b|\.0+\b", r"\1", text(tick)) for tick in ticks])
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def _width_inches(ax: Axes) -> float:
    return ax.bbox.width / ax.figure.dpi


def _most_x_ticks(ax: Axes) -> int:
    return min(4, max(2, int(_width_inches(ax) / TICK_INCHES)))


def _ticks(low: float, high: float, base: int, most: int) -> list[float]:
    powers = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)
    for factors in _TICK_FACTORS[base]:
        round_numbers = (factor * float(base) ** power for power in powers for factor in factors)
        ticks = [tick for tick in round_numbers if low <= tick <= high]
        if len(ticks) >= 2:
            break
    return ticks[:: max(1, math.ceil(len(ticks) / most))]


def line_axes(
    lines: Sequence[PlotLine],
    axis_name: str,
    text: Formatter = seconds_text,
    base: int = 10,
    bottom: float = 0.42,
    bounds: Sequence[float] = (),
    **style: Any,
) -> Axes:
    """Lines on a log scale, each named at its right end. The axis spans any `bounds` too."""
    height = max(2.3, 0.16 * len(lines))
    ax = axes(height, left=LEFT_INCHES, right=legend_inches(lines), bottom=bottom)
    ax.set_ylabel(axis_name)
    for line in lines:
        ax.plot(line.xs, line.ys, ls=line.dashes, lw=1.3, **cell_style(line.cell), **style)
    values = [*bounds, *(y for line in lines for y in line.ys)]
    log_scale(ax, "y", [each for each in values if each > 0], text, base)
    label_ends(ax, lines, height)
    return ax


def label_ends(ax: Axes, lines: Sequence[PlotLine], height: float) -> None:
    """A legend beside the axes, in the order in which the lines end. Names never overlap."""
    to_share, gap = ax.transData + ax.transAxes.inverted(), 0.15 / height
    ends = [(float(to_share.transform((line.xs[-1], line.ys[-1]))[1]), line) for line in lines]
    ends = [(1.0 if math.isnan(end) else end, line) for end, line in ends]
    lowest_free, indent = 0.0, 0.12 / _width_inches(ax)
    ax.spines["right"].set_visible(True)  # or the legend's marks would pass for data
    for at, (end, line) in enumerate(sorted(ends, key=lambda each: each[0])):
        position = max(lowest_free, end)
        lowest_free = position + gap
        y, style = min(position, 1 - gap * (len(lines) - 1 - at)), cell_style(line.cell)
        ax.plot([1 + indent], [y], transform=ax.transAxes, clip_on=False, **style)
        text = shortened(line.label)
        ax.text(1 + 1.8 * indent, y, text, transform=ax.transAxes, va="center", gid=style["gid"])


def ring(ax: Axes, point: tuple[float, float], when: When, size: float, colour: str = INK) -> None:
    ax.plot(*point, "o", color=colour, fillstyle="none", markersize=size, gid=when.gid)


def mark_top_edge(ax: Axes, xs: Sequence[float], cell: Cell) -> None:
    """For the points at which a line has no value that could be drawn."""
    if xs:
        style, edge = line_style(cell.identity), ax.get_xaxis_transform()
        ax.plot(xs, [1] * len(xs), "^", ms=7, mec=BAD, transform=edge, clip_on=False, **style)
