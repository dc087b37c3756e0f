"""The plots of a workload: how its time builds up, and the arrays that it returned."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import NDArray

from gradmark.reports.conditions import When
from gradmark.reports.plots import canvas
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text.labels import cell_name
from gradmark.results.record.cell import Cell
from gradmark.results.statistics.ranking import rank

MAX_LINES = 16
MAX_ARRAYS = 4
MAX_LABELS = 20
MAX_POINTS_PER_LINE = 500
LABELS = "labels"  # the array that colours a scatter
Values = NDArray[Any]


def workload_plots(group: Sequence[Cell], name: str) -> list[Plot]:
    """An array with two or more columns is drawn as points, and one of floats as a curve."""
    cells = [place.cell for place in rank(group)][:MAX_LINES]
    if not cells:
        return []
    caption = "Time since the job began. A jump is a compilation."
    plots = [Plot(f"{name}-timeline", caption, partial(_timelines, cells, group), When(cells))]
    arrays = _arrays(cells[0])
    labels = arrays.pop(LABELS, None)
    for number, (title, values) in enumerate(list(arrays.items())[:MAX_ARRAYS], start=1):
        if values.ndim == 2 and values.shape[1] > 1 and len(values):
            fits = labels is not None and labels.shape == values.shape[:1]
            caption = f"{title}, from {cell_name(cells[0], group)}{', by label' * fits}."
            draw, shown = partial(_points, values, labels if fits else None), cells[:1]
        elif values.ndim == 1 and len(values) > 1:
            caption, draw = f"{title}, step by step.", partial(_curves, title, cells, group)
            shown = cells
        else:
            continue
        plots.append(Plot(f"{name}-output-{number}", caption, draw, When(shown)))
    return plots


def _arrays(cell: Cell) -> dict[str, Values]:
    found = {}
    for name, artifact in cell.arrays.items():
        with contextlib.suppress(ValueError):  # a damaged one has no plot
            values = artifact.to_numpy()
            if name == LABELS or values.dtype.kind in "fiu":
                found[name] = values
    return found


def _timelines(cells: Sequence[Cell], group: Sequence[Cell]) -> Axes:
    lines = []
    for cell in cells:
        calls, seconds = zip(*cell.timeline or [[1, cell.time_s or 0.0]], strict=True)
        lines.append(canvas.Line(cell_name(cell, group), cell, calls, seconds))
    ax = canvas.line_axes(lines, "time", markersize=0)
    ax.set_xlabel("calls")
    return ax


def _curves(name: str, cells: Sequence[Cell], group: Sequence[Cell]) -> Axes:
    lines = []
    for cell in reversed(cells):  # so that the fastest is on top where they agree
        if (values := _arrays(cell).get(name)) is not None and values.ndim == 1 and len(values):
            steps = np.arange(len(values))[:: len(values) // MAX_POINTS_PER_LINE + 1]
            lines.append(canvas.Line(cell_name(cell, group), cell, [*steps + 1], [*values[steps]]))
    height, right = max(2.3, 0.16 * len(lines)), canvas.legend_inches(lines)
    ax = canvas.axes(height, left=canvas.LEFT_INCHES, right=right)
    for line in lines:
        ax.plot(line.xs, line.ys, linewidth=1.3, markersize=0, **canvas.cell_style(line.cell))
    ax.set(xlabel="step", ylabel=canvas.shortened(name), ylim=ax.get_ylim())
    ax.grid(True)
    canvas.label_ends(ax, lines, height)
    return ax


def _points(values: Values, labels: Values | None) -> Axes:
    """Each label's name stands amid its points, so that nothing rests on colour alone."""
    ax = canvas.axes(3.6, left=0.1, right=0.1, bottom=0.1)
    names, codes = np.unique(
        np.zeros(len(values)) if labels is None else labels, return_inverse=True
    )
    few = len(names) <= MAX_LABELS
    palette = colormaps["tab10" if len(names) <= 10 else "tab20" if few else "viridis"]
    colours = palette(codes if few else codes / len(names))
    size = float(np.clip(12_000 / len(values), 0.3, 14))
    ax.scatter(values[:, 0], values[:, 1], s=size, c=colours, linewidths=0, rasterized=True)
    for code, name in enumerate(names if few and labels is not None else []):
        middle = np.median(values[codes == code, :2], axis=0)
        if np.isfinite(middle).all():
            text = canvas.shortened(f"{name:g}" if isinstance(name, float) else str(name))
            ax.text(middle[0], middle[1], text, ha="center", va="center", fontweight="bold")
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax
