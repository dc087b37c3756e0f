"""Keeping a run's record and its observer up to date, wherever the races are run."""

import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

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
from gradmark.results.record.run import Run
from gradmark.source_lines import frame_of, places_in

Kind = Literal["run", "check", "profile"]  # the command, of which only the first times anything
ADJUSTABLE_ON_RESUME = ("timeout", "max_memory")
CONTEXT_LINES = 2
MAX_EXCERPTS = 40  # for each of a cell's tables


def header(
    command: Sequence[str], kind: Kind, selection: Selection, problems: Sequence[Description]
) -> dict[str, Any]:
    if not selection.ops and len(usual := {problem.op for problem in problems}) == 1:
        selection = replace(selection, ops=[*usual])
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(command),
        "folder": str(Path.cwd()),
        "seed": selection.seed,
        "git": machine.git_state(Path.cwd()),
        "timed": kind == "run",
        "profiled": kind == "profile",
        "counts_python_objects": True,
        "selection": asdict(selection),
        "problems": [problem.to_json() for problem in problems],
    }


def stored_selection(stored: Run, given: Mapping[str, Any]) -> Selection:
    """To resume with. `given` are the fields of a Selection that the user repeated or changed."""
    try:
        selection = Selection(**stored.header["selection"])
    except (KeyError, TypeError):
        raise UsageError(f"{stored.path} does not say what was planned: start a new run") from None
    for name, value in given.items():
        if name not in ADJUSTABLE_ON_RESUME and value != getattr(selection, name):
            raise UsageError(
                f"{stored.path} was started with other {name} ({getattr(selection, name)}): "
                f"give --resume alone, or start a new run"
            )
    return replace(selection, **given)


class Recorder:
    def __init__(
        self,
        writer: store.Writer,
        observer: Observer,
        cells: int,
        sources: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`sources` gives the digests of the user's files that have been loaded so far."""
        self._sources = sources
        self.observer, self.run = observer, writer.run
        self._writer, self._total, self._done = writer, cells, 0
        self._exhausted = planning.exhausted(writer.run.cells)
        self._stored: set[Identity] = set()

    def skip_larger_than_failed(self, race: Sequence[PlannedCell]) -> list[PlannedCell]:
        return planning.skip_larger_than_failed(race, self._exhausted)

    def progress(self, race: Sequence[PlannedCell], share: float, doing: str) -> None:
        overall = (self._done + share * len(race)) / self._total
        self.observer.progress(overall, f"{race[0].identity.problem}: {doing}")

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
        self._done += len(cells)
        self.observer.raced(cells)


def place(cell: Cell, race: int, environment: Mapping[str, Any]) -> None:
    cell.race, cell.host, cell.environment = race, environment["host"], environment["id"]
    cell.likeness = environments.likeness(environment)


def excerpt_lines(places: Iterable[str | None], run: Run) -> Iterator[dict[str, Any]]:
    """The code around each `file:line`, so that a report can show it without the files."""
    stored = {f"{each.file}:{each.named}" for each in run.excerpts}
    for named in sorted(set(filter(None, places)) - stored):
        path, line = frame_of(named, Path(run.header.get("folder", "")))
        linecache.checkcache(str(path))
        lines = linecache.getlines(str(path)) if path.suffix == ".py" else []
        if 0 < line <= len(lines):
            first = max(1, line - CONTEXT_LINES)
            code = "".join(lines[first - 1 : line + CONTEXT_LINES])
            yield {"kind": "excerpt", **vars(Excerpt(named.rpartition(":")[0], line, first, code))}


def _named_places(cell: Cell) -> Iterator[str | None]:
    yield from (row.line for row in cell.profile[:MAX_EXCERPTS])
    yield from (row.line for row in cell.saved[:MAX_EXCERPTS])
    yield from places_in(cell.reason or "")
