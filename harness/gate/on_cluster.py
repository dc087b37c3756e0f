"""A gate's cells as jobs for a cluster. Both sides of a cell stay on one host to the end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from gradmark import clock
from gradmark.cluster import host
from gradmark.cluster.dispatch import Dispatcher
from gradmark.cluster.file_bundle import FileBundle
from gradmark.cluster.project import Project
from gradmark.cluster.worker_registry import Environments
from gradmark.errors import UsageError
from gradmark.gate.cell_comparison import Settled
from gradmark.gate.pairing import Pair, PlannedComparison, as_on_side, latest
from gradmark.gate.settling import settle
from gradmark.gate.sides import Side
from gradmark.measuring.config import MeasureConfig
from gradmark.plan import named_files
from gradmark.plan.selection import Selection
from gradmark.problems.catalogue import BUILT_IN
from gradmark.processes import git
from gradmark.processes.environment import WorkerEnvironment
from gradmark.reports.text.progress import Observer
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import Comparison, LineChange, OperationChange

Row = TypeVar("Row", OperationChange, LineChange)


@dataclass(frozen=True)
class _Task:
    token: str
    planned: PlannedComparison
    paths: Mapping[str, str]
    budget_s: float

    def __call__(self) -> Settled:
        with host.turn(self.token) as (state, pool):
            base, head = (
                cell and state.moved(as_on_side(cell, environment), self.paths)
                for cell, environment in zip(
                    self.planned.pair, state.spec.environments, strict=True
                )
            )
            moved = [replace(self.planned, pair=(base, head))]
            deadline = clock.now() + self.budget_s
            [done] = settle(
                moved, state.environments, pool, state.spec.config, deadline, Observer()
            )

        def lines(rows: list[Row]) -> list[Row]:
            return [replace(row, line=state.as_on_client(row.line)) for row in rows]

        def side(at: int) -> Cell | None:
            if not ((cell := done.sides[at]) and (planned := self.planned.pair[at])):
                return None
            return replace(cell, identity=planned.identity, reason=state.as_on_client(cell.reason))

        comparison = replace(
            found := done.comparison,
            identity=latest(self.planned.pair).identity,
            reason=state.as_on_client(found.reason),
            changes=lines(found.changes),
            saved=lines(found.saved),
            traced=lines(found.traced),
        )
        return Settled(comparison, (side(0), side(1)))


def projects_of(sides: tuple[Side, Side], pairs: Sequence[Pair]) -> list[Project]:
    """The head's, and then the base's."""
    old, new = (
        [as_on_side(cell, side.environment) for pair in pairs if (cell := pair[at])]
        for at, side in enumerate(sides)
    )
    (base, head), configured = sides, named_files.configured_paths(Path.cwd().resolve())
    if not (base.loan and (tree := base.environment.tree)):
        return [Project(head.environment.folder, [*old, *new], configured)]

    def in_base(paths: Iterable[Path]) -> list[Path]:
        places = (named_files.within(Path(tree.other_root), path) for path in paths)
        return [tree.root / place for place in places if place]

    # A commit's copy has only what is tracked or named. A user's folder may have anything.
    if base.loan.is_ours:
        tracked = [*Path(tree.root).rglob("*")]
    else:
        tracked = in_base(git.tracked_files(Path(tree.other_root)))
    return [
        Project(head.environment.folder, new, configured, head.environment.tree),
        Project(base.environment.folder, old, in_base(configured), tree, tracked),
    ]


def _for_hosts(environment: WorkerEnvironment) -> WorkerEnvironment:
    """Not even the names of the ignored files are sent."""
    return replace(environment, tree=environment.tree and replace(environment.tree, ignored=None))


class GateJobs:
    remedy = "run the gate again"

    def __init__(
        self,
        planned: Sequence[PlannedComparison],
        budget_s: float,
        record: Callable[[Settled, Environments], None],
        observer: Observer,
    ) -> None:
        """`budget_s` is for each cell."""
        self._planned, self._budget_s, self._record = planned, budget_s, record
        self.observer = observer
        self._cells = [cell for each in planned for cell in each.pair if cell]
        self._bundle = FileBundle(str(Path.cwd()))
        self._paths: dict[str, str] = {}
        self._done = 0

    def run(
        self,
        client: Any,
        selection: Selection,
        config: MeasureConfig,
        sides: tuple[Side, Side],
        imported: Iterable[str],
        ours: Mapping[str, Any],
    ) -> None:
        environments = [_for_hosts(side.environment) for side in sides]
        if environments[0].tree and any(cell.problem.source in BUILT_IN for cell in self._cells):
            raise UsageError(
                "a host would run its own copy of a built-in problem on both sides: with --base, "
                "name a file of yours, or leave out --scheduler"
            )
        projects = projects_of(sides, [each.pair for each in self._planned])
        self._bundle = FileBundle.of(Path.cwd(), projects, imported)
        self._paths = self._bundle.named_paths(cell for each in projects for cell in each.cells)
        spec = host.RunSpec(selection, config, environments, self._bundle, forks=False)
        Dispatcher(client, spec, ours, self).run(range(len(self._planned)))

    def task(self, number: int, token: str, host_name: str) -> Callable[[], Settled]:
        it = latest(self._planned[number].pair).identity
        doing = f"{it.problem} {it.backend}: racing on {host_name}"
        self.observer.progress(self._done / len(self._planned), doing)
        return _Task(token, self._planned[number], self._paths, self._budget_s)

    def finish(self, number: int, environments: Environments, result: Settled) -> None:
        self._done += 1
        found = result.comparison
        if found.reason and found.head_status in ("error", "crashed"):
            found.reason = self._bundle.explained(found.reason)
        self._record(result, environments)

    def crashed(self, number: int, reason: str) -> Settled:
        identity = latest(self._planned[number].pair).identity
        return Settled(
            Comparison(identity, "inconclusive", reason, head_status="crashed"), (None,) * 2
        )
