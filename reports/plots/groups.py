"""The plots of one group. Wrong and failed cells have no figures, so they are in none."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradmark.reports.plots import canvas, palette
from gradmark.reports.plots.plot import Plot
from gradmark.reports.plots.workloads import job_plots
from gradmark.reports.text import rows, units
from gradmark.reports.text.labels import cell_name
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.statistics import ranking

MAX_ROWS = 40
MAX_LINES = 8
Text = Callable[[float], str]


def group_plots(group: Sequence[Cell], name: str) -> list[Plot]:
    ordered = (row.cell for row in rows.lay_out(group).rows)
    cells = [cell for cell in ordered if cell.status in MEASURED and cell.time_s][:MAX_ROWS]
    if not cells:
        return []
    labels = ["~" * (cell.status == "estimated") + cell_name(cell, group) for cell in cells]
    what = "The whole job's time" if cells[0].is_workload else "Time a call"
    plots = [
        Plot(
            f"{name}-time",
            f"{what}, with its 95% interval. The pale band holds 90% of the samples.",
            partial(_times, cells, labels),
        )
    ]
    if cells[0].is_workload:
        plots += job_plots(group, name)
    elif len(places := ranking.rank(group)) > 1:
        caption = "Total time, compiling included. Rings mark where compiling has paid."
        plots.append(Plot(f"{name}-total", caption, partial(_totals, places, group)))
    dots: list[tuple[str, str, list[float | None], Text, int]] = [
        ("memory", "Peak memory.", [c.peak_bytes for c in cells], units.bytes_text, 2),
        (
            "compile",
            "Compile time.",
            [c.compile_s for c in cells],
            partial(units.seconds_text, digits=2),
            10,
        ),
        ("ratio", "Derivative ÷ function.", [c.cost_ratio for c in cells], units.times_text, 10),
        (
            "roofline",
            "Share of the roofline: 100% is the machine's limit.",
            [c.roofline_share for c in cells],
            units.share_text,
            10,
        ),
    ]
    return plots + [
        Plot(f"{name}-{slug}", caption, partial(_dots, cells, labels, values, text, base))
        for slug, caption, values, text, base in dots
        if any(values)
    ]


def _times(cells: Sequence[Cell], labels: Sequence[str]) -> Figure:
    ax = canvas.row_axes(labels, [cell.identity.backend for cell in cells], right=0.8)
    extent: list[float] = []
    for row, cell in enumerate(cells):
        assert cell.time_s
        marks = canvas.marks(cell)
        line = {"color": marks["color"], "gid": marks["gid"], "solid_capstyle": "butt"}
        samples = [seconds for process in cell.samples for seconds in process] or [cell.time_s]
        band, interval = np.quantile(samples, [0, 0.9]), cell.time_ci_s or [cell.time_s]
        ax.plot(band, [row] * 2, linewidth=8, alpha=0.3, **line)
        ax.plot(interval, [row] * len(interval), linewidth=1.3, marker="|", markersize=8, **line)
        ax.plot([cell.time_s], [row], **marks)
        _value(ax, row, cell, units.seconds_text(cell.time_s))
        extent += [*band, *interval]
    canvas.log_scale(ax, "x", [each for each in extent if each > 0], units.seconds_text)
    return canvas.figure_of(ax)


def _dots(
    cells: Sequence[Cell],
    labels: Sequence[str],
    values: Sequence[float | None],
    text: Text,
    base: int,
) -> Figure:
    ax = canvas.row_axes(labels, [cell.identity.backend for cell in cells], right=0.8)
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value:
            ax.plot([value], [row], **canvas.marks(cell))
        _value(ax, row, cell, units.MISSING if value is None else text(value))
    canvas.log_scale(ax, "x", [value for value in values if value], text, base)
    return canvas.figure_of(ax)


def _value(ax: Axes, row: int, cell: Cell, text: str) -> None:
    about = "~" * (cell.status == "estimated")
    canvas.beside(ax, row, about + text, cell.identity.backend, color=canvas.MUTED)


def _totals(places: Sequence[ranking.Place], group: Sequence[Cell]) -> Figure:
    # Between cells that compile nothing, first calls differ only by noise.
    handovers = [each for each in ranking.handovers(places) if each.after.cell.compiles]
    leading = [place for each in handovers for place in (each.before, each.after)]
    shown = list({id(place): place for place in (*leading, *places)}.values())[:MAX_LINES]
    labels = [cell_name(place.cell, group) for place in shown]
    ax, height = canvas.line_axes(labels)
    calls = np.geomspace(1, 100 * max([100, *(each.calls for each in handovers)]), 25)
    totals = [[ranking.total_seconds(place, count) for count in calls] for place in shown]
    for place, total in zip(shown, totals, strict=True):
        ax.plot(calls, total, linewidth=1.3, markersize=0, **canvas.marks(place.cell))
    for at, each in enumerate(handovers):
        point = each.calls, ranking.total_seconds(each.after, each.calls)
        gid = palette.css_class(each.after.cell.identity.backend)
        ax.plot(*point, "o", color=canvas.INK, fillstyle="none", markersize=7, gid=gid)
        lower = -11 - 9 * (len(handovers) - 1 - at)  # staggered, since they may lie close together
        text = f"{units.count_text(each.calls)} calls"
        ax.annotate(text, point, (5, lower), textcoords="offset points", gid=gid)
    canvas.log_scale(ax, "x", [calls[0], calls[-1]], units.short_count)
    canvas.log_scale(
        ax, "y", [seconds for total in totals for seconds in total], units.seconds_text
    )
    ax.set_xlabel("calls")
    ends = zip(
        (total[-1] for total in totals), labels, (place.cell for place in shown), strict=True
    )
    canvas.label_ends(ax, list(ends), height)
    return canvas.figure_of(ax)
