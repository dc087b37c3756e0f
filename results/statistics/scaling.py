"""Sweeps over one parameter: how each cell grows with it, and where the ranking flips."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, linear_regression

from gradmark.results.record.cell import MEASURED, Cell, canonical
from gradmark.results.statistics.ranking import rank

Figure = Callable[[Cell], float | None]


@dataclass(frozen=True)
class Curve:
    """One variant on one backend, by rising size."""

    points: dict[float, Cell]

    @property
    def cell(self) -> Cell:
        """The one that stands for it: a patched one if there is any, so that its name says so."""
        cells = list(self.points.values())
        return next((cell for cell in cells if cell.patches), cells[0])

    @property
    def estimated(self) -> bool:
        return any(cell.status == "estimated" for cell in self.points.values())

    def values(self, figure: Figure, largest: int | None = None) -> dict[float, float]:
        """By size: at all that have the figure, or at the `largest` few."""
        measured = {x: figure(cell) for x, cell in self.points.items() if cell.status in MEASURED}
        pairs = [(x, y) for x, y in measured.items() if y and y > 0]
        return dict(pairs[-largest:] if largest else pairs)

    def exponent(self, figure: Figure, largest: int | None = None) -> float | None:
        """The p of size^p, by least squares on the logs: of all sizes, or the `largest` few."""
        values = self.values(figure, largest)
        if len(values) < 2:
            return None
        return linear_regression([*map(math.log, values)], [*map(math.log, values.values())]).slope

    def exponent_margin(self, largest: int | None = None) -> float:
        """How far the time's exponent may be off, going by the times' own intervals."""
        sizes = list(self.values(seconds, largest))
        intervals = [self.points[size].time_ci_s or [1.0] for size in sizes]
        centre = fmean(map(math.log, sizes))
        offsets = [math.log(size) - centre for size in sizes]
        margins = (math.log(each[-1] / each[0]) / 2 for each in intervals)
        return math.hypot(*map(operator.mul, offsets, margins)) / sum(x * x for x in offsets)


@dataclass(frozen=True)
class Gap:
    """A size at which a curve is not ranked."""

    size: float
    cell: Cell | None  # None if it was not run there


@dataclass(frozen=True)
class Flip:
    """The lead passes from one curve to another. None stands for no ranked cell at all."""

    size: float
    before: Cell | None
    after: Cell | None
    among_ad: bool
    gap: Gap | None = None  # if it is not that the two cross

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell in (self.before, self.after) if cell]


@dataclass(frozen=True)
class Sweep:
    parameter: str
    curves: list[Curve]
    hosts: list[str]  # empty unless the cells around it came from several

    @property
    def sizes(self) -> list[float]:
        return sorted({size for curve in self.curves for size in curve.points})

    @cached_property
    def flips(self) -> list[Flip]:
        automatic = [curve for curve in self.curves if curve.cell.mode != "rule"]
        overall = list(self._flips(self.curves, among_ad=False))
        among = self._flips(automatic, among_ad=True)
        return overall + [flip for flip in among if replace(flip, among_ad=False) not in overall]

    @property
    def contested_sizes(self) -> list[float]:
        """Those at which at least two cells are ranked."""
        return [size for size in self.sizes if len(_standings(self.curves, size)) > 1]

    def _flips(self, curves: Sequence[Curve], among_ad: bool) -> Iterator[Flip]:
        """A leader stays until it drops out or another is clearly faster: a tie flips nothing."""
        leader: Curve | None = None
        has_led, previous = False, self.sizes[0]
        for size in self.sizes:
            standings = _standings(curves, size)
            firsts = [curve for curve, number in standings if number == 1]
            if not any(curve is leader for curve in firsts):
                new = firsts[0] if firsts else None
                if leader:
                    yield _flip(leader, new, previous, size, among_ad)
                elif new and has_led:
                    yield Flip(size, None, new.cell, among_ad)
                leader = new
            has_led, previous = has_led or bool(firsts), size


def _standings(curves: Sequence[Curve], size: float) -> list[tuple[Curve, int]]:
    """The curves that are ranked at that size, fastest first, with their ranks."""
    owners = {id(curve.points[size]): curve for curve in curves if size in curve.points}
    standings = rank(curve.points[size] for curve in owners.values())
    return [(owners[id(each.cell)], each.rank) for each in standings]


def _flip(old: Curve, new: Curve | None, previous: float, size: float, among_ad: bool) -> Flip:
    """`old` was first at the `previous` size, and `new` is at this one."""
    if new is None or not _standings([old], size):
        after = new.cell if new else None
        return Flip(size, old.cell, after, among_ad, Gap(size, old.points.get(size)))
    if not _standings([new], previous):
        return Flip(size, old.cell, new.cell, among_ad, Gap(previous, new.points.get(previous)))
    return Flip(_crossing(old, new, size) or previous, old.cell, new.cell, among_ad)


def seconds(cell: Cell) -> float | None:
    return cell.time_s


def memory(cell: Cell) -> float | None:
    return cell.peak_bytes


def sweeps(cells: Sequence[Cell]) -> list[Sweep]:
    """Each set of cells, on like hosts, that differ in one positive number among the parameters."""
    found: dict[tuple[str, str], dict[str, dict[float, Cell]]] = {}
    for cell in cells:
        it = cell.identity
        for name, size in cell.defining_params.items():
            if isinstance(size, int | float) and not isinstance(size, bool) and size > 0:
                rest = {**cell.defining_params, name: None}
                setting = [it.problem, rest, it.op, it.dtype, it.threads, it.device]
                setting.append(cell.likeness or cell.host)
                ways = found.setdefault((name, canonical(setting)), {})
                way = canonical([it.backend, it.variant, it.options, {**it.params, name: None}])
                ways.setdefault(way, {})[size] = cell
    has_several_hosts = len({cell.host for cell in cells}) > 1
    fitted = []
    for (name, _), ways in found.items():
        curves = [Curve(dict(sorted(points.items()))) for points in ways.values()]
        if any(curve.exponent(seconds) is not None for curve in curves):
            hosts = {str(cell.host) for curve in curves for cell in curve.points.values()}
            fitted.append(Sweep(name, curves, sorted(hosts) if has_several_hosts else []))
    return fitted


def _crossing(old: Curve, new: Curve, by: float) -> float | None:
    """The last size, up to `by`, at which straight lines on log-log axes cross."""
    before, after = old.values(seconds), new.values(seconds)
    gaps = [(x, math.log(after[x] / y)) for x, y in before.items() if x in after and x <= by]
    for (left, behind), (right, ahead) in reversed(list(itertools.pairwise(gaps))):
        if behind >= 0 > ahead:
            return float(left * (right / left) ** (behind / (behind - ahead)))
    return None
