"""A bisection from end to end: the two ends → a search for each cell that differs → record."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gradmark import recording
from gradmark.bisection.commits import Commits
from gradmark.bisection.goal import Goal
from gradmark.bisection.history import RevisionHistory
from gradmark.bisection.observer import BisectObserver
from gradmark.bisection.releases import Releases
from gradmark.bisection.revision_gates import RevisionGates
from gradmark.bisection.revisions import Revisions
from gradmark.bisection.search import Chain, Search
from gradmark.errors import UsageError
from gradmark.gate import measurer
from gradmark.gate.config import load_policy
from gradmark.gate.layout import problem_files
from gradmark.gate.preparation import require_budget
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import environment_record
from gradmark.plan.resuming import stored_selection
from gradmark.plan.selection import Selection
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.pool import WorkerPool
from gradmark.results.record import store
from gradmark.results.record.bisection import SuspectRevisions
from gradmark.results.record.header import BisectionHeader, BisectionPlan
from gradmark.results.record.run import BisectionRun

BUDGET_PER_GATE_S = 120.0


@dataclass(frozen=True)
class BisectOptions:
    good: str
    bad: str
    package: str | None = None
    threshold: str | None = None
    budget_s: float = BUDGET_PER_GATE_S

    def __post_init__(self) -> None:
        require_budget(self.budget_s)


def run_bisection(
    selection: Selection,
    options: BisectOptions,
    command: Sequence[str],
    record: BisectionRun | Path | None,
    observer: BisectObserver,
    config: MeasureConfig,
) -> BisectionRun:
    """`record` is a stored bisection to go on with, or the path for a new one."""
    with measurer.opened(selection, config) as measuring:
        pool = measuring.pool
        history = _history(options, selection, pool, observer)
        pool.sources.add(map(str, problem_files(selection.problems, Path.cwd())))
        if isinstance(record, BisectionRun):
            pool.sources.expect(record.sources, Path.cwd())
            pool.sources.require_unchanged()
        sources = pool.sources.relative_to(Path.cwd())  # before any revision's are loaded

        chain = history.chain(options.good, options.bad)
        revisions = Revisions(history, pool, selection, observer.inform)
        problems = revisions.pairing(chain[0], chain[-1]).problems
        policy = load_policy(Path.cwd(), [each.name for each in problems], options.threshold)

        if isinstance(record, BisectionRun):
            writer = store.Writer.reopen(record, stale=lambda cell: False)
        else:
            common = recording.header(command, "run", selection, problems)
            header = BisectionHeader(**vars(common), bisect=_plan(options, chain))
            here = environment_record(pool, WorkerEnvironment(env=selection.env), selection)
            writer = store.Writer.create(BisectionRun(record or store.new_path(), header))
            writer.append(here, {"kind": "sources", "files": sources})
        with closing(writer):
            observer.opened(writer.run)
            gates = RevisionGates(revisions, measuring, policy, options.budget_s, writer, observer)
            found = _search_each_cell(chain, history, gates)
            writer.append({"kind": "bisection", "found": [asdict(each) for each in found]})
            return writer.run


def stored_request(stored: BisectionRun, given: dict[str, Any]) -> tuple[Selection, BisectOptions]:
    """What a stored bisection was asked. `given` are the repeated fields of its Selection."""
    if Path(stored.header.folder) != Path.cwd():
        raise UsageError(f"{stored.path} was started in {stored.header.folder}: resume it there")
    return stored_selection(stored.path, given), BisectOptions(**vars(stored.header.bisect))


def _history(
    options: BisectOptions, selection: Selection, pool: WorkerPool, observer: BisectObserver
) -> RevisionHistory:
    if options.package:
        return Releases(options.package, selection, observer.inform)
    return Commits(selection, pool.scratch, observer.inform)


def _plan(options: BisectOptions, chain: Chain) -> BisectionPlan:
    """With the ends by their hashes or versions, since a branch may move before it is resumed."""
    return BisectionPlan(chain[0], chain[-1], options.package, options.threshold, options.budget_s)


def _search_each_cell(
    chain: Chain, history: RevisionHistory, gates: RevisionGates
) -> list[SuspectRevisions]:
    """If any cell has got worse, those that have only got better are left aside."""
    goals = [goal for goal in map(Goal.of, gates.of_ends(chain[0], chain[-1])) if goal]
    worsened = [goal for goal in goals if goal.sought != "improved"]
    found: list[SuspectRevisions] = []
    for goal in worsened or goals:
        hints = {revision for each in found for revision in (each.before, each.revisions[-1])}
        search = Search(partial(gates.judge, goal), history.branches, hints, goal.can_recur)
        found += [
            SuspectRevisions(
                cell=goal.ends.identity,
                sought=goal.sought,
                before=bracket.before,
                revisions=bracket.suspects,
                subjects=[history.subject(revision) for revision in bracket.suspects],
                confirmed=bracket.confirmed,
            )
            for bracket in search.changes(chain)
        ]
    return found
