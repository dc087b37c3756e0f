"""Each side's problems, loaded from its own tree and with the files that they name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import LoadError, MissingError
from gradmark.gate.sides import Side
from gradmark.measuring.discovery import discover
from gradmark.plan import parameters
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description
from gradmark.processes.pool import WorkerPool
from gradmark.user_files.named import parameter_texts


@dataclass(frozen=True)
class Loaded:
    """What came of one `--problem` on one side."""

    problems: list[Description]
    error: LoadError | None = None

    @property
    def failure(self) -> Diagnostic | None:
        """Why it could not be loaded. A side that does not have it has not failed."""
        if self.error is None or isinstance(self.error, MissingError):
            return None
        return diagnostic_of(self.error)


@dataclass(frozen=True)
class LoadedSide:
    side: Side
    loaded: list[Loaded]  # for each of its `problems`

    @property
    def problems(self) -> list[Description]:
        return [problem for each in self.loaded for problem in each.problems]

    @property
    def failures(self) -> list[Diagnostic]:
        return [each.failure for each in self.loaded if each.failure]


def load_sides(pool: WorkerPool, sides: Sequence[Side], selection: Selection) -> list[LoadedSide]:
    """Each side is also lent the files that its parameters name."""
    with pool.threads(len(sides)) as threads:
        found = list(threads.map(lambda side: _load_side(pool, side), sides))
    everyones = [problem for each in found for problem in each.problems]
    return [_with_its_files(pool, each, everyones, selection) for each in found]


def _load_side(pool: WorkerPool, side: Side) -> LoadedSide:
    return LoadedSide(side, [_load(pool, side, name) for name in side.problems])


def _load(pool: WorkerPool, side: Side, name: str) -> Loaded:
    try:
        problems = discover(pool, side.environment, [name])
    except LoadError as error:
        return Loaded([], error)
    if side.loan:
        problems = [side.loan.with_common_paths(problem) for problem in problems]
    return Loaded(problems)


def _with_its_files(
    pool: WorkerPool, found: LoadedSide, everyones: list[Description], selection: Selection
) -> LoadedSide:
    side = found.side
    if not (side.loan and side.guard and side.environment.tree):
        return found
    if found.failures:  # it may read a default's file as it is imported
        lent_before = len(side.loan.lent)
        side.loan.lend_named(_parameter_texts(everyones, selection))
        if len(side.loan.lent) > lent_before:
            found = _load_side(pool, side)
    for failure in found.failures:
        side.guard.require_files_of(failure)
    side.loan.lend_named(_parameter_texts(found.problems, selection))
    tree = replace(side.environment.tree, renamed=dict(side.loan.renamed))
    environment = replace(side.environment, tree=tree)
    return LoadedSide(replace(side, environment=environment), found.loaded)


def _parameter_texts(problems: Sequence[Description], selection: Selection) -> Iterator[str]:
    for problem in problems:
        for params in parameters.grid(problem, selection):
            yield from parameter_texts(problem, params)
