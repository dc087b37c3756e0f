"""Progress and warnings, on standard error."""

import sys
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gradmark.reports.text.labels import plain
from gradmark.results.record.cell import Cell
from gradmark.results.record.run import Run


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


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


class ProgressBar(Observer):
    """A bar on a terminal. Elsewhere, a line for each tenth of the way."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._tenths = -1
        self._bar = Progress(
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._live,
        )
        self._task = self._bar.add_task("", total=1.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def progress(self, share: float, doing: str) -> None:
        if self._live:
            self._bar.update(self._task, completed=share, description=plain(doing))
            self._bar.start()
        elif int(10 * share) > self._tenths:
            self._tenths = int(10 * share)
            say(f"[{share:.0%}] {doing}")

    def warn(self, message: str) -> None:
        self.hide()
        say(f"warning: {message}")

    def hide(self) -> None:
        """Until the next `progress`, so that something can be printed."""
        if self._live:
            self._bar.stop()
