"""The plots of one group. Wrong and failed cells have no figures, so they are in none."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from gradmark.reports.plots import canvas, palette
from gradmark.reports.plots.canvas import Formatter, Line
from gradmark.reports.plots.plot import Plot
from gradmark.reports.plots.workloads import workload_plots
from gradmark.reports.text import rows, units
from gradmark.reports.text.labels import cell_name, check_mark, estimate_mark
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.statistics import ranking

MAX_ROWS = 40
MAX_LINES = 8


def group_plots(group: Sequence[Cell], name: str) -> list[Plot]:
    ordered = (row.cell for row in rows.lay_out(group).rows)
    cells = [cell for cell in ordered if cell.status in MEASURED and cell.time_s][:MAX_ROWS]
    if not cells:
        return []
    labels = [
        estimate_mark(cell) + cell_name(cell, group) + (mark and f" ({mark})")
        for cell, mark in zip(cells, map(check_mark, cells), strict=True)
    ]
    what = "The whole job's time" if cells[0].is_workload else "Time a call"
    caption = f"{what}, with its 95% interval. The pale band holds 90% of the samples."
    plots = [Plot(f"{name}-time", caption, partial(_times, cells, labels))]
    if cells[0].is_workload:
        plots += workload_plots(group, name)
    elif len(places := ranking.rank(group)) > 1:
        caption = "Total time, compiling included. Rings mark where compiling has paid."
        plots.append(Plot(f"{name}-total", caption, partial(_totals, places, group)))
    two_digits = partial(units.seconds_text, digits=2)
    roofline = "Share of the roofline: 100% is the machine's limit."
    dots: list[tuple[str, str, list[float | None], Formatter, int]] = [
        ("memory", "Peak memory.", [c.peak_bytes for c in cells], units.bytes_text, 2),
        ("compile", "Compile time.", [c.compile_s for c in cells], two_digits, 10),
        ("ratio", "Derivative ÷ function.", [c.cost_ratio for c in cells], units.times_text, 10),
        ("roofline", roofline, [c.roofline_share for c in cells], units.share_text, 10),
    ]
    return plots + [
        Plot(f"{name}-{slug}", caption, partial(_dots, cells, labels, values, text, base))
        for slug, caption, values, text, base in dots
        if any(values)
    ]


def _times(cells: Sequence[Cell], labels: Sequence[str]) -> Axes:
    ax = canvas.row_axes(labels, [cell.identity.backend for cell in cells], right=0.8)
    extent: list[float] = []
    for row, cell in enumerate(cells):
        assert cell.time_s
        line = canvas.backend_style(cell.identity.backend)
        line["solid_capstyle"] = "butt"
        samples = [seconds for process in cell.samples for seconds in process] or [cell.time_s]
        band, interval = np.quantile(samples, [0, 0.9]), cell.time_ci_s or [cell.time_s]
        ax.plot(band, [row] * 2, linewidth=8, alpha=0.3, **line)
        ax.plot(interval, [row] * len(interval), linewidth=1.3, marker="|", markersize=8, **line)
        ax.plot([cell.time_s], [row], **canvas.cell_style(cell))
        _print_value(ax, row, cell, units.seconds_text(cell.time_s))
        extent += [*band, *interval]
    canvas.log_scale(ax, "x", [each for each in extent if each > 0], units.seconds_text)
    return ax


def _dots(
    cells: Sequence[Cell],
    labels: Sequence[str],
    values: Sequence[float | None],
    text: Formatter,
    base: int,
) -> Axes:
    ax = canvas.row_axes(labels, [cell.identity.backend for cell in cells], right=0.8)
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value:
            ax.plot([value], [row], **canvas.cell_style(cell))
        _print_value(ax, row, cell, units.MISSING if value is None else text(value))
    canvas.log_scale(ax, "x", [value for value in values if value], text, base)
    return ax


def _print_value(ax: Axes, row: int, cell: Cell, text: str) -> None:
    canvas.margin_label(
        ax, row, estimate_mark(cell) + text, cell.identity.backend, color=canvas.MUTED
    )


def _totals(places: Sequence[ranking.Place], group: Sequence[Cell]) -> Axes:
    # Between cells that compile nothing, first calls differ only by noise.
    handovers = [each for each in ranking.handovers(places) if each.after.cell.compiles]
    leading = [place for each in handovers for place in (each.before, each.after)]
    shown = list({id(place): place for place in (*leading, *places)}.values())[:MAX_LINES]
    calls = list(np.geomspace(1, 100 * max([100, *(each.calls for each in handovers)]), 25))
    lines = [
        Line(cell_name(p.cell, group), p.cell, calls, [ranking.total_seconds(p, n) for n in calls])
        for p in shown
    ]
    ax = canvas.line_axes(lines, markersize=0)
    for at, each in enumerate(handovers):
        point = each.calls, ranking.total_seconds(each.after, each.calls)
        canvas.ring(ax, point, each.after.cell, size=7)
        lower = -11 - 9 * (len(handovers) - 1 - at)  # staggered, since they may lie close together
        text = f"{units.count_text(each.calls)} calls"
        gid = palette.css_class(each.after.cell.identity.backend)
        ax.annotate(text, point, (5, lower), textcoords="offset points", gid=gid)
    canvas.log_scale(ax, "x", calls, units.short_count)
    ax.set_xlabel("calls")
    return ax
