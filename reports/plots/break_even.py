"""Total time against the number of calls, with a ring where compiling has paid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes

from gradmark.diagnostics import units
from gradmark.reports.conditions import When
from gradmark.reports.plots import canvas
from gradmark.reports.text.labels import cell_name
from gradmark.results.record.cell import Cell
from gradmark.results.statistics.ranking import (
    Standing,
    break_even,
    has_too_few_samples,
    rank,
    total_seconds,
)

MAX_LINES = 8
KEY_WIDTH = 62  # in characters
KEY_LINE_INCHES = 0.16


@dataclass(frozen=True)
class _Ring:
    winner: Standing
    rival: Cell
    calls: int
    when: When


def totals(standings: Sequence[Standing], group: Sequence[Cell]) -> Axes:
    """Its rings are those of the group's sentence. Others stand ready for when cells are hidden."""
    possible = list(_rings([each.cell for each in standings]))
    usual = [ring for ring in possible if not ring.when.unless]
    named = [cell for ring in usual for cell in (ring.winner.cell, ring.rival)]
    cells = list({id(c): c for c in (*named, *(each.cell for each in standings))}.values())[
        :MAX_LINES
    ]
    drawn = {id(cell) for cell in cells}
    rings = [ring for ring in possible if drawn >= {id(ring.winner.cell), id(ring.rival)}]
    calls = list(np.geomspace(1, 100 * max([100, *(ring.calls for ring in usual)]), 25))
    lines = [
        canvas.PlotLine(
            cell_name(p.cell, group), p.cell, calls, [total_seconds(p, n) for n in calls]
        )
        for p in standings
        if id(p.cell) in drawn
    ]
    keys = [_key(ring, group) for ring in rings]
    key_inches = KEY_LINE_INCHES * max(map(len, keys), default=0)
    ax = canvas.line_axes(lines, "total time", bottom=0.44 + 2 * key_inches, markersize=0)
    canvas.log_scale(ax, "x", calls, units.short_count)
    ax.set_xlabel("calls")
    for ring, key in zip(rings, keys, strict=True):
        point = ring.calls, total_seconds(ring.winner, ring.calls)
        is_second = bool(ring.when.of)
        canvas.ring(ax, point, ring.when, size=11 if is_second else 7)
        top, mark = (key_inches, "◯") if is_second else (2 * key_inches, "○")
        text, inches = f"{mark} " + "\n".join(key), ax.figure.dpi_scale_trans
        ax.text(0.1, top, text, va="top", transform=inches, gid=ring.when.gid)
    return ax


def _key(ring: _Ring, group: Sequence[Cell]) -> list[str]:
    """On one line if it fits."""
    winner, rival = (canvas.shortened(cell_name(c, group)) for c in (ring.winner.cell, ring.rival))
    halves = [f"{units.count_text(ring.calls)} calls: {winner}", f"overtakes {rival}"]
    line = " ".join(halves)
    return halves if len(line) > KEY_WIDTH else [line]


def _rings(cells: Sequence[Cell]) -> Iterator[_Ring]:
    """For the fastest of all; and for the fastest AD backend, wherever a rule is ahead of it."""
    yield from _rings_among(cells)
    for ring in _rings_among([cell for cell in cells if cell.mode != "rule"]):
        ahead = [c for c in cells if c.mode == "rule" and (c.time_s or 0) < ring.winner.seconds]
        if ahead:
            yield replace(ring, when=replace(ring.when, of=ahead))


def _rings_among(cells: Sequence[Cell]) -> Iterator[_Ring]:
    """`cells` come fastest first. A pair's ring needs every pair that would displace it hidden."""
    for at, winner in enumerate(cells[:MAX_LINES]):
        if has_too_few_samples(winner):  # it is ranked only behind a faster cell
            continue
        left, hidden = list(cells[at:]), list(cells[:at])
        while point := break_even(rank(left)):
            when = When(needs=[winner, point.rival], unless=[*hidden])
            yield _Ring(rank(left)[0], point.rival, point.calls, when)
            left = [cell for cell in left if cell is not point.rival]
            hidden.append(point.rival)
