"""`bench advise` from end to end: find the original, open its record, and search."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gradmark import runs
from gradmark.advice import search, threads
from gradmark.advice.budget import Budget
from gradmark.advice.original import original_among
from gradmark.diagnostics import Diagnostic
from gradmark.errors import OutOfTimeError, UsageError
from gradmark.measuring.discovery import environment_record
from gradmark.plan import planning, requirements
from gradmark.plan.parsing import named
from gradmark.plan.planning import PlannedCell
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description
from gradmark.processes.cores import core_allowance
from gradmark.recording import header
from gradmark.reports.text.progress import Observer
from gradmark.results.record import store
from gradmark.results.record.advice import Consultation
from gradmark.results.record.header import AdviceHeader
from gradmark.results.record.run import AdviceRun


def advise(
    request: runs.RunRequest,
    budget: Budget,
    command: Sequence[str],
    out: Path | None,
    observer: Observer,
    threads_are_given: bool,
) -> AdviceRun:
    requirements.some_seconds(named("budget"), budget.seconds)
    if not request.selection.check:
        raise UsageError(Diagnostic("advice-without-check"))

    def open_record(
        selection: Selection, problems: Sequence[Description]
    ) -> "closing[store.Writer[AdviceRun]]":
        first_line = AdviceHeader(**vars(header(command, "run", selection, problems)))
        writer = store.Writer.create(AdviceRun(out or store.new_path(), first_line))
        observer.opened(writer.run)
        return closing(writer)

    every_core = replace(request.selection, threads=[core_allowance()])  # to claim them
    with (
        runs.opened(replace(request, selection=every_core), Path.cwd()) as run,
        run.pool.until(budget.end),
    ):
        run = replace(run, selection=request.selection)
        observer.progress(0.0, "loading the problem")
        try:
            problems = run.load_problems()
            races = planning.plan(problems, run.selection)
            original = original_among([cell for race in races for cell in race])
            environment = environment_record(run.pool, run.environment, run.selection)
        except OutOfTimeError:
            with open_record(run.selection, []) as writer:
                needed_s = search.budget_for_a_late_original(budget)
                writer.append(search.advice_line(Consultation(None, needed_budget_s=needed_s)))
                observer.advised(writer.run, is_early=False)
                return writer.run
        if not threads_are_given:
            original = _with_the_users_threads(original)
        with (
            open_record(original.selection, problems) as writer,
            closing(search.Search(run, original, environment, writer, observer, budget)) as it,
        ):
            it.run()
            return writer.run


def _with_the_users_threads(original: PlannedCell) -> PlannedCell:
    selection = original.selection
    is_users_process = selection.surface != "command"
    count = threads.as_the_user_runs(original.backend.family, selection.env, is_users_process)
    identity = replace(original.identity, threads=count)
    return replace(original, identity=identity, selection=replace(selection, threads=[count]))
