"""`bench run`, `bench check` and `bench profile`."""

import re
import shlex
import sys
from pathlib import Path

from gradmark import running
from gradmark.cli import display
from gradmark.cli.options import Given, selection_of
from gradmark.errors import UsageError
from gradmark.progress import ProgressBar, say
from gradmark.reports.text.terminal import print_group, print_sweep
from gradmark.results.record.cell import Cell, groups
from gradmark.results.record.details import TRACE
from gradmark.results.record.run import Run
from gradmark.results.statistics.scaling import sweeps

INTERRUPTED = 130


class _Terminal(ProgressBar):
    """Prints each group as soon as its race has ended."""

    def __init__(self, tables: bool, timed: bool, hosts: bool) -> None:
        super().__init__()
        self._tables, self._timed, self._hosts = tables, timed, hosts
        self._console = display.results_console()
        self.path: Path | None = None

    def opened(self, run: Run) -> None:
        self.path, self._hosts = run.path, self._hosts or run.has_several_hosts
        self.raced(run.cells)

    def raced(self, cells: list[Cell]) -> None:
        if self._tables:
            self.hide()
            for group in groups(cells):
                print_group(self._console, group, self._timed, self._hosts)


def run(
    given: Given,
    out: Path | None,
    resume: Path | None,
    scheduler: str | None,
    as_json: bool,
    kind: running.Kind,
) -> int:
    if kind == "profile" and "workload" in given.get("ops", []):
        raise UsageError("a profile is of one call: use --op gradient, which the workload calls")
    if resume and out and resume.resolve() != out.resolve():
        raise UsageError("--resume adds to the run that it names: leave --out away")
    with _Terminal(tables=not as_json, timed=kind == "run", hosts=bool(scheduler)) as terminal:
        try:
            if resume:
                done = running.resume(resume, given, kind, terminal, scheduler)
            else:
                request = running.Request(
                    selection_of(given), ["bench", *sys.argv[1:]], kind, scheduler=scheduler
                )
                done = running.start(request, out, terminal)
        except KeyboardInterrupt:
            terminal.hide()
            if terminal.path:
                command = ["bench", kind, "--resume", str(terminal.path)]
                command += ["--scheduler", scheduler] if scheduler else []
                say(f"Stopped. To finish: {shlex.join(command)}")
            return INTERRUPTED
    if as_json:
        display.print_json(done.to_json())
    else:
        for sweep in sweeps(done.cells):
            print_sweep(display.results_console(), sweep)
    say(f"Stored in {done.path}")
    if kind == "profile" and (folder := _save_traces(done)):
        say(f"Traces for https://ui.perfetto.dev are in {folder}")
    return int(done.has_findings)


def _save_traces(run: Run) -> Path | None:
    folder, traced = run.path.with_suffix(".traces"), [c for c in run.cells if TRACE in c.arrays]
    for number, cell in enumerate(traced, start=1):
        it = cell.identity
        name = re.sub(r"[^\w-]+", "_", f"{number}-{it.problem}-{it.backend}-{it.variant}")[:120]
        display.write_file(folder / f"{name}.json", cell.arrays[TRACE].to_numpy().tobytes())
    return folder if traced else None
