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
STRETCHES_PER_LINE = 250
MAX_DRAWN = 1e300  # matplotlib overflows in placing the ticks for much more
LABELS = "labels"  # the array that colours a scatter
Values = NDArray[Any]


def workload_plots(group: Sequence[Cell], name: str) -> list[Plot]:
    """An array with two or more columns is drawn as points, and one of floats as a curve."""
    cells = [each.cell for each in rank(group)][:MAX_LINES]
    if not cells:
        return []
    caption = "Time since the job began. A jump is a slow call, such as one that compiles."
    plots = [Plot(f"{name}-timeline", caption, partial(_timelines, cells, group), When(cells))]
    arrays = _arrays(cells[0])
    labels = arrays.pop(LABELS, None)
    for number, (title, values) in enumerate(list(arrays.items())[:MAX_ARRAYS], start=1):
        if values.ndim == 2 and values.shape[1] > 1 and len(values):
            fits = labels is not None and labels.shape == values.shape[:1]
            caption = _points_caption(f"{title}, from {cell_name(cells[0], group)}", values, fits)
            draw, shown = partial(_points, values, labels if fits else None), cells[:1]
        elif values.ndim == 1 and len(values) > 1:
            caption = _curves_caption(title, cells, group)
            draw, shown = partial(_curves, title, cells, group), cells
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
        lines.append(canvas.PlotLine(cell_name(cell, group), cell, calls, seconds))
    ax = canvas.line_axes(lines, "time", markersize=0)
    ax.set_xlabel("calls")
    return ax


def _series(name: str, cell: Cell) -> Values:
    """Empty if the cell has no such curve. What cannot be drawn is NaN."""
    values = _arrays(cell).get(name)
    if values is None or values.ndim != 1:
        return np.empty(0)
    values = values.astype(float)
    return np.where(np.abs(values) <= MAX_DRAWN, values, np.nan)


def _curves_caption(name: str, cells: Sequence[Cell], group: Sequence[Cell]) -> str:
    caption = f"{name}, step by step."
    missing = [(cell, np.flatnonzero(np.isnan(_series(name, cell)))) for cell in cells]
    firsts = [(int(steps[0]) + 1, cell) for cell, steps in missing if len(steps)]
    if firsts:
        step, cell = min(firsts, key=lambda first: first[0])
        caption += (
            " Triangles on the top edge mark values that are NaN, infinite or too large to draw."
            f" The first is at step {step:,}, in {cell_name(cell, group)}."
        )
    return caption


def thinned(values: Values) -> NDArray[np.intp]:
    """The steps to draw: both ends, and in each short stretch the least, the most and a NaN."""
    if len(values) <= 2 * STRETCHES_PER_LINE:
        return np.arange(len(values))
    kept = [0, len(values) - 1]
    for stretch in np.array_split(np.arange(len(values)), STRETCHES_PER_LINE):
        is_missing = np.isnan(values[stretch])
        kept += [*stretch[is_missing][:1]]
        if len(known := stretch[~is_missing]):
            kept += [known[values[known].argmin()], known[values[known].argmax()]]
    return np.unique(kept)


def _curves(name: str, cells: Sequence[Cell], group: Sequence[Cell]) -> Axes:
    lines = []
    for cell in reversed(cells):  # so that the fastest is on top where they agree
        if len(values := _series(name, cell)):
            steps = thinned(values)
            lines.append(
                canvas.PlotLine(cell_name(cell, group), cell, [*steps + 1], [*values[steps]])
            )
    height, right = max(2.3, 0.16 * len(lines)), canvas.legend_inches(lines)
    ax = canvas.axes(height, left=canvas.LEFT_INCHES, right=right)
    for line in lines:
        xs, ys = np.array(line.xs), np.array(line.ys)
        is_missing = np.pad(np.isnan(ys), 1, constant_values=True)
        is_alone = is_missing[:-2] & is_missing[2:]  # no line reaches it
        style = canvas.cell_style(line.cell)
        ax.plot(xs, ys, linewidth=1.3, markersize=2, markevery=is_alone, **style)
        canvas.mark_top_edge(ax, [*xs[np.isnan(ys)]], line.cell)
    ax.set(xlabel="step", ylabel=canvas.shortened(name), ylim=ax.get_ylim())
    ax.grid(True)
    canvas.label_ends(ax, lines, height)
    return ax


def _points_caption(title: str, values: Values, has_labels: bool) -> str:
    caption = f"{title}, by label." if has_labels else f"{title}."
    if values.shape[1] > 2:
        caption += f" The first two of its {values.shape[1]:,} columns are drawn."
    if missing := int((~np.isfinite(values[:, :2])).any(axis=1).sum()):
        caption += f" Points left out as NaN or infinite: {missing:,} of {len(values):,}."
    return caption


def _points(values: Values, labels: Values | None) -> Axes:
    """Each label's name stands amid its points, so that nothing rests on colour alone."""
    ax = canvas.axes(3.6, left=0.1, right=0.1, bottom=0.1)
    names, codes = np.unique(
        np.zeros(len(values)) if labels is None else labels, return_inverse=True
    )
    few = len(names) <= MAX_LABELS
    if few:
        colours = colormaps["tab10" if len(names) <= 10 else "tab20"](codes)
    else:
        colours = colormaps["viridis"](codes / len(names))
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
