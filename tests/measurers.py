"""Measurers for a gate or a bisection, whose times are exact."""

import ast
import itertools
import re
from dataclasses import replace

from repositories import QUICK

from gradmark.diagnostics import quoted
from gradmark.gate.measurer import Measurer
from gradmark.results.record.details import ProfileRow

SECONDS_PER_PROCESS = 1.0  # of the clock, for a made-up one
_FIGURES = re.compile(r"^FIGURES = (.*)", re.MULTILINE)


def costing(**figures):
    """A kernel that states its figures, which are arguments of `_made_up_cell`."""
    return f"{QUICK}\nFIGURES = {figures!r}\n"


def _stated_figures(folder):
    kernel = folder / "mylib/kernel.py"
    stated = _FIGURES.search(kernel.read_text()) if kernel.exists() else None
    return ast.literal_eval(stated[1]) if stated else {}


def _timed(cell, time_s):
    series = [[time_s] * 3]
    figures = {"time_s": time_s, "time_ci_s": [time_s, time_s], "compile_s": 0.0, "uneven": False}
    return replace(cell, samples=series, sample_means=series, sample_rounds=[[0, 1, 2]], **figures)


def _made_up_cell(planned, number, time_s=1e-3, spread=1.0, mebibytes=0, failure=None, ops=None):
    """A side's processes take `time_s` in turn divided by `spread`, as it is, and multiplied."""
    if planned.refusal:
        return planned.cell()
    if failure:
        status, said = failure
        return planned.cell(status, quoted(said))
    rows = [ProfileRow(name, None, None, 1, s, s, s) for name, s in (ops or {}).items()]
    cell = _timed(planned.cell(), time_s * spread ** (number % 3 - 1))
    memory = {"peak_bytes": mebibytes << 20, "memory_method": "memray"}
    return replace(cell, check="full", profile=rows, **memory)


class MadeUp(Measurer):
    """It runs nothing: a cell has the figures that stand in its side's mylib/kernel.py."""

    def __init__(self, pool, config, clock, races):
        super().__init__(pool, config)
        self._clock, self._races = clock, races

    def race(self, entries, config, progress, references=None):
        self._races.append((entries, config))
        self._clock.advance(SECONDS_PER_PROCESS * len(entries))
        progress(0.0, "racing", None)
        numbers = {environment: itertools.count() for environment, _ in entries}
        cells = []
        for environment, planned in entries:
            figures = _stated_figures(environment.folder)
            cells.append(_made_up_cell(planned, next(numbers[environment]), **figures))
        return cells


class OneProcess(Measurer):
    """One real worker stands for all of a side's. Its check and memory are real; no time is."""

    def race(self, entries, config, progress, references=None):
        distinct = {id(entry): entry for entry in entries}
        measured = super().race(list(distinct.values()), config, progress, references)
        cells = {
            key: self._with_exact_times(cell, environment.folder)
            for (key, (environment, _)), cell in zip(distinct.items(), measured, strict=True)
        }
        return [cells[id(entry)] for entry in entries]

    def _with_exact_times(self, cell, folder):
        """A call takes what its side's kernel states, and an operation a millisecond a line."""
        if cell.time_s:
            return _timed(cell, _stated_figures(folder).get("time_s", 1e-3))
        rows = [
            replace(row, total_s=1e-3 * row.count * len({row.line, *row.fused}))
            for row in cell.profile
        ]
        return replace(cell, profile=rows)
