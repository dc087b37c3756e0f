"""A gate's ratios, each with its interval, against its threshold."""

from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes

from gradmark.reports.plots import canvas
from gradmark.reports.plots.plot import Plot
from gradmark.reports.text import changes
from gradmark.results.record.cell import Identity
from gradmark.results.record.comparison import METRICS, Change, ComparisonSet, Metric

MAX_ROWS = 40
_TITLES = {"time": "Time", "memory": "Memory", "compile": "Compile time"}


class RatioRow(NamedTuple):
    name: str
    cell: Identity
    change: Change


def gate_plots(compared: ComparisonSet, name: str) -> list[Plot]:
    return [
        Plot(
            f"{name}-{metric}",
            f"{_TITLES[metric]}, head ÷ base, worst first. The red tick is the threshold.",
            partial(_ratios, rows, f"{_TITLES[metric].lower()}, head ÷ base"),
        )
        for metric in METRICS
        if (rows := _rows(compared, metric))
    ]


def _rows(compared: ComparisonSet, metric: Metric) -> list[RatioRow]:
    def badness(row: RatioRow) -> tuple[bool, float]:
        return row.change.verdict == "regressed", (row.change.ratio or 0) / (row.change.limit or 1)

    rows = [RatioRow(name, it.identity, it.metrics[metric]) for it, name in changes.named(compared)]
    rows = [row for row in rows if row.change.ratio and row.change.ci]
    rows.sort(key=badness, reverse=True)
    return rows[:MAX_ROWS]


def _ratios(rows: list[RatioRow], axis_name: str) -> Axes:
    names, cells, _ = zip(*rows, strict=True)
    ax = canvas.row_axes(names, cells, axis_name, right=0.6, longest=40)
    extent = [1.0]
    for at, (_, cell, change) in enumerate(rows):
        assert change.ratio and change.ci
        style = canvas.line_style(cell)
        ax.plot(change.ci, [at] * len(change.ci), linewidth=1.5, **style)
        ax.plot([change.ratio], [at], "o", **style)
        if change.limit:  # one that a floor has pushed far out falls off the axis
            ax.plot(change.limit, at, "|", color=canvas.BAD, ms=12, mew=1.5, gid=style["gid"])
            extent.append(min(change.limit, 2.0))
        colour = canvas.BAD if change.verdict == "regressed" else canvas.MUTED
        canvas.margin_label(ax, at, changes.brief_text(change), cell, color=colour)
        extent += [bound for bound in change.ci if bound > 0]
    ax.axvline(1, color=canvas.MUTED, linewidth=0.8)
    canvas.log_scale(ax, "x", extent, lambda ratio: f"{ratio:g}×")
    return ax
