"""Keeping a run's record and its observer up to date, wherever the races are run."""

import ast
import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from gradmark import clock
from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.plan import planning
from gradmark.plan.planning import PlannedCell
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description
from gradmark.processes import machine
from gradmark.reports.text.progress import Observer
from gradmark.results.record import environments, store
from gradmark.results.record.cell import Cell, Identity
from gradmark.results.record.details import Excerpt
from gradmark.results.record.header import Header
from gradmark.results.record.redaction import public_params
from gradmark.results.record.run import Run
from gradmark.source_lines import frame_of

Kind = Literal["run", "check", "profile"]  # the command, of which only the first times anything
CONTEXT_LINES = 2
MAX_EXCERPTS = 40  # for each of a cell's tables


def header(
    command: Sequence[str], kind: Kind, selection: Selection, problems: Sequence[Description]
) -> Header:
    _require_distinct_when_hidden(selection.params)
    if not selection.ops and len(usual := {problem.op for problem in problems}) == 1:
        selection = replace(selection, ops=[*usual])
    return Header(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        command=list(command),
        folder=str(Path.cwd()),
        seed=selection.seed,
        git=machine.git_state(Path.cwd()),
        timed=kind == "run",
        profiled=kind == "profile",
        counts_python_objects=True,
        selection=selection.to_json(),
        surface=selection.surface,
        problems=[asdict(problem) for problem in problems],
    )


def _require_distinct_when_hidden(params: Mapping[str, Sequence[Any]]) -> None:
    """Otherwise the record would hold two groups as one."""
    for name, public in public_params(params).items():
        if len({*map(str, public)}) < len({*map(str, params[name])}):
            raise UsageError(Diagnostic("values-differ-in-secrets", name=name))


class Recorder:
    def __init__(
        self,
        writer: store.Writer[Any],
        observer: Observer,
        cells: int,
        sources: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`sources` gives the digests of the user's files that have been loaded so far."""
        self._sources = sources
        self.observer = observer
        self.run: Run = writer.run
        self._writer, self._total, self._done = writer, cells, 0
        self._started = self._last_race_ended = clock.now()
        self._exhausted = planning.exhausted(writer.run.cells)
        self._stored: set[Identity] = set()

    def skip_larger_than_failed(self, race: Sequence[PlannedCell]) -> list[PlannedCell]:
        return planning.skip_larger_than_failed(race, self._exhausted)

    def progress(
        self, race: Sequence[PlannedCell], share: float, doing: str, race_s: float | None = None
    ) -> None:
        """That `share` of the race is done, and the rest of it should take `race_s`."""
        overall = (self._done + share * len(race)) / self._total
        seconds_left = self._seconds_left(len(race), race_s)
        self.observer.progress(overall, f"{race[0].identity.problem}: {doing}", seconds_left)

    def store(self, race: int, environment: Mapping[str, Any], *cells: Cell) -> None:
        """A cell that failed is stored at once, and not again with its race."""
        if environment["id"] not in self.run.environments:
            self._writer.append(environment)
        if files := {k: v for k, v in self._sources().items() if k not in self.run.sources}:
            self._writer.append({"kind": "sources", "files": files})
        for cell in cells:
            place(cell, race, environment)
        places = (each for cell in cells for each in _named_places(cell))
        self._writer.append(*excerpt_lines(places, self.run))
        self._writer.append_cells([cell for cell in cells if cell.identity not in self._stored])
        self._stored.update(cell.identity for cell in cells)

    def finish(self, race: int, environment: Mapping[str, Any], cells: list[Cell]) -> None:
        self.store(race, environment, *cells)
        self._exhausted += planning.exhausted(cells)
        self._done, self._last_race_ended = self._done + len(cells), clock.now()
        stored = {cell.identity: cell for cell in self.run.cells[-len(cells) :]}  # without secrets
        self.observer.raced([stored.get(cell.identity, cell) for cell in cells])

    def _seconds_left(self, cells: int, race_s: float | None) -> float | None:
        """In a race of so many cells. Those to come should take as long as those so far."""
        now = clock.now()
        if race_s is not None:
            per_cell_s = (now + race_s - self._started) / (self._done + cells)
            return race_s + per_cell_s * (self._total - self._done - cells)
        if not self._done:
            return None
        per_cell_s = (self._last_race_ended - self._started) / self._done
        return max(0.0, self._started + per_cell_s * self._total - now)


def place(cell: Cell, race: int, environment: Mapping[str, Any]) -> None:
    cell.race, cell.host, cell.environment = race, environment["host"], environment["id"]
    cell.likeness = environments.likeness(environment)


def excerpt_lines(places: Iterable[str | None], run: Run) -> Iterator[dict[str, Any]]:
    """The code around each `file:line`, so that a report can show it without the files."""
    stored = {f"{each.file}:{each.named}" for each in run.excerpts}
    for named in sorted(set(filter(None, places)) - stored):
        path, line = frame_of(named, Path(run.header.folder))
        linecache.checkcache(str(path))
        lines = linecache.getlines(str(path)) if path.suffix == ".py" else []
        if 0 < line <= len(lines):
            start, end = _function_around(line, lines)
            first, last = max(start, line - CONTEXT_LINES), min(end, line + CONTEXT_LINES)
            code = "".join(lines[first - 1 : last])
            yield {"kind": "excerpt", **vars(Excerpt(named.rpartition(":")[0], line, first, code))}


def _function_around(line: int, lines: Sequence[str]) -> tuple[int, int]:
    """Its first and last lines. What stands beside it, such as a key, is not for a report."""
    spans = [(first, last) for first, last in _functions("".join(lines)) if first <= line <= last]
    return max(spans, default=(line, line))


@lru_cache(maxsize=8)
def _functions(source: str) -> list[tuple[int, int]]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    kinds = ast.FunctionDef, ast.Lambda
    return [(it.lineno, it.end_lineno or it.lineno) for it in nodes if isinstance(it, kinds)]


def _named_places(cell: Cell) -> Iterator[str | None]:
    yield from (row.line for row in cell.profile[:MAX_EXCERPTS])
    yield from (row.line for row in cell.saved[:MAX_EXCERPTS])
    yield from cell.cause.lines if cell.cause else []
