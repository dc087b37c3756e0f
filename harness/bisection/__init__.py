"""A bisection from end to end: the two ends → a search for each cell that differs → record."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gradmark import recording
from gradmark.bisection.commits import Commits
from gradmark.bisection.goal import Goal
from gradmark.bisection.history import History
from gradmark.bisection.releases import Releases
from gradmark.bisection.search import Chain, Search
from gradmark.bisection.steps import Revisions, Steps
from gradmark.errors import UsageError
from gradmark.gate.config import load_policy
from gradmark.gate.run import pool_of_new_interpreters, require_budget
from gradmark.gate.sides import problem_file
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import environment_record
from gradmark.plan.resuming import stored_selection
from gradmark.plan.selection import Selection
from gradmark.processes.environment import WorkerEnvironment
from gradmark.reports.text.progress import Observer
from gradmark.results.record import store
from gradmark.results.record.bisection import RevisionGate, Suspects
from gradmark.results.record.header import BisectionHeader, BisectionPlan
from gradmark.results.record.json_forms import revision_gate_json
from gradmark.results.record.run import BisectionRun

BUDGET_PER_STEP_S = 120.0


@dataclass(frozen=True)
class BisectOptions:
    good: str
    bad: str
    package: str | None = None
    threshold: str | None = None
    budget_s: float = BUDGET_PER_STEP_S

    def __post_init__(self) -> None:
        require_budget(self.budget_s)


class BisectObserver(Observer):
    def stepped(self, step: RevisionGate) -> None:
        """A step has been measured, and is stored."""

    def inform(self, message: str) -> None:
        """Something slow is about to happen, such as a download."""


def run_bisection(
    selection: Selection,
    options: BisectOptions,
    command: Sequence[str],
    record: BisectionRun | Path | None,
    observer: BisectObserver,
    config: MeasureConfig,
) -> BisectionRun:
    """`record` is a stored bisection to go on with, or the path for a new one."""
    config = config.quick() if selection.quick else config
    with pool_of_new_interpreters(selection, config) as pool:
        history: History = (
            Releases(options.package, selection, observer.inform)
            if options.package
            else Commits(selection, pool.scratch, observer.inform)
        )
        files = (problem_file(name, Path.cwd()) for name in selection.problems)
        pool.sources.add(map(str, filter(None, files)))
        if isinstance(record, BisectionRun):
            pool.sources.expect(record.sources, Path.cwd())
            pool.sources.require_unchanged()
        sources = pool.sources.relative_to(Path.cwd())
        chain, revisions = (
            history.chain(options.good, options.bad),
            Revisions(history, pool, selection, observer.inform),
        )
        problems = revisions.pairing(chain[0], chain[-1]).problems
        policy = load_policy(Path.cwd(), [each.name for each in problems], options.threshold)

        if isinstance(record, BisectionRun):
            writer = store.Writer.reopen(record, lambda cell: False)
        else:
            common = recording.header(command, "run", selection, problems)
            plan = BisectionPlan(**vars(replace(options, good=chain[0], bad=chain[-1])))
            header = BisectionHeader(**vars(common), bisect=plan)
            here = environment_record(pool, WorkerEnvironment(env=selection.env), selection.devices)
            writer = store.Writer.create(BisectionRun(record or store.new_path(), header))
            writer.append(here, {"kind": "sources", "files": sources})

        def add(step: RevisionGate) -> None:
            writer.append({"kind": "step", **revision_gate_json(step)})
            observer.stepped(step)

        with closing(writer):
            observer.opened(writer.run)
            known, budget_s = writer.run.steps, options.budget_s
            steps = Steps(revisions, config, policy, budget_s, known, add, observer.progress)
            found = _search_each_cell(chain, history, steps)
            writer.append({"kind": "bisection", "found": [*map(asdict, found)]})
            return writer.run


def _search_each_cell(chain: Chain, history: History, steps: Steps) -> list[Suspects]:
    """If any cell has got worse, those that have only got better are left aside."""
    goals = [*filter(None, (Goal.of(it.comparison) for it in steps.of_ends(chain[0], chain[-1])))]
    found: list[Suspects] = []
    for goal in [each for each in goals if each.sought != "improved"] or goals:
        hints = {revision for each in found for revision in (each.before, each.revisions[-1])}
        search = Search(partial(steps.judge, goal), history.branches, hints, goal.can_recur)
        for it in search.changes(chain):
            subjects = [*map(history.subject, it.suspects)]
            cell = goal.ends.identity
            found.append(
                Suspects(cell, goal.sought, it.before, it.suspects, subjects, it.confirmed)
            )
    return found


def stored_request(stored: BisectionRun, given: dict[str, Any]) -> tuple[Selection, BisectOptions]:
    """What a stored bisection was asked. `given` are the repeated fields of its Selection."""
    if Path(stored.header.folder) != Path.cwd():
        raise UsageError(f"{stored.path} was started in {stored.header.folder}: resume it there")
    return stored_selection(stored.path, given), BisectOptions(**vars(stored.header.bisect))
