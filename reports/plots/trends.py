"""Lines: over the sizes of a sweep, and over the commits of a history."""

import math
from functools import partial

from matplotlib.axes import Axes

from gradmark.reports.plots import canvas
from gradmark.reports.plots.canvas import Formatter, Line
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import sweeps, units
from gradmark.reports.text.labels import cell_name
from gradmark.results.statistics import scaling
from gradmark.results.statistics.history import History

MAX_LINES = 24
MAX_COMMIT_LABELS = 12


def sweep_plots(sweep: scaling.Sweep, name: str) -> list[Plot]:
    flips = " Dotted lines mark where the lead changes." * bool(sweep.flips)
    kinds: list[tuple[str, str, scaling.Figure, Formatter, int]] = [
        ("time", f"Time a call.{flips}", scaling.seconds, units.seconds_text, 10),
        ("memory", "Peak memory.", scaling.memory, units.bytes_text, 2),
    ]
    return [
        Plot(f"{name}-{what}", caption, partial(_curves, sweep, figure, text, base))
        for what, caption, figure, text, base in kinds
        if any(curve.values(figure) for curve in sweeps.fitted(sweep)[:MAX_LINES])
    ]


def _curves(sweep: scaling.Sweep, figure: scaling.Figure, text: Formatter, base: int) -> Axes:
    lines = []
    for curve in sweeps.fitted(sweep)[:MAX_LINES]:
        if values := curve.values(figure):
            label = "~" * curve.estimated + cell_name(curve.cell, sweeps.curve_cells(sweep))
            last, dashes = curve.points[max(values)], "--" if curve.estimated else "-"
            lines.append(Line(label, last, list(values), list(values.values()), dashes))
    ax = canvas.line_axes(lines, text, base)
    for flip in sweep.flips if figure is scaling.seconds else []:
        ax.axvline(flip.size, color=canvas.MUTED, linestyle=":", linewidth=1)
    canvas.log_scale(ax, "x", sweep.sizes, units.short_count)
    ax.set_xlabel(canvas.shortened(sweep.parameter))
    return ax


def history_plots(history: History, name: str) -> list[Plot]:
    caption = "Time a call, by commit. Rings mark change points."
    return [Plot(name, caption, partial(_history, history))]


def _history(history: History) -> Axes:
    shown = sorted(history.lines, key=lambda line: not line.steps)[:MAX_LINES]
    group = [line.cell for line in history.lines]
    lines = [
        Line(cell_name(each.cell, group), each.cell, [*each.seconds], [*each.seconds.values()])
        for each in shown
    ]
    ticks = range(0, len(history.commits), math.ceil(len(history.commits) / MAX_COMMIT_LABELS))
    commits = [canvas.shortened(history.commits[at]) for at in ticks]
    ax = canvas.line_axes(lines, bottom=canvas.label_inches(commits), markersize=3)
    for each in shown:
        for step in each.steps:
            canvas.ring(ax, (step.position, each.seconds[step.position]), each.cell, size=9)
    ax.set_xticks(list(ticks), commits, rotation=90)
    return ax
