"""The plots of one group. Wrong and failed cells have no figures, so they are in none."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from gradmark.diagnostics import units
from gradmark.reports.conditions import When
from gradmark.reports.plots import canvas, palette
from gradmark.reports.plots.break_even import totals
from gradmark.reports.plots.canvas import Formatter, PlotLine
from gradmark.reports.plots.plot import Plot
from gradmark.reports.plots.workloads import workload_plots
from gradmark.reports.text import rows
from gradmark.reports.text.labels import cell_name, check_mark, estimate_mark
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.record.details import PATTERN
from gradmark.results.statistics import ranking

MAX_ROWS = 40
MAX_POINTS = 16


@dataclass(frozen=True)
class _Dots:
    slug: str
    axis_name: str
    field: str  # of a cell
    text: Formatter
    base: int = 10


_DOTS = [
    _Dots("memory", "peak memory", "peak_bytes", units.bytes_text, 2),
    _Dots("compile", "compile time", "compile_s", partial(units.seconds_text, digits=2)),
    _Dots("ratio", "derivative ÷ function", "cost_ratio", units.times_text),
    _Dots("roofline", "share of the machine's limit", "roofline_share", units.share_text),
]


def group_plots(group: Sequence[Cell], name: str) -> list[Plot]:
    cells = [cell for cell, _ in rows.in_order(group) if cell.status in MEASURED and cell.time_s]
    cells = cells[:MAX_ROWS]
    return [*(_timed_plots(cells, group, name) if cells else []), *_patterns(group, name)]


def _timed_plots(cells: Sequence[Cell], group: Sequence[Cell], name: str) -> Iterator[Plot]:
    what = "the whole job's time" if cells[0].is_workload else "time a call"
    caption = f"{what.capitalize()}, with its 95% interval. The pale band holds 90% of the samples."
    if (timed := sum(c.status in MEASURED and bool(c.time_s) for c in group)) > len(cells):
        caption += f" The plots hold the first {len(cells)} of the {timed} timed cells."
    yield Plot(f"{name}-time", caption, partial(_times, cells, group, what), When(cells))
    standings = ranking.rank(group)
    ranked = [standing.cell for standing in standings]
    if cells[0].is_workload:
        yield from workload_plots(group, name)
    elif len(standings) > 1:
        caption = "Total time, compiling included. Rings mark where compiling has paid."
        yield Plot(f"{name}-total", caption, partial(totals, standings, group), When(ranked))
    if len(metered := _for_trade_off(ranked)) > 1:
        caption = "Time against memory. Rings mark the cells that nothing beats on both."
        draw = partial(_trade_off, metered, group, what)
        yield Plot(f"{name}-trade-off", caption, draw, When(metered))
    for dots in _DOTS:
        if having := [cell for cell in cells if getattr(cell, dots.field)]:
            caption, draw = f"{dots.axis_name.capitalize()}.", partial(_dots, cells, group, dots)
            yield Plot(f"{name}-{dots.slug}", caption, draw, When(having))


def _for_trade_off(ranked: Sequence[Cell]) -> list[Cell]:
    """If there are too many, those that another beats on both go first, however fast they are."""
    metered = [cell for cell in ranked if cell.peak_bytes]
    metered.sort(key=lambda cell: any(ranking.beats_on_both(other, cell) for other in ranked))
    return metered[:MAX_POINTS]


def _row_axes(cells: Sequence[Cell], group: Sequence[Cell], axis_name: str) -> Axes:
    labels = [_row_label(cell, group) for cell in cells]
    return canvas.row_axes(labels, [cell.identity for cell in cells], axis_name, right=0.8)


def _row_label(cell: Cell, group: Sequence[Cell]) -> str:
    name = estimate_mark(cell) + cell_name(cell, group)
    return f"{name} ({check_mark(cell)})" if check_mark(cell) else name


def _times(cells: Sequence[Cell], group: Sequence[Cell], axis_name: str) -> Axes:
    ax = _row_axes(cells, group, axis_name)
    extent: list[float] = []
    for row, cell in enumerate(cells):
        assert cell.time_s
        line = canvas.line_style(cell.identity)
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


def _dots(cells: Sequence[Cell], group: Sequence[Cell], dots: _Dots) -> Axes:
    ax, values = _row_axes(cells, group, dots.axis_name), [getattr(c, dots.field) for c in cells]
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value:
            ax.plot([value], [row], **canvas.cell_style(cell))
        _print_value(ax, row, cell, units.MISSING if value is None else dots.text(value))
    canvas.log_scale(ax, "x", [value for value in values if value], dots.text, dots.base)
    return ax


def _print_value(ax: Axes, row: int, cell: Cell, text: str) -> None:
    canvas.margin_label(ax, row, estimate_mark(cell) + text, cell.identity, color=canvas.MUTED)


def _trade_off(cells: Sequence[Cell], group: Sequence[Cell], time_name: str) -> Axes:
    points = [PlotLine(cell_name(c, group), c, [c.peak_bytes or 0], [c.time_s or 0]) for c in cells]
    ax = canvas.line_axes(points, time_name)
    ranked = [standing.cell for standing in ranking.rank(group)]
    for point in points:
        better = [other for other in ranked if ranking.beats_on_both(other, point.cell)]
        canvas.ring(ax, (point.xs[0], point.ys[0]), When([point.cell], unless=better), size=10)
    canvas.log_scale(ax, "x", [point.xs[0] for point in points], units.bytes_text, 2)
    ax.set_xlabel("peak memory")
    return ax


def _patterns(group: Sequence[Cell], name: str) -> Iterator[Plot]:
    """One for all the cells that found the same."""
    found: dict[tuple[int | None, str], list[Cell]] = {}
    for cell in group:
        if PATTERN in cell.arrays and not cell.is_workload:
            found.setdefault((cell.nonzeros, cell.arrays[PATTERN].data), []).append(cell)
    for number, cells in enumerate(found.values(), start=1):
        caption = f"Where the matrix has its {cells[0].nonzeros or 0:,} non-zeros."
        yield Plot(f"{name}-pattern-{number}", caption, partial(_pattern, cells[0]), When(cells))


def _pattern(cell: Cell) -> Axes:
    ax = canvas.axes(2.6, left=0.4, right=0.1, bottom=0.3)
    with contextlib.suppress(ValueError):  # a damaged one leaves the frame empty
        blocks = np.atleast_2d(cell.arrays[PATTERN].to_numpy())
        colour = to_rgba(palette.colour(cell.identity.backend))
        ax.imshow(np.multiply.outer(blocks > 0, colour), interpolation="none", extent=(0, 1, 1, 0))
    ax.set(xticks=[], yticks=[], xlabel="entries of wrt", ylabel="outputs")
    ax.spines[:].set_visible(True)
    return ax
