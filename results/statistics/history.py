"""Many runs: each cell's time by commit, a line for each machine, and where it changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from gradmark.results.compare import matching
from gradmark.results.exports import timed_cells
from gradmark.results.record.cell import Cell
from gradmark.results.record.run import Run
from gradmark.results.statistics.estimates import PROCESS_NOISE

MIN_RUNS_PER_LEVEL = 2  # one odd run is an outlier, not a change
MIN_CHANGE = 0.05
MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class ChangePoint:
    position: int  # of the first run at the new level
    ratio: float


@dataclass(frozen=True)
class Line:
    cell: Cell  # the latest
    seconds: dict[int, float]  # by the run's position
    steps: list[ChangePoint]


@dataclass(frozen=True)
class History:
    """One group on one machine."""

    machine: str
    commits: list[str]  # a label for each position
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
    records = []
    for number, run in enumerate(runs):
        for cell in timed_cells(run):
            # Filled in, so that a line goes on after its problem gains a parameter.
            params = {**defaults.get(cell.identity.problem, {}), **cell.identity.params}
            cell = replace(cell, identity=replace(cell.identity, params=params), side=None)
            records.append((run.machine_of(cell), cell.group, cell.identity.key, number, cell))
    frame = pd.DataFrame(records, columns=["machine", "group", "key", "run", "cell"])

    found = []
    for (machine, _), group in frame.groupby(["machine", "group"], sort=False):
        numbers = sorted(set(group["run"]))
        lines = [
            _line(dict(zip(map(numbers.index, each["run"]), each["cell"], strict=True)))
            for _, each in group.groupby("key", sort=False)
        ]
        if any(len(line.seconds) > 1 for line in lines):
            found.append(History(str(machine), [runs[number].label for number in numbers], lines))
    return found


def change_points(seconds: Sequence[float]) -> list[ChangePoint]:
    """By PELT on the log times, with a penalty that grows with their run-to-run noise."""
    if len(seconds) < 2 * MIN_RUNS_PER_LEVEL:
        return []
    import ruptures  # it takes half a second

    logs = np.log(seconds)
    noise = MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2)
    penalty = 2 * max(noise, PROCESS_NOISE / 2) * math.log(len(logs) + 4)
    search = ruptures.Pelt(model="l1", min_size=MIN_RUNS_PER_LEVEL, jump=1)
    starts = search.fit_predict(_without_spikes(logs), pen=penalty)[:-1]
    levels = [float(np.median(level)) for level in np.split(logs, starts)]
    return [
        ChangePoint(start, math.exp(after - before))
        for start, before, after in zip(starts, levels, levels[1:], strict=False)
        if abs(after - before) > math.log1p(MIN_CHANGE)
    ]


def _without_spikes(logs: "np.ndarray") -> "np.ndarray":
    """A running median of three, which keeps steps where they are."""
    padded = np.concatenate([logs[1:2], logs, logs[-2:-1]])
    return np.asarray(np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1))


def _line(cells: dict[int, Cell]) -> Line:
    seconds = {position: cell.time_s for position, cell in cells.items() if cell.time_s}
    positions = list(seconds)
    steps = [
        ChangePoint(positions[s.position], s.ratio) for s in change_points(list(seconds.values()))
    ]
    return Line(cells[positions[-1]], seconds, steps)


def _moment(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
