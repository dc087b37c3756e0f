"""The driver's side of one cell: its worker, its time allowance, and what it has shown so far."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradmark import clock
from gradmark.backends.settings import Settings
from gradmark.checking.result import CheckResult
from gradmark.diagnostics import Diagnostic, quoted
from gradmark.errors import CellError
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.planning import PlannedCell
from gradmark.processes.cores import core_allowance
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import WorkerSpec
from gradmark.processes.pool import WorkerPool
from gradmark.processes.worker import Worker
from gradmark.protocol import R, Request
from gradmark.results.record.cell import FINDINGS, Cell
from gradmark.worker.messages import OpenCall, StartFramework
from gradmark.worker.replies import FirstCall


class CellHandle:
    def __init__(
        self,
        environment: WorkerEnvironment,
        planned: PlannedCell,
        pool: WorkerPool,
        config: MeasureConfig,
    ) -> None:
        self.environment, self.planned, self.identity = environment, planned, planned.identity
        self.pool, self.config = pool, config
        self.seconds_left = pool.limits.timeout_s
        self._worker: Worker | None = None
        # What even a cell that fails later has in its record
        self.failure = CellError(*planned.refusal) if planned.refusal else None
        self.notes: list[Diagnostic | str] = list(planned.notes)
        self.startup_s: float | None = None
        self.first_call: FirstCall | None = None
        self.inputs_digest: str | None = None
        self.check = CheckResult()
        self.modules_as_dicts = False  # for its workload
        self.stands_for: str | None = None  # see Settings
        self.patches: list[str] = []
        self.figures: dict[str, Any] = {}  # fields of its cell; they are void if it proves faulty

    @property
    def worker(self) -> Worker:
        assert self._worker
        return self._worker

    @property
    def is_optional(self) -> bool:
        return self.planned.deadline < math.inf

    @property
    def is_patched(self) -> bool:
        return bool(self.identity.options.get("patches"))

    @property
    def precision(self) -> str:
        """The least precise dtype that it computes in."""
        return self.first_call.precision if self.first_call else self.identity.dtype

    def open_call(self, folder: Path) -> None:
        self.load(
            OpenCall(self.planned.problem, self.identity, self.planned.selection.seed, folder)
        )

    def start(self, for_job: bool = False) -> None:
        """In a new worker. A timed job is a replicate, so its worker is never forked."""
        it, backend = self.identity, self.planned.backend
        if it.threads > (cores := core_allowance()):
            raise CellError("unavailable", f"this machine has {cores} cores: use fewer --threads")
        self.close()
        fresh = for_job and self.config.timed
        spec = WorkerSpec(self.environment, backend, it.threads, it.device, fresh)
        self._worker = self.pool.start_worker(spec)
        dynamic = it.options.get("dynamic", False)
        settings = Settings(
            backend,
            it.dtype,
            it.threads,
            device=it.device,
            dynamic=None if dynamic == "auto" else dynamic,
            patched=self.is_patched,
            whole_job=for_job,
            profiled=self.config.profiled,
            keeps_colouring=self.config.keeps_colouring,
            using=self.planned.using,
            autocast=it.options.get("autocast"),
            stands_for=self.stands_for,
        )
        seconds = self.worker.ask(StartFramework(settings), self.config.start_s)
        self.startup_s = self.worker.preload_s + seconds

    def load(self, request: Request[R]) -> R:
        """Loading the problem and its inputs is not charged to the cell's timeout."""
        return self.worker.ask(request, self.pool.limits.timeout_s + self.config.loading_s)

    def ask(self, request: Request[R], max_seconds: float | None = None) -> R:
        """With `max_seconds`, it is an extra, and is not charged to the cell's timeout."""
        if clock.now() > self.planned.last_moment:
            raise CellError("timeout", Diagnostic("over-budget"))
        if max_seconds is not None:
            return self.worker.ask(request, max_seconds)
        started = clock.now()
        try:
            return self.worker.ask(request, self.seconds_left)
        finally:
            self.seconds_left -= clock.now() - started

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """For a cell that is optional: what happens inside must end by its deadline."""
        if (left := self.planned.deadline - clock.now()) <= 0:
            raise CellError("timeout", Diagnostic("over-budget"))
        withheld = max(0.0, self.seconds_left - left)
        self.seconds_left -= withheld
        try:
            yield
        except CellError as error:
            if error.status == "timeout" and withheld:
                raise CellError("timeout", Diagnostic("over-budget")) from error
            raise
        finally:
            self.seconds_left += withheld

    def note(self, *texts: Diagnostic | str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *texts]))

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def cell(self) -> Cell:
        """With all that has been found so far."""
        failure, check = self.failure, self.check
        cell = (
            self.planned.cell(failure.status, quoted(self._reason(failure)))
            if failure
            else self.planned.cell()
        )
        cell = replace(
            cell,
            choices=[] if check.ranks_apart else cell.choices,
            inputs_digest=self.inputs_digest,
            value=check.value,
            derivative_norm=check.derivative_norm,
            rel_error=check.rel_error,
            check=check.level,
            patches=self.patches,
            startup_s=self.startup_s,
            compiles=self.first_call.compiles if self.first_call else None,
        )
        remarks = [*self.notes, *check.notes, *self._patches_hint()]
        cause = failure.cause if failure and cell.reason == failure.reason else cell.reason
        cell = cell.explained(
            quoted(cause) if isinstance(cause, str) else cause,
            [quoted(each) if isinstance(each, str) else each for each in remarks],
            self.planned.selection.surface,
        )
        return cell if cell.status in FINDINGS else replace(cell, **self.figures)

    def _reason(self, failure: CellError) -> str:
        problem = self.planned.problem
        flag = "--size" if len(problem.sizes) > 1 else "--param" if problem.parameters else None
        if failure.status in ("timeout", "oom") and flag and not failure.cause.find("over-budget"):
            return f"{failure.reason}, or make the problem smaller with {flag}"
        return failure.reason

    def _patches_hint(self) -> list[str]:
        backend = self.planned.backend
        has_failed = self.failure and self.failure.status in ("wrong", "crashed")
        if not (has_failed and backend.compiled and backend.has_patches) or self.is_patched:
            return []
        return [
            "if it is right uncompiled, the fault may be the compiler's: "
            "--option patches=true tries gradmark's patches for the known ones"
        ]
