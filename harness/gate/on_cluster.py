"""A gate's cells as jobs for a cluster. Both sides of a cell stay on one host to the end."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from gradmark.cluster import host
from gradmark.cluster.dispatch import Dispatcher
from gradmark.cluster.file_bundle import FileBundle
from gradmark.cluster.worker_registry import Environments
from gradmark.errors import UsageError
from gradmark.gate.cell_comparison import Settled
from gradmark.gate.pairing import PlannedComparison, latest
from gradmark.gate.settling import settle
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.selection import Selection
from gradmark.problems.catalogue import BUILT_IN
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
            base, head = (cell and state.moved(cell, self.paths) for cell in self.planned.pair)
            moved = [replace(self.planned, pair=(base, head))]
            deadline = time.monotonic() + self.budget_s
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
        self._paths: dict[str, str] = {}
        self._done = 0

    def run(
        self,
        client: Any,
        selection: Selection,
        config: MeasureConfig,
        environments: Sequence[WorkerEnvironment],
        ours: Mapping[str, Any],
    ) -> None:
        trees = [Path(each.tree.root) for each in environments if each.tree]
        if trees and any(cell.problem.source in BUILT_IN for cell in self._cells):
            raise UsageError(
                "a host would run its own copy of a built-in problem on both sides: with --base, "
                "name a file of yours, or leave out --scheduler"
            )
        bundle = FileBundle.pack(Path.cwd(), self._cells, trees)
        self._paths = bundle.named_paths(self._cells)
        spec = host.RunSpec(selection, config, environments, bundle, forks=False)
        Dispatcher(client, spec, ours, self).run(range(len(self._planned)))

    def task(self, number: int, token: str, host_name: str) -> Callable[[], Settled]:
        it = latest(self._planned[number].pair).identity
        doing = f"{it.problem} {it.backend}: racing on {host_name}"
        self.observer.progress(self._done / len(self._planned), doing)
        return _Task(token, self._planned[number], self._paths, self._budget_s)

    def finish(self, number: int, environments: Environments, result: Settled) -> None:
        self._done += 1
        self._record(result, environments)

    def crashed(self, number: int, reason: str) -> Settled:
        identity = latest(self._planned[number].pair).identity
        return Settled(
            Comparison(identity, "inconclusive", reason, head_status="crashed"), (None,) * 2
        )
