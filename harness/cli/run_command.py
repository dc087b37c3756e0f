"""`bench run` and `bench check`."""

import shlex
import sys
from pathlib import Path

from gradmark import running
from gradmark.cli import display
from gradmark.cli.options import Given, selection_of
from gradmark.errors import UsageError
from gradmark.progress import ProgressBar, say
from gradmark.reports.terminal import print_group, print_sweep
from gradmark.results.cell import Cell, groups
from gradmark.results.run import Run
from gradmark.results.scaling import sweeps

INTERRUPTED = 130


class _Terminal(ProgressBar):
    """Prints each group as soon as its race has ended."""

    def __init__(self, tables: bool, timed: bool) -> None:
        super().__init__()
        self._tables, self._timed = tables, timed
        self._console = display.results_console()
        self.path: Path | None = None

    def opened(self, run: Run) -> None:
        self.path = run.path
        self.raced(run.cells)

    def raced(self, cells: list[Cell]) -> None:
        if self._tables:
            self.hide()
            for group in groups(cells):
                print_group(self._console, group, self._timed)


def run(given: Given, out: Path | None, resume: Path | None, as_json: bool, timed: bool) -> int:
    if resume and out and resume.resolve() != out.resolve():
        raise UsageError("--resume adds to the run that it names: leave --out away")
    with _Terminal(tables=not as_json, timed=timed) as terminal:
        try:
            if resume:
                done = running.resume(resume, given, timed, terminal)
            else:
                request = running.Request(selection_of(given), ["bench", *sys.argv[1:]], timed)
                done = running.start(request, out, terminal)
        except KeyboardInterrupt:
            terminal.hide()
            if terminal.path:
                command = ["bench", "run" if timed else "check", "--resume", str(terminal.path)]
                say(f"Stopped. To finish: {shlex.join(command)}")
            return INTERRUPTED
    if as_json:
        display.print_json(done.to_json())
    else:
        for sweep in sweeps(done.cells):
            print_sweep(display.results_console(), sweep)
    say(f"Stored in {done.path}")
    return int(done.has_findings)
