"""Many runs: each cell's figures by commit, a line for each machine, and where they changed."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from gradmark.results.compare import matching
from gradmark.results.history import shifts
from gradmark.results.history.shifts import Shift
from gradmark.results.record.cell import MEASURED, SKIPPED, Cell, Status
from gradmark.results.record.comparison import METRICS, Metric
from gradmark.results.record.run import AdviceRun, Run
from gradmark.results.statistics.estimates import Estimate

MIN_RUNS = 4  # fewer do not show how much the times scatter

State = Literal[Status, "unchecked", "patched"]


@dataclass(frozen=True)
class Spell:
    """Consecutive runs in which a cell was in one state."""

    state: State
    first: int
    last: int


@dataclass(frozen=True)
class CellHistory:
    """One cell. Its runs are given by their positions in the history."""

    cells: dict[int, Cell]
    runs: Sequence[Run]

    @property
    def cell(self) -> Cell:
        return self.cells[max(self.cells)]

    def figures(self, metric: Metric) -> dict[int, Estimate]:
        return shifts.figures(self.cells, metric)

    @cached_property
    def shifts(self) -> list[Shift]:
        return [each for metric in METRICS for each in shifts.find(self.cells, self.runs, metric)]

    @property
    def spells(self) -> list[Spell]:
        found = []
        for state, alike in itertools.groupby(self.cells, lambda at: state_of(self.cells[at])):
            positions = list(alike)
            found.append(Spell(state, positions[0], positions[-1]))
        return found

    @property
    def blur(self) -> float:
        return shifts.blur(self.cells)

    @property
    def hidden_change(self) -> float | None:
        """The change in time that its noise would hide, if that is large and none is seen."""
        is_seen = any(each.metric == "time" and each.doubt != "one run" for each in self.shifts)
        if is_seen or len(self.figures("time")) < 2:
            return None
        return self.blur if self.blur > shifts.MAX_BLUR else None


@dataclass(frozen=True)
class History:
    """One group on one machine."""

    machine: str
    runs: list[Run]
    lines: list[CellHistory]
    latest: Run  # of its problem on that machine, which may lack this group


@dataclass(frozen=True)
class Handover:
    """A group that no one machine measured both before and after some commit."""

    cell: Cell
    before: Run
    after: Run


def state_of(cell: Cell) -> State:
    if cell.status in MEASURED and cell.patches and not cell.identity.options.get("patches"):
        return "patched"
    return "unchecked" if cell.is_unchecked else cell.status


def in_order(runs: Sequence[Run]) -> list[Run]:
    """By when the commit was made, and then by when it was measured."""

    def moments(run: Run) -> tuple[datetime, datetime]:
        measured = _moment(run.header.time) or datetime.min.replace(tzinfo=UTC)
        return _moment(run.commit_time) or measured, measured

    return sorted(runs, key=moments)


def histories(runs: Sequence[Run]) -> list[History]:
    runs = in_order(runs)
    groups: dict[tuple[str, str], dict[str, dict[int, Cell]]] = {}
    latest: dict[tuple[str, str], Run] = {}
    for number, machine, cell in _cells(runs):
        group = groups.setdefault((machine, cell.group), {})
        group.setdefault(cell.identity.key, {})[number] = cell
        latest[machine, cell.identity.problem] = runs[number]

    found = []
    for (machine, _), group in groups.items():
        tried = [cells for cells in group.values() if _was_tried(cells)]
        if any(len(cells) > 1 for cells in tried):
            numbers = sorted({number for cells in tried for number in cells})
            own = [runs[number] for number in numbers]
            lines = [
                CellHistory({numbers.index(number): cell for number, cell in cells.items()}, own)
                for cells in tried
            ]
            problem = lines[0].cell.identity.problem
            found.append(History(machine, own, lines, latest[machine, problem]))
    return found


def handovers(runs: Sequence[Run]) -> list[Handover]:
    """For each group, the last commit at which its history breaks."""
    runs = in_order(runs)
    examples: dict[str, Cell] = {}
    numbers: dict[str, dict[str, list[int]]] = {}  # by group, then by machine
    first_with_label: dict[str, int] = {}
    for number, machine, cell in _cells(runs):
        examples[cell.group] = cell
        commit = first_with_label.setdefault(runs[number].label, number)
        numbers.setdefault(cell.group, {}).setdefault(machine, []).append(commit)

    found = {}
    for group, by_machine in numbers.items():
        spans = [(min(each), max(each)) for each in by_machine.values()]
        commits = sorted({commit for each in by_machine.values() for commit in each})
        for before, after in itertools.pairwise(commits):
            if not any(first <= before and after <= last for first, last in spans):
                found[group] = Handover(examples[group], runs[before], runs[after])
    return list(found.values())


def _cells(runs: Sequence[Run]) -> Iterator[tuple[int, str, Cell]]:
    """Those of the timed runs, failed ones too, each with its run's position and its machine."""
    defaults = matching.defaults_of(*(run.header.problems for run in runs))
    for number, run in enumerate(runs):
        for cell in _cells_to_follow(run):
            # Filled in, so that a line goes on after its problem gains a parameter.
            params = {**defaults.get(cell.identity.problem, {}), **cell.identity.params}
            filled = replace(cell, identity=replace(cell.identity, params=params), side=None)
            yield number, run.machine_of(cell), filled


def _cells_to_follow(run: Run) -> list[Cell]:
    if isinstance(run, AdviceRun) and run.original:
        return [run.original]  # the others are experiments, whose failures are nobody's fault
    return run.head_cells if run.header.timed else []


def _was_tried(cells: dict[int, Cell]) -> bool:
    return any(cell.status not in SKIPPED for cell in cells.values())


def _moment(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
