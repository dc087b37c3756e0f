"""The order of a group, its ties, and when compiling has paid for itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradmark.results.cell import Cell


@dataclass(frozen=True)
class Place:
    cell: Cell
    seconds: float
    rank: int  # shared by tied cells
    tied: bool
    slowdown: float  # × the fastest


@dataclass(frozen=True)
class BreakEven:
    calls: int
    rival: Cell


def rank(group: Iterable[Cell]) -> list[Place]:
    """The checked, fully timed cells, fastest first.

    A cell is tied with the first of a tier while their intervals overlap. Comparing with the
    first, not the last, stops a chain of small gaps from tying everything.
    """
    timed = [(c.time_s, c) for c in group if c.status == "ok" and c.time_s and c.time_ci_s]
    timed.sort(key=lambda pair: pair[0])
    ranks: list[int] = []
    for position, (_, cell) in enumerate(timed):
        joins = ranks and overlap(timed[ranks[-1] - 1][1], cell)
        ranks.append(ranks[-1] if joins else position + 1)
    return [
        Place(cell, seconds, number, ranks.count(number) > 1, seconds / timed[0][0])
        for (seconds, cell), number in zip(timed, ranks, strict=True)
    ]


def overlap(one: Cell, other: Cell) -> bool:
    if not (one.time_ci_s and other.time_ci_s):
        return False
    return one.time_ci_s[0] <= other.time_ci_s[-1] and other.time_ci_s[0] <= one.time_ci_s[-1]


def break_even(places: Sequence[Place]) -> BreakEven | None:
    """After how many calls the fastest has caught up with every slower cell that starts sooner."""
    winner, *others = places
    if not (winner.cell.compiles and winner.cell.compile_s):
        return None
    crossings = [
        BreakEven(math.ceil(head_start / (other.seconds - winner.seconds)), other.cell)
        for other in others
        if other.rank > winner.rank
        and other.seconds > winner.seconds
        and (head_start := winner.cell.compile_s - (other.cell.compile_s or 0.0)) > 0
    ]
    return max(crossings, key=lambda crossing: crossing.calls, default=None)
