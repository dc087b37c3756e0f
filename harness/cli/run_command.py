"""`bench run`, `bench check` and `bench profile`."""

import re
import shlex
import sys
from pathlib import Path

from gradmark import runs
from gradmark.cli import display
from gradmark.cli.selection_flags import Given, selection_of
from gradmark.errors import UsageError
from gradmark.measuring import Setup
from gradmark.plan.resuming import values_to_give_again
from gradmark.recording import Kind
from gradmark.reports.text.advice import pointer
from gradmark.reports.text.progress import ProgressBar, say
from gradmark.reports.text.terminal import print_ending, print_group
from gradmark.results.record import store
from gradmark.results.record.cell import Cell, groups
from gradmark.results.record.details import TRACE
from gradmark.results.record.redaction import without_passwords
from gradmark.results.record.run import Run

INTERRUPTED = 130


class _Terminal(ProgressBar):
    """Prints each group as soon as its race has ended."""

    def __init__(self, tables: bool, hosts: bool) -> None:
        super().__init__()
        self._tables, self._hosts = tables, hosts
        self._console = display.results_console()
        self.run: Run | None = None

    def opened(self, run: Run) -> None:
        self.run, self._hosts = run, self._hosts or run.has_several_hosts
        self.raced(run.cells)

    def raced(self, cells: list[Cell]) -> None:
        if self._tables and self.run:
            self.hide()
            for group in groups(cells):
                print_group(self._console, group, self.run, self._hosts)


def run(
    given: Given,
    out: Path | None,
    resume: Path | None,
    scheduler: str | None,
    as_json: bool,
    kind: Kind,
    setup: Setup,
) -> int:
    if kind == "profile" and "workload" in given.get("ops", []):
        raise UsageError("a profile is of one call: use --op gradient, which the workload calls")
    if kind == "check" and not given.get("check", True):
        raise UsageError("`bench check --no-check` would do nothing: use `bench run --no-check`")
    if resume and out and resume.resolve() != out.resolve():
        raise UsageError("--resume adds to the run that it names: leave out --out")
    stored = store.load(resume) if resume else None
    selection = runs.selection_to_resume(stored, given, kind) if stored else selection_of(given)
    request = runs.RunRequest(selection, kind, scheduler=scheduler, setup=setup)
    with _Terminal(tables=not as_json, hosts=bool(scheduler)) as terminal:
        try:
            if stored:
                done = runs.resume(request, stored, terminal)
            else:
                done = runs.start(request, ["bench", *sys.argv[1:]], out, terminal)
        except UsageError as error:  # a later problem's inputs may show a mistake
            if not (terminal.run and terminal.run.cells):
                raise
            raise UsageError(f"{error}. What was measured is in {terminal.run.path}") from error
        except (KeyboardInterrupt, SystemExit) as stop:  # rich exits if its reader has gone
            terminal.hide()
            if terminal.run:
                command = ["bench", kind, "--resume", str(terminal.run.path)]
                command += ["--scheduler", without_passwords(scheduler)] if scheduler else []
                again = [each.words("command") for each in values_to_give_again(terminal.run.path)]
                say(" ".join(["Stopped. To finish:", shlex.join(command), *again]))
            return INTERRUPTED if isinstance(stop, KeyboardInterrupt) else 1
    if as_json:
        display.print_json(done.to_json())
    else:
        print_ending(display.results_console(), done)
        if hint := next(filter(None, map(pointer, groups(done.cells))), None):
            print(hint)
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
