"""The order of a group, its ties, and when compiling has paid for itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradmark.results.record.cell import COARSE_METER, Cell
from gradmark.results.statistics.estimates import Estimate, are_too_few

CLOSE = 1.25  # cells are tied only if their intervals rule out a larger ratio between them
CLEAR_SAVING = 0.2
CLEAR_BYTES = 1 << 16  # below this, a framework's own objects make the difference


@dataclass(frozen=True)
class Standing:
    """Where a cell stands in its group."""

    cell: Cell
    seconds: float
    slowdown: float  # × the fastest
    rank: int  # shared by cells whose intervals all overlap
    shares_rank: bool
    tied: bool  # with the first of its rank; or, for that one, with another


@dataclass(frozen=True)
class BreakEven:
    calls: int
    rival: Cell


def rank(group: Iterable[Cell]) -> list[Standing]:
    """The checked, fully timed cells, fastest first.

    One with too few samples is among them only if it has clearly lost: its interval lies above
    the fastest cell's, and overlaps that of no cell with enough samples.
    """
    timed = [cell for cell in group if can_be_ranked(cell)]
    sampled = [cell for cell in timed if not has_too_few_samples(cell)]
    fastest = min(map(_seconds, sampled), default=math.inf)
    losers = [
        cell
        for cell in timed
        if has_too_few_samples(cell)
        and _seconds(cell) > fastest
        and not any(overlap(cell, other) for other in sampled)
    ]
    standings: list[Standing] = []
    for tier in _tiers(sorted(sampled + losers, key=_seconds)):
        number, (first, *others) = len(standings) + 1, tier
        for cell in tier:
            rivals = others if cell is first else [first]
            tied = any(are_tied(cell, rival) for rival in rivals)
            seconds = _seconds(cell)
            standings.append(Standing(cell, seconds, seconds / fastest, number, bool(others), tied))
    return standings


def can_be_ranked(cell: Cell) -> bool:
    """Whether it is checked and fully timed, however few its samples."""
    return cell.status == "ok" and bool(cell.time_s and cell.time_ci_s) and not cell.is_unchecked


def time_ratio(cell: Cell, other: Cell) -> Estimate:
    """The first's time ÷ the second's. It holds 1 exactly when the cells' own intervals overlap."""
    ours, theirs = _time(cell), _time(other)
    return Estimate(ours.centre / theirs.centre, ours.low / theirs.high, ours.high / theirs.low)


def are_tied(one: Cell, other: Cell) -> bool:
    """Whether neither is clearly faster, and they are known to be close."""
    if not overlap(one, other):
        return False
    ours, theirs = _time(one), _time(other)
    return ours.high <= CLOSE * theirs.low and theirs.high <= CLOSE * ours.low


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


def _time(cell: Cell) -> Estimate:
    assert cell.time_s and cell.time_ci_s
    return Estimate(cell.time_s, cell.time_ci_s[0], cell.time_ci_s[-1])


def _seconds(cell: Cell) -> float:
    return cell.time_s or math.inf


def overlap(one: Cell, other: Cell) -> bool:
    if not (one.time_ci_s and other.time_ci_s):
        return False
    return one.time_ci_s[0] <= other.time_ci_s[-1] and other.time_ci_s[0] <= one.time_ci_s[-1]


def memory_saved(cell: Cell, against: Cell) -> float:
    """As a share of the other's; 0 unless it is clearly less, by one and the same exact meter."""
    ours, theirs = cell.peak_bytes, against.peak_bytes
    is_exact = cell.memory_method == against.memory_method != COARSE_METER
    if ours is None or theirs is None or not is_exact:
        return 0.0
    return 1 - ours / theirs if theirs - ours > max(CLEAR_SAVING * theirs, CLEAR_BYTES) else 0.0


def leaner(standings: Sequence[Standing]) -> list[Standing]:
    """Those that need clearly less memory than every faster one that is itself worth having."""
    found = [standings[0]]
    for standing in standings[1:]:
        if memory_saved(standing.cell, found[-1].cell):
            found.append(standing)
    return found[1:]


def break_even(standings: Sequence[Standing]) -> BreakEven | None:
    """After how many calls the fastest has caught up with every slower cell that starts sooner."""
    winner, *others = standings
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


def total_seconds(standing: Standing, calls: float) -> float:
    return (standing.cell.compile_s or 0.0) + calls * standing.seconds


def beats_on_both(one: Cell, other: Cell) -> bool:
    """Whether it is faster, and needs no more memory."""
    if one.peak_bytes is None or other.peak_bytes is None:
        return False
    return _seconds(one) < _seconds(other) and one.peak_bytes <= other.peak_bytes
