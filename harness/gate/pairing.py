"""Each side's own plan, and which cell of the base meets which of the head."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

from gradmark.gate.loading import LoadedSide
from gradmark.plan import planning
from gradmark.plan.planning import PlannedCell
from gradmark.plan.refusals import Refusal
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description
from gradmark.processes.environment import WorkerEnvironment
from gradmark.results.compare import matching
from gradmark.results.compare.thresholds import Policy, Thresholds
from gradmark.results.record.cell import Identity

_Cells = dict[Identity, PlannedCell]


class Pair(NamedTuple):
    base: PlannedCell | None
    head: PlannedCell | None

    @property
    def latest(self) -> PlannedCell:
        """The head's, if it has one."""
        cell = self.head or self.base
        assert cell
        return cell

    @property
    def has_two_sides(self) -> bool:
        return all(cell and not cell.refusal for cell in self)


@dataclass(frozen=True)
class Pairing:
    problems: list[Description]  # as the head has them, where it does
    pairs: list[Pair]


@dataclass(frozen=True)
class PlannedComparison:
    pair: Pair
    thresholds: Thresholds
    cells: int  # that share the allowance of false alarms

    @classmethod
    def of_each(cls, pairs: Sequence[Pair], policy: Policy) -> list[Self]:
        cells = max(1, sum(pair.has_two_sides for pair in pairs))
        return [cls(pair, policy(pair.latest.cell()), cells) for pair in pairs]


def as_on_side(cell: PlannedCell, environment: WorkerEnvironment) -> PlannedCell:
    """With the paths among its parameters leading to that side's own files."""
    renamed = environment.tree.renamed if environment.tree else {}
    params = {name: renamed.get(value, value) for name, value in cell.identity.params.items()}
    return replace(cell, identity=replace(cell.identity, params=params))


def pair_up(base: LoadedSide, head: LoadedSide, selection: Selection) -> Pairing:
    """Raises a LoadError if neither side can load one of the problems."""
    for before, after in zip(base.loaded, head.loaded, strict=True):
        if before.error and after.error:
            raise after.error
    selection = replace(selection, keeps_cells=True)
    old = {problem.name: problem for problem in base.problems}
    new = {problem.name: problem for problem in head.problems}
    planning.plan([*old.values(), *new.values()], selection)  # refuses what neither side knows

    was = {it: cell for it, cell in _cells(old, selection).items() if not cell.refusal}
    now = _cells(new, selection)
    was |= _unloadable_cells(base, head, now)
    now |= _unloadable_cells(head, base, was)
    defaults = matching.defaults_of(asdict(each) for each in [*old.values(), *new.values()])
    pairs = [
        Pair(was[first] if first else None, now[second] if second else None)
        for first, second in matching.match(list(was), list(now), defaults)
    ]
    return Pairing(list((old | new).values()), pairs)


def _cells(problems: Mapping[str, Description], selection: Selection) -> _Cells:
    cells = (cell for each in problems.values() for cell in planning.cells_of(each, selection))
    return {cell.identity: cell for cell in cells}


def _unloadable_cells(side: LoadedSide, other: LoadedSide, others_cells: _Cells) -> _Cells:
    """Where a side fails to load, it has the other side's cells, as errors."""
    failures = {
        problem.name: own.failure
        for own, others in zip(side.loaded, other.loaded, strict=True)
        for problem in others.problems
        if own.failure
    }
    return {
        it: replace(cell, refusal=Refusal("error", failures[it.problem]))
        for it, cell in others_cells.items()
        if it.problem in failures and not cell.refusal
    }
