"""The inputs and the reference that a race's cells share. Helper workers make them."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path

from gradmark.backends.catalogue import references_for
from gradmark.errors import CellError
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.planning import PlannedCell
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import WorkerSpec
from gradmark.processes.machine import short_hash
from gradmark.processes.pool import WorkerPool
from gradmark.protocol import R, Request
from gradmark.results.record.cell import canonical
from gradmark.worker.messages import (
    MakeLastCallReference,
    MakeReference,
    ReferenceFacts,
    ReferenceSpec,
)

Entry = tuple[WorkerEnvironment, PlannedCell]


@dataclass(frozen=True)
class Reference:
    path: Path
    inputs_path: Path  # a workload's inputs are there
    facts: ReferenceFacts


class References:
    """Each is made once, in the background, and kept until `close`."""

    def __init__(self, pool: WorkerPool, config: MeasureConfig) -> None:
        self._pool, self._config = pool, config
        self._timeout_s = pool.limits.timeout_s + config.loading_s
        self._made: dict[tuple[WorkerEnvironment, str], Future[Reference]] = {}
        self._paths: list[Path] = []

    def make(self, entries: Sequence[Entry], threads: Executor) -> None:
        for_estimates = any(
            cell.backend.mode == "forward" or cell.operator.is_matrix for _, cell in entries
        )
        for entry in entries:
            if (key := _key(*entry)) not in self._made:
                self._made[key] = threads.submit(self._make, *entry, for_estimates)

    def get(self, environment: WorkerEnvironment, cell: PlannedCell) -> Future[Reference]:
        return self._made[_key(environment, cell)]

    def make_for_last_call(self, entry: Entry, path: Path) -> None:
        self._ask(*entry, MakeLastCallReference(self._spec(entry[1], path)))

    def new_path(self) -> Path:
        self._paths.append(path := self._pool.scratch / f"reference-{secrets.token_hex(8)}")
        return path

    def close(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)

    def _make(
        self, environment: WorkerEnvironment, cell: PlannedCell, for_estimates: bool
    ) -> Reference:
        it, spec = cell.identity, self._spec(cell, self.new_path())
        inputs = short_hash(repr(environment) + canonical([it.problem, it.params]))
        inputs_path = self._pool.inputs_folder / f"inputs-{inputs}"
        max_result_bytes = self._pool.limits.max_memory // self._config.copies_of_a_result
        request = MakeReference(spec, cell.seed, for_estimates, max_result_bytes, inputs_path)
        try:
            facts = self._ask(environment, cell, request)
        except CellError as error:
            raise CellError(
                error.status, f"no reference to check against: {error.reason}"
            ) from None
        if isinstance(facts, str):
            raise CellError("oom", facts)
        return Reference(spec.path, inputs_path, facts)

    def _spec(self, cell: PlannedCell, path: Path) -> ReferenceSpec:
        budget_s = min(self._config.max_reference_s, self._timeout_s / 4)
        return ReferenceSpec(cell.problem.source, cell.identity, cell.problem.using, budget_s, path)

    def _ask(self, environment: WorkerEnvironment, cell: PlannedCell, request: Request[R]) -> R:
        spec = WorkerSpec(environment, references_for(cell.problem.using)[0])
        with self._pool.helper_worker(spec) as worker:
            return worker.ask(request, self._timeout_s)


def _key(environment: WorkerEnvironment, cell: PlannedCell) -> tuple[WorkerEnvironment, str]:
    it = cell.identity
    return environment, canonical([it.problem, it.params, it.op, it.dtype])
