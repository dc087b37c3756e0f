"""Keeping a run's record and its observer up to date, wherever the races are run."""

from collections.abc import Mapping
from typing import Any

from gradmark import planning
from gradmark.results.record import environments, store
from gradmark.results.record.cell import Cell
from gradmark.results.record.run import Run


class Observer:
    """Told how a run is going. This one says nothing."""

    def opened(self, run: Run) -> None:
        """The record exists, and holds any cells that an earlier attempt finished."""

    def progress(self, share: float, doing: str) -> None:
        """`share` of the whole is done."""

    def raced(self, cells: list[Cell]) -> None:
        """A race has ended, and is stored."""

    def warn(self, message: str) -> None:
        """Something is amiss, and the run goes on."""


class Recorder:
    def __init__(self, writer: store.Writer, observer: Observer, cells: int) -> None:
        self.observer, self.run = observer, writer.run
        self._writer, self._total, self._done = writer, cells, 0
        self._exhausted = planning.exhausted(writer.run.cells)

    def spared(self, race: planning.Race) -> planning.Race:
        return planning.spare_hopeless(race, self._exhausted)

    def progress(self, race: planning.Race, share: float, doing: str) -> None:
        overall = (self._done + share * len(race)) / self._total
        self.observer.progress(overall, f"{race[0].identity.problem}: {doing}")

    def store(self, number: int, environment: Mapping[str, Any], cells: list[Cell]) -> None:
        if environment["id"] not in self.run.environments:
            self._writer.append(environment)
        for cell in cells:
            place(cell, number, environment)
        self._writer.append_cells(cells)
        self._exhausted += planning.exhausted(cells)

    def finish(self, cells: list[Cell]) -> None:
        """A race whose cells are all stored."""
        self._done += len(cells)
        self.observer.raced(cells)


def place(cell: Cell, race: int, environment: Mapping[str, Any]) -> None:
    cell.race, cell.host, cell.environment = race, environment["host"], environment["id"]
    cell.likeness = environments.likeness(environment)
