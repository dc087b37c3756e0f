"""Lines: over the sizes of a sweep, and over the commits of a history."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from gradmark.diagnostics import units
from gradmark.reports.conditions import When
from gradmark.reports.plots import canvas
from gradmark.reports.plots.canvas import Formatter, PlotLine
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import history as words
from gradmark.reports.text import sweeps
from gradmark.reports.text.labels import cell_name
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.history.histories import CellHistory, History
from gradmark.results.record.cell import MEASURED, SKIPPED, Cell
from gradmark.results.record.comparison import METRICS, Metric
from gradmark.results.statistics import scaling
from gradmark.results.statistics.estimates import Estimate

MAX_LINES = 24
MAX_COMMIT_LABELS = 12
MIN_TICK_GAP = 0.13  # of the axis
_AXES: dict[Metric, tuple[str, Formatter, int]] = {
    "time": ("time a call", units.seconds_text, 10),
    "memory": ("peak memory", units.bytes_text, 2),
    "compile": ("compile time", units.seconds_text, 10),
}


def sweep_plots(sweep: scaling.Sweep, name: str) -> list[Plot]:
    time_caption = f"{_axis('time', sweep.curves[0].cell)[0].capitalize()}."
    if sweep.flips:
        time_caption += " Dotted lines mark where the lead changes."
    remarks = _left_out_text(len(sweeps.fitted(sweep)))
    if any(_failures(curve.points) for curve in sweep.curves):
        remarks += " A triangle on the top edge marks a size at which a cell failed."
    kinds: list[tuple[Metric, str, scaling.Figure]] = [
        ("time", time_caption + remarks, scaling.seconds),
        ("memory", f"Peak memory.{remarks}", scaling.memory),
    ]
    curves = sweeps.fitted(sweep)[:MAX_LINES]
    return [
        Plot(f"{name}-{metric}", caption, partial(_curves, sweep, metric, figure), When(cells))
        for metric, caption, figure in kinds
        if (cells := [curve.cell for curve in curves if curve.values(figure)])
    ]


def _axis(metric: Metric, cell: Cell) -> tuple[str, Formatter, int]:
    name, text, base = _AXES[metric]
    return "the whole job's time" if metric == "time" and cell.is_workload else name, text, base


def _left_out_text(lines: int) -> str:
    return f" Only {MAX_LINES} of the {lines} cells are drawn." if lines > MAX_LINES else ""


def _curves(sweep: scaling.Sweep, metric: Metric, figure: scaling.Figure) -> Axes:
    lines = []
    for curve in sweeps.fitted(sweep)[:MAX_LINES]:
        if values := curve.values(figure):
            label = cell_name(curve.cell, sweeps.curve_cells(sweep))
            if curve.estimated:
                label = f"~{label}"
            last = replace(curve.points[max(values)], identity=curve.cell.identity)
            dashes = "--" if curve.estimated else "-"
            lines.append(PlotLine(label, last, list(values), list(values.values()), dashes))
    ax = canvas.line_axes(lines, *_axis(metric, sweep.curves[0].cell))
    for curve in sweep.curves:
        canvas.mark_top_edge(ax, _failures(curve.points), curve.cell)
    for flip in sweep.flips if metric == "time" else []:
        gid = When(needs=flip.cells).gid
        ax.axvline(flip.size, color=canvas.MUTED, linestyle=":", linewidth=1, gid=gid)
    canvas.log_scale(ax, "x", sweep.sizes, units.short_count)
    ticks = _spaced(sweep.sizes)
    ax.set_xticks(ticks, [f"{size:g}" if size < 1e4 else units.short_count(size) for size in ticks])
    ax.set_xlabel(canvas.shortened(sweep.parameter))
    return ax


def _spaced(sizes: list[float]) -> list[float]:
    """As many of them as have room for a label, from the largest down."""
    kept, least_ratio = sizes[-1:], (sizes[-1] / sizes[0]) ** MIN_TICK_GAP
    for size in reversed(sizes):
        if kept[-1] / size > least_ratio:
            kept.append(size)
    return kept


def history_plots(history: History, name: str) -> list[Plot]:
    """A first call that compiles nothing is noise, and has no plot."""
    plots = []
    for metric in METRICS:
        least = DEFAULTS[metric].floor if metric == "compile" else 0.0
        lines = [
            line
            for line in history.lines
            if any(figure.centre > least for figure in line.figures(metric).values())
        ]
        lines.sort(key=lambda line: not (line.shifts or _failures(line.cells)))
        if shown := lines[:MAX_LINES]:
            caption = _history_caption(shown, metric) + _left_out_text(len(lines))
            draw = partial(_history, history, shown, metric)
            slug = name if metric == "time" else f"{name}-{metric}"
            plots.append(Plot(slug, caption, draw, When([line.cell for line in shown])))
    return plots


def _history_caption(lines: list[CellHistory], metric: Metric) -> str:
    what = _axis(metric, lines[0].cell)[0].capitalize()
    rings = "A ring marks a change, and a pale ring a doubtful one."
    if metric == "memory":
        caption = f"{what}, by commit. {rings}"
    else:
        caption = f"{what}, by commit, with its interval. {rings} A cross marks a busy machine."
    if any(_failures(line.cells) for line in lines):
        caption += " A triangle on the top edge marks a run in which the cell failed."
    return caption


def _failures(cells: Mapping[Any, Cell]) -> list[float]:
    """The runs, or the sizes, at which a cell failed."""
    return [at for at, cell in cells.items() if cell.status not in (*MEASURED, *SKIPPED)]


def _history(history: History, shown: list[CellHistory], metric: Metric) -> Axes:
    figures = [_drawable(each, metric) for each in shown]
    lines = []
    for each, its in zip(shown, figures, strict=True):
        runs = [at for at in each.cells if min(its) <= at <= max(its)]
        values = [its[at].centre if at in its else math.nan for at in runs]  # a NaN breaks a line
        lines.append(PlotLine(words.name(each, history), each.cell, runs, values))
    ticks = range(len(history.runs))[:: -math.ceil(len(history.runs) / MAX_COMMIT_LABELS)]
    commits = [canvas.shortened(history.runs[at].label) for at in ticks]
    bounds = [bound for its in figures for it in its.values() for bound in (it.low, it.high)]
    bottom, axis = canvas.label_inches(commits) + 0.2, _axis(metric, shown[0].cell)
    ax = canvas.line_axes(lines, *axis, bottom=bottom, bounds=bounds, markersize=3)
    for each, its in zip(shown, figures, strict=True):
        style, when = canvas.line_style(each.cell.identity), When([each.cell])
        lows, highs = zip(*((it.low, it.high) for it in its.values()), strict=True)
        ax.vlines([*its], lows, highs, linewidth=3, alpha=0.3, **style)
        busy = [at for at in its if each.cells[at].was_busy and metric != "memory"]
        ax.plot(busy, [its[at].centre for at in busy], "x", markersize=7, **style)
        canvas.mark_top_edge(ax, _failures(each.cells), each.cell)
        for shift in (it for it in each.shifts if it.metric == metric):
            point = shift.position, its[shift.position].centre
            is_sure = shift.is_clear and shift.has_one_position
            canvas.ring(ax, point, when, 12, canvas.INK if is_sure else canvas.PALE)
    ax.set_xticks(list(ticks), commits, rotation=90)
    ax.set(xlabel="commit", xlim=(-0.5, len(history.runs) - 0.5))
    return ax


def _drawable(line: CellHistory, metric: Metric) -> dict[int, Estimate]:
    """A log scale has no zero, so that is drawn at the least figure that counts."""
    least = DEFAULTS[metric].resolved(0.0)
    figures = line.figures(metric)
    return {
        at: it if it.centre > 0 else Estimate(least, least, least) for at, it in figures.items()
    }
