"""The order of a group, its ties, and when compiling has paid for itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradmark.results.record.cell import Cell
from gradmark.results.statistics.estimates import are_too_few

CLEAR_SAVING = 0.2
CLEAR_BYTES = 1 << 16  # below this, a framework's own objects make the difference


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
    """The checked, fully timed cells, fastest first. Tied cells' intervals all overlap."""
    timed = [cell for cell in group if cell.status == "ok" and cell.time_s and cell.time_ci_s]
    timed = sorted(
        (cell for cell in timed if not (cell.is_unchecked or has_too_few_samples(cell))),
        key=_seconds,
    )
    places: list[Place] = []
    for tier in _tiers(timed):
        number, tied = len(places) + 1, len(tier) > 1
        places += [
            Place(c, _seconds(c), number, tied, _seconds(c) / _seconds(timed[0])) for c in tier
        ]
    return places


def has_too_few_samples(cell: Cell) -> bool:
    """For an interval that means anything. A workload's has an allowance for that."""
    if cell.is_workload or not (cell.samples and cell.time_ci_s):
        return False
    return are_too_few(sum(map(len, cell.samples)), cell.time_ci_s[0], cell.time_ci_s[-1])


def _tiers(cells: list[Cell]) -> list[list[Cell]]:
    """A chain of small gaps must be cut somewhere: where it is clear, or else at the widest."""
    intervals = [cell.time_ci_s for cell in cells if cell.time_ci_s]
    if not cells or max(each[0] for each in intervals) <= min(each[-1] for each in intervals):
        return [cells] if cells else []

    def gap(at: int) -> tuple[bool, float]:
        return not overlap(cells[at - 1], cells[at]), _seconds(cells[at]) / _seconds(cells[at - 1])

    cut = max(range(1, len(cells)), key=gap)
    return _tiers(cells[:cut]) + _tiers(cells[cut:])


def _seconds(cell: Cell) -> float:
    return cell.time_s or math.inf


def overlap(one: Cell, other: Cell) -> bool:
    if not (one.time_ci_s and other.time_ci_s):
        return False
    return one.time_ci_s[0] <= other.time_ci_s[-1] and other.time_ci_s[0] <= one.time_ci_s[-1]


def memory_saved(cell: Cell, against: Cell) -> float:
    """As a share of the other's; 0 unless it is clearly less, by one and the same exact meter."""
    ours, theirs = cell.peak_bytes, against.peak_bytes
    is_exact = cell.memory_method == against.memory_method != "rss (coarse)"
    if ours is None or theirs is None or not is_exact:
        return 0.0
    return 1 - ours / theirs if theirs - ours > max(CLEAR_SAVING * theirs, CLEAR_BYTES) else 0.0


def leaner(places: Sequence[Place]) -> list[Place]:
    """Those that need clearly less memory than every faster one that is itself worth having."""
    found = [places[0]]
    for place in places[1:]:
        found += [place] * bool(memory_saved(place.cell, found[-1].cell))
    return found[1:]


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


def total_seconds(place: Place, calls: float) -> float:
    return (place.cell.compile_s or 0.0) + calls * place.seconds


def beats_on_both(one: Cell, other: Cell) -> bool:
    """Whether it is faster, and needs no more memory."""
    if one.peak_bytes is None or other.peak_bytes is None:
        return False
    return _seconds(one) < _seconds(other) and one.peak_bytes <= other.peak_bytes
