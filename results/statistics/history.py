"""Many runs: each cell's figures by commit, a line for each machine, and where they changed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from statistics import median

from gradmark.results.compare import matching
from gradmark.results.compare.stored_runs import DRIFT
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.exports import timed_cells
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import METRICS, Metric
from gradmark.results.record.run import Run
from gradmark.results.statistics.change_points import ChangePoint, change_points, separation
from gradmark.results.statistics.estimates import Estimate

MAX_INTERVAL = 1.3  # high ÷ low; times with wider intervals cannot show a change worth knowing of


@dataclass(frozen=True)
class Shift:
    metric: Metric
    position: int  # of the first run at the new level
    ratio: float
    is_clear: bool  # or noise may have made it


@dataclass(frozen=True)
class Line:
    """One cell. Its runs are given by their positions in the history."""

    cells: dict[int, Cell]
    runs: Sequence[Run]

    @property
    def cell(self) -> Cell:
        return self.cells[max(self.cells)]

    def figures(self, metric: Metric) -> dict[int, Estimate]:
        found = {at: _figure(cell, metric) for at, cell in self.cells.items()}
        return {at: figure for at, figure in found.items() if figure}

    @cached_property
    def shifts(self) -> list[Shift]:
        return [
            shift
            for metric in METRICS
            for shift in (self._memory_shifts() if metric == "memory" else self._shifts(metric))
        ]

    @property
    def hidden_change(self) -> float | None:
        """The change in time that its noise would hide, if that is large and none is seen."""
        width = median(each.high / each.low for each in self.figures("time").values())
        is_seen = any(shift.metric == "time" for shift in self.shifts)
        return width if width > MAX_INTERVAL and len(self.cells) > 1 and not is_seen else None

    def _memory_shifts(self) -> Iterator[Shift]:
        """Memory repeats exactly, so one run is enough, if it was metered as the one before."""

        def meter(at: int) -> tuple[str | None, bool]:
            counts_objects = bool(self.runs[at].header.get("counts_python_objects"))
            return self.cells[at].memory_method, counts_objects

        for (before, old), (at, new) in itertools.pairwise(self.figures("memory").items()):
            is_alike = meter(before) == meter(at) and meter(at)[0] != "rss (coarse)"
            if is_alike and _passes_threshold("memory", old.centre, new.centre):
                yield Shift("memory", at, new.centre / old.centre, is_clear=True)

    def _shifts(self, metric: Metric) -> Iterator[Shift]:
        positions, figures = [*self.figures(metric)], [*self.figures(metric).values()]
        if not figures:
            return
        values = [DEFAULTS[metric].resolved(each.centre) for each in figures]
        lasting = change_points(values)
        steps = lasting or [*filter(None, [separation(values) or _last_step(values, metric)])]
        bounds = [0, *(step.position for step in steps), len(values)]
        levels = [_level(figures[start:end]) for start, end in itertools.pairwise(bounds)]
        for step, (old, new) in zip(steps, itertools.pairwise(levels), strict=True):
            if _passes_threshold(metric, old.centre, new.centre):
                is_apart = new.low > old.high or new.high < old.low
                yield Shift(
                    metric, positions[step.position], step.ratio, is_apart and bool(lasting)
                )


@dataclass(frozen=True)
class History:
    """One group on one machine."""

    machine: str
    runs: list[Run]
    lines: list[Line]


def in_order(runs: Sequence[Run]) -> list[Run]:
    """By when the commit was made, and then by when it was measured."""

    def moments(run: Run) -> tuple[datetime, datetime]:
        measured = _moment(run.header.get("time")) or datetime.min.replace(tzinfo=UTC)
        return _moment(run.git.get("time")) or measured, measured

    return sorted(runs, key=moments)


def histories(runs: Sequence[Run]) -> list[History]:
    runs = in_order(runs)
    defaults = matching.defaults_of(*(run.problems for run in runs))
    groups: dict[tuple[str, str], dict[str, dict[int, Cell]]] = {}
    for number, run in enumerate(runs):
        for cell in timed_cells(run):
            # Filled in, so that a line goes on after its problem gains a parameter.
            params = {**defaults.get(cell.identity.problem, {}), **cell.identity.params}
            cell = replace(cell, identity=replace(cell.identity, params=params), side=None)
            group = groups.setdefault((run.machine_of(cell), cell.group), {})
            group.setdefault(cell.identity.key, {})[number] = cell

    found = []
    for (machine, _), group in groups.items():
        if any(len(cells) > 1 for cells in group.values()):
            numbers = sorted({number for cells in group.values() for number in cells})
            own = [runs[number] for number in numbers]
            lines = [
                Line({numbers.index(number): cell for number, cell in cells.items()}, own)
                for cells in group.values()
            ]
            found.append(History(machine, own, lines))
    return found


def _figure(cell: Cell, metric: Metric) -> Estimate | None:
    """Memory and compile time have no interval of their own, so they get half the usual drift."""
    if metric == "time":
        assert cell.time_s
        interval = cell.time_ci_s or [cell.time_s]
        return Estimate(cell.time_s, interval[0], interval[-1])
    if value := cell.peak_bytes if metric == "memory" else cell.compile_s:
        return Estimate(value, value / math.sqrt(DRIFT[metric]), value * math.sqrt(DRIFT[metric]))
    return None


def _level(figures: Sequence[Estimate]) -> Estimate:
    return Estimate(*map(median, zip(*((f.centre, f.low, f.high) for f in figures), strict=True)))


def _last_step(values: Sequence[float], metric: Metric) -> ChangePoint | None:
    """The latest run has none after it to bear it out, so it must stand far from all the others."""
    if len(values) < 2:
        return None
    *earlier, last = values
    is_far = max(last / max(earlier), min(earlier) / last) > DRIFT[metric]
    return ChangePoint(len(earlier), last / median(earlier)) if is_far else None


def _passes_threshold(metric: Metric, old: float, new: float) -> bool:
    return max(old, new) / min(old, new) > DEFAULTS[metric].limit(min(old, new))


def _moment(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
