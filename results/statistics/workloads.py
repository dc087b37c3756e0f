"""A workload's cells against each other, step by step."""

import math
from dataclasses import dataclass

from gradmark.results.record.cell import Cell

NOISE = 0.2  # in a first call, which holds a compilation, and in a job's pace


@dataclass(frozen=True)
class Lead:
    """How the job's winner came to be ahead of a rival, and whether it would stay there."""

    since: int  # the call from which it was ahead for good
    until: int | None  # where the rival would pass it, if neither compiled again


def running_seconds(cell: Cell) -> float | None:
    return None if cell.time_s is None else max(0.0, cell.time_s - (cell.compile_s or 0.0))


def lead(winner: Cell, rival: Cell) -> Lead | None:
    """None unless both made the same calls, and one was clearly ahead."""
    if not (winner.calls and winner.calls == rival.calls and winner.time_s and rival.time_s):
        return None
    pairs = zip(winner.timeline, rival.timeline, strict=False)
    noise = NOISE * min((cell.timeline or [[0, 0]])[0][1] for cell in (winner, rival))
    behind = [int(call) for (call, ours), (_, theirs) in pairs if ours + noise >= theirs]
    later = [int(call) for call, _ in winner.timeline if call > max(behind, default=0)]
    if not later:
        return None
    ours, theirs = ((running_seconds(cell) or 0.0) / winner.calls for cell in (winner, rival))
    until = None
    if ours > (1 + NOISE) * theirs:
        until = winner.calls + math.ceil((rival.time_s - winner.time_s) / (ours - theirs))
    return Lead(later[0], until)
