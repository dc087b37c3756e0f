"""Lines: over the sizes of a sweep, and over the commits of a history."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from gradmark.reports.plots import canvas
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import sweeps, units
from gradmark.reports.text.labels import cell_name
from gradmark.results.statistics import scaling
from gradmark.results.statistics.history import History

MAX_LINES = 24
MAX_COMMIT_LABELS = 12


def sweep_plots(sweep: scaling.Sweep, name: str) -> list[Plot]:
    flips = " Dotted lines mark where the lead changes." * bool(sweep.flips)
    kinds: list[tuple[str, str, scaling.Figure, Callable[[float], str], int]] = [
        ("time", f"Time a call.{flips}", scaling.seconds, units.seconds_text, 10),
        ("memory", "Peak memory.", scaling.memory, units.bytes_text, 2),
    ]
    return [
        Plot(f"{name}-{what}", caption, partial(_curves, sweep, figure, text, base))
        for what, caption, figure, text, base in kinds
        if any(curve.values(figure) for curve in sweeps.fitted(sweep)[:MAX_LINES])
    ]


def _curves(
    sweep: scaling.Sweep, figure: scaling.Figure, text: Callable[[float], str], base: int
) -> Figure:
    curves = [curve for curve in sweeps.fitted(sweep)[:MAX_LINES] if curve.values(figure)]
    labels = ["~" * c.estimated + cell_name(c.cell, sweeps.peers(sweep)) for c in curves]
    ax, height = canvas.line_axes(labels)
    ends, heights = [], list[float]()
    for curve, label in zip(curves, labels, strict=True):
        values = curve.values(figure)
        last = curve.points[max(values)]
        dashes = "--" if curve.estimated else "-"
        ax.plot(list(values), list(values.values()), ls=dashes, lw=1.3, **canvas.marks(last))
        ends.append((values[max(values)], label, last))
        heights += values.values()
    for flip in sweep.flips if figure is scaling.seconds else []:
        ax.axvline(flip.size, color=canvas.MUTED, linestyle=":", linewidth=1)
    canvas.log_scale(ax, "x", sweep.sizes, units.short_count)
    canvas.log_scale(ax, "y", heights, text, base)
    ax.set_xlabel(canvas.shortened(sweep.parameter))
    canvas.label_ends(ax, ends, height)
    return canvas.figure_of(ax)


def history_plot(history: History, name: str) -> Plot:
    return Plot(
        name, "Time a call, by commit. Rings mark change points.", partial(_history, history)
    )


def _history(history: History) -> Figure:
    lines = sorted(history.lines, key=lambda line: not line.steps)[:MAX_LINES]
    group = [line.cell for line in history.lines]
    labels = [cell_name(line.cell, group) for line in lines]
    shown = range(len(history.commits))[:: -(-len(history.commits) // MAX_COMMIT_LABELS)]
    commits = [canvas.shortened(history.commits[at]) for at in shown]
    ax, height = canvas.line_axes(labels, bottom=canvas.room_for(commits))
    for line in lines:
        marks = canvas.marks(line.cell)
        ax.plot(list(line.seconds), list(line.seconds.values()), lw=1.3, markersize=3, **marks)
        for step in line.steps:
            point = step.position, line.seconds[step.position]
            ax.plot(*point, "o", color=canvas.INK, fillstyle="none", markersize=9, gid=marks["gid"])
    ax.set_xticks(list(shown), commits, rotation=90)
    heights = [seconds for line in lines for seconds in line.seconds.values()]
    canvas.log_scale(ax, "y", heights, units.seconds_text)
    ends = [
        (each.seconds[max(each.seconds)], label, each.cell)
        for each, label in zip(lines, labels, strict=True)
    ]
    canvas.label_ends(ax, ends, height)
    return canvas.figure_of(ax)
