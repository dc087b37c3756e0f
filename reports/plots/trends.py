"""Lines: over the sizes of a sweep, and over the commits of a history."""

import math
from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes

from gradmark.reports.conditions import When
from gradmark.reports.plots import canvas
from gradmark.reports.plots.canvas import Formatter, Line
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import history as words
from gradmark.reports.text import sweeps, units
from gradmark.reports.text.labels import cell_name
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.record.comparison import METRICS, Metric
from gradmark.results.statistics import scaling
from gradmark.results.statistics.history import History
from gradmark.results.statistics.history import Line as HistoryLine

MAX_LINES = 24
MAX_COMMIT_LABELS = 12
MIN_TICK_GAP = 0.13  # of the axis
_AXES: dict[Metric, tuple[str, Formatter, int]] = {
    "time": ("time a call", units.seconds_text, 10),
    "memory": ("peak memory", units.bytes_text, 2),
    "compile": ("compile time", units.seconds_text, 10),
}


def sweep_plots(sweep: scaling.Sweep, name: str) -> list[Plot]:
    flips = " Dotted lines mark where the lead changes." * bool(sweep.flips)
    kinds: list[tuple[Metric, str, scaling.Figure]] = [
        ("time", f"Time a call.{flips}", scaling.seconds),
        ("memory", "Peak memory.", scaling.memory),
    ]
    curves = sweeps.fitted(sweep)[:MAX_LINES]
    return [
        Plot(f"{name}-{metric}", caption, partial(_curves, sweep, metric, figure), When(cells))
        for metric, caption, figure in kinds
        if (cells := [curve.cell for curve in curves if curve.values(figure)])
    ]


def _curves(sweep: scaling.Sweep, metric: Metric, figure: scaling.Figure) -> Axes:
    lines = []
    for curve in sweeps.fitted(sweep)[:MAX_LINES]:
        if values := curve.values(figure):
            label = "~" * curve.estimated + cell_name(curve.cell, sweeps.curve_cells(sweep))
            last = replace(curve.points[max(values)], identity=curve.cell.identity)
            dashes = "--" if curve.estimated else "-"
            lines.append(Line(label, last, list(values), list(values.values()), dashes))
    ax = canvas.line_axes(lines, *_AXES[metric])
    for flip in sweep.flips if metric == "time" else []:
        gid = When(needs=[flip.before, flip.after]).gid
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
        kept += [size] * (kept[-1] / size > least_ratio)
    return kept


def history_plots(history: History, name: str) -> list[Plot]:
    """A first call that compiles nothing is noise, and has no plot."""
    marks = "A ring marks a change, a pale ring a doubtful one, and a cross a busy machine."
    plots = []
    for metric in METRICS:
        least = DEFAULTS[metric].floor if metric == "compile" else 0.0
        lines = [
            line
            for line in history.lines
            if any(figure.centre > least for figure in line.figures(metric).values())
        ]
        if lines := sorted(lines, key=lambda line: not line.shifts)[:MAX_LINES]:
            caption = f"{_AXES[metric][0].capitalize()}, by commit, with its interval. {marks}"
            if metric == "memory":
                caption = "Peak memory, by commit. It repeats exactly, and a ring marks a change."
            draw, slug = (
                partial(_history, history, lines, metric),
                f"-{metric}" * (metric != "time"),
            )
            plots.append(Plot(name + slug, caption, draw, When([line.cell for line in lines])))
    return plots


def _history(history: History, shown: list[HistoryLine], metric: Metric) -> Axes:
    figures = [each.figures(metric) for each in shown]
    lines = [
        Line(words.name(each, history), each.cell, [*its], [it.centre for it in its.values()])
        for each, its in zip(shown, figures, strict=True)
    ]
    ticks = range(0, len(history.runs), math.ceil(len(history.runs) / MAX_COMMIT_LABELS))
    commits = [canvas.shortened(history.runs[at].label) for at in ticks]
    bounds = [bound for its in figures for it in its.values() for bound in (it.low, it.high)]
    bottom = canvas.label_inches(commits) + 0.2
    ax = canvas.line_axes(lines, *_AXES[metric], bottom=bottom, bounds=bounds, markersize=3)
    for each, its in zip(shown, figures, strict=True):
        style, when = canvas.line_style(each.cell.identity), When([each.cell])
        lows, highs = zip(*((it.low, it.high) for it in its.values()), strict=True)
        ax.vlines([*its], lows, highs, linewidth=3, alpha=0.3, **style)
        busy = [at for at in its if each.cells[at].was_busy and metric != "memory"]
        ax.plot(busy, [its[at].centre for at in busy], "x", markersize=7, **style)
        for shift in (it for it in each.shifts if it.metric == metric):
            point = shift.position, its[shift.position].centre
            canvas.ring(ax, point, when, 12, canvas.INK if shift.is_clear else canvas.PALE)
    ax.set_xticks(list(ticks), commits, rotation=90)
    ax.set_xlabel("commit")
    return ax
