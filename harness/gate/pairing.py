"""Each side's own plan, and which cell of the base meets which of the head."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from gradmark.diagnostics import quoted
from gradmark.errors import LoadError, MissingError
from gradmark.gate.sides import Side
from gradmark.measuring.discovery import discover
from gradmark.plan import parameters, planning
from gradmark.plan.named_files import parameter_texts
from gradmark.plan.planning import PlannedCell
from gradmark.plan.refusals import Refusal
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.pool import WorkerPool
from gradmark.results.compare import matching
from gradmark.results.compare.thresholds import Policy, Thresholds

Pair = tuple[PlannedCell | None, PlannedCell | None]
Loaded = list[tuple[list[Description], LoadError | None]]  # for each of a side's `problems`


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
        cells = max(1, sum(map(has_two_sides, pairs)))
        return [cls(pair, policy(latest(pair).cell()), cells) for pair in pairs]


def latest(pair: Pair) -> PlannedCell:
    """The head's, if it has one."""
    return next(each for each in reversed(pair) if each)


def has_two_sides(pair: Pair) -> bool:
    return all(each and not each.refusal for each in pair)


def as_on_side(cell: PlannedCell, environment: WorkerEnvironment) -> PlannedCell:
    """With the paths among its parameters leading to that side's own files."""
    renamed: Mapping[Any, str] = environment.tree.renamed if environment.tree else {}
    params = {name: renamed.get(value, value) for name, value in cell.identity.params.items()}
    return replace(cell, identity=replace(cell.identity, params=params))


def load_sides(
    pool: WorkerPool, sides: Sequence[Side], selection: Selection
) -> list[tuple[Side, Loaded]]:
    """Each side, once it has been lent the files that its parameters name, and its problems."""
    with pool.threads(len(sides)) as threads:
        loaded = list(threads.map(lambda side: _load_all(pool, side), sides))
    everyones = [problem for each in loaded for problems, _ in each for problem in problems]
    return [
        _with_its_files(pool, side, own, everyones, selection)
        for side, own in zip(sides, loaded, strict=True)
    ]


def _with_its_files(
    pool: WorkerPool, side: Side, loaded: Loaded, others: list[Description], selection: Selection
) -> tuple[Side, Loaded]:
    if not (side.loan and side.environment.tree):
        return side, loaded
    if _errors(loaded):  # it may read a default's file as it is imported
        lent_before = len(side.loan.lent)
        side.loan.lend_named(_parameter_texts(others, selection))
        if len(side.loan.lent) > lent_before:
            loaded = _load_all(pool, side)
    for error in _errors(loaded):
        side.require_files_of(error)
    own = [problem for problems, _ in loaded for problem in problems]
    side.loan.lend_named(_parameter_texts(own, selection))
    tree = replace(side.environment.tree, renamed=dict(side.loan.renamed))
    return replace(side, environment=replace(side.environment, tree=tree)), loaded


def _errors(loaded: Loaded) -> list[str]:
    return [str(error) for _, error in loaded if error and not isinstance(error, MissingError)]


def _parameter_texts(problems: Sequence[Description], selection: Selection) -> Iterator[str]:
    for problem in problems:
        for params in parameters.grid(problem, selection):
            yield from parameter_texts(problem, params)


def pair_up(base: Loaded, head: Loaded, selection: Selection) -> Pairing:
    old: dict[str, Description] = {}
    new: dict[str, Description] = {}
    unloadable: tuple[dict[str, str], dict[str, str]] = {}, {}  # for each side, by problem: why
    for (before, base_error), (after, head_error) in zip(base, head, strict=True):
        if head_error and base_error:
            raise head_error
        for error, others, reasons in zip(
            (base_error, head_error), (after, before), unloadable, strict=True
        ):
            if error and not isinstance(error, MissingError):
                reasons.update({problem.name: str(error) for problem in others})
        old |= {problem.name: problem for problem in before}
        new |= {problem.name: problem for problem in after}

    planning.plan([*old.values(), *new.values()], selection)  # refuses what neither side knows
    was = {cell.identity: cell for cell in _cells(old, selection) if not cell.refusal}
    now = {cell.identity: cell for cell in _cells(new, selection)}
    for cells, counterparts, reasons in zip((was, now), (now, was), unloadable, strict=True):
        for it, cell in counterparts.items():
            if it.problem in reasons and not cell.refusal:
                cells[it] = replace(cell, refusal=Refusal("error", quoted(reasons[it.problem])))
    defaults = matching.defaults_of(*([asdict(p) for p in side.values()] for side in (old, new)))
    pairs = [
        (was[first] if first else None, now[second] if second else None)
        for first, second in matching.match(list(was), list(now), defaults)
    ]
    return Pairing(list((old | new).values()), pairs)


def _load_all(pool: WorkerPool, side: Side) -> Loaded:
    return [_load(pool, side, name) for name in side.problems]


def _load(pool: WorkerPool, side: Side, name: str) -> tuple[list[Description], LoadError | None]:
    try:
        problems = discover(pool, side.environment, [name])
    except LoadError as error:
        return [], error
    return [*map(side.loan.with_common_paths, problems)] if side.loan else problems, None


def _cells(problems: dict[str, Description], selection: Selection) -> Sequence[PlannedCell]:
    return [cell for problem in problems.values() for cell in planning.cells_of(problem, selection)]
