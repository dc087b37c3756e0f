"""A workload's cells against each other, step by step."""

import math
from dataclasses import dataclass

from gradmark.results.cell import Cell


@dataclass(frozen=True)
class Lead:
    """How the job's winner came to be ahead of a rival, and whether it would stay there."""

    since: int  # the call from which it was ahead for good
    until: int | None  # where the rival would pass it, if neither compiled again


def running_seconds(cell: Cell) -> float | None:
    return None if cell.time_s is None else max(0.0, cell.time_s - (cell.compile_s or 0.0))


def lead(winner: Cell, rival: Cell) -> Lead | None:
    """None unless both made the same calls."""
    if not (winner.calls and winner.calls == rival.calls and winner.time_s and rival.time_s):
        return None
    pairs = zip(winner.timeline, rival.timeline, strict=False)
    # The first compilations' noise is no lead.
    behind = [int(call) for (call, ours), (_, theirs) in pairs if 1.2 * ours >= theirs]
    later = [int(call) for call, _ in winner.timeline if call > max(behind, default=0)]
    ours, theirs = ((running_seconds(cell) or 0.0) / winner.calls for cell in (winner, rival))
    until = None
    if ours > 1.2 * theirs:
        until = winner.calls + math.ceil((rival.time_s - winner.time_s) / (ours - theirs))
    return Lead(min(later, default=winner.calls), until)
