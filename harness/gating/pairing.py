"""Each side's own plan, and which cell of the base meets which of the head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradmark import planning
from gradmark.errors import LoadError, UsageError
from gradmark.gating.sides import Side
from gradmark.measuring.discovery import discover, split_name
from gradmark.measuring.track import Track
from gradmark.planning import PlannedCell
from gradmark.problems.description import Description
from gradmark.results import matching
from gradmark.selection import Selection

Pair = tuple[PlannedCell | None, PlannedCell | None]


@dataclass(frozen=True)
class Pairing:
    problems: list[Description]  # as the head has them, where it does
    pairs: list[Pair]
    warnings: list[str]


def pair_up(track: Track, base: Side, head: Side, selection: Selection) -> Pairing:
    old: dict[str, Description] = {}
    new: dict[str, Description] = {}
    unloadable: dict[str, str] = {}  # by problem: why the head can no longer load it
    warnings = []
    for base_name, head_name in zip(base.problems, head.problems, strict=True):
        before, base_error = _load(track, base, base_name)
        after, head_error = _load(track, head, head_name)
        if head_error and base_error:
            raise head_error
        if base_error:
            warnings.append(f"the base has no working {head_name}: {base_error}")
        if head_error and _exists(head, head_name):
            unloadable |= {problem.name: str(head_error) for problem in before}
        old |= {problem.name: problem for problem in before}
        new |= {problem.name: problem for problem in after}

    planning.plan([*old.values(), *new.values()], selection)  # refuses what neither side knows
    was = {cell.identity: cell for cell in _cells(old, selection) if not cell.refusal}
    now = {cell.identity: cell for cell in _cells(new, selection)}
    for it, cell in was.items():
        if it.problem in unloadable:
            now[it] = replace(cell, refusal=("error", unloadable[it.problem]))
    defaults = matching.defaults_of(*([p.to_json() for p in side.values()] for side in (old, new)))
    pairs = [
        (was[before] if before else None, now[after] if after else None)
        for before, after in matching.match(list(was), list(now), defaults)
    ]
    return Pairing(list((old | new).values()), pairs, warnings)


def _load(track: Track, side: Side, name: str) -> tuple[list[Description], LoadError | None]:
    try:
        return discover(track, side.site, [name]), None
    except LoadError as error:
        return [], error


def _exists(side: Side, name: str) -> bool:
    try:
        split_name(name, side.site.folder)
    except UsageError:
        return False
    return True


def _cells(problems: dict[str, Description], selection: Selection) -> Sequence[PlannedCell]:
    return [cell for problem in problems.values() for cell in planning.cells_of(problem, selection)]
