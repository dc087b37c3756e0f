"""The driver's side of one cell: its worker, and its time allowance."""

from gradmark import clock
from gradmark.backends.settings import Settings
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.planning import PlannedCell
from gradmark.processes.cores import core_allowance
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import WorkerSpec
from gradmark.processes.pool import WorkerPool
from gradmark.processes.worker import Worker
from gradmark.protocol import R, Request
from gradmark.worker.messages import StartFramework


class CellHandle:
    def __init__(
        self,
        environment: WorkerEnvironment,
        planned: PlannedCell,
        pool: WorkerPool,
        config: MeasureConfig,
        stands_for: str | None = None,
    ) -> None:
        """`stands_for` is the dtype of the cell whose float64 twin this is."""
        self.environment, self.planned, self.identity = environment, planned, planned.identity
        self.pool, self.config, self.stands_for = pool, config, stands_for
        self.seconds_left = pool.limits.timeout_s
        self._worker: Worker | None = None

    @property
    def worker(self) -> Worker:
        assert self._worker
        return self._worker

    @property
    def has_worker(self) -> bool:
        return self._worker is not None and not self._worker.has_ended()

    def start(self, for_job: bool = False) -> float:
        """In a new worker. Returns the seconds that its framework took to start."""
        it = self.identity
        if it.threads > (cores := core_allowance()):
            raise CellError("unavailable", Diagnostic("too-few-cores", cores=cores))
        self.close()
        fresh = for_job and self.config.timed  # a timed job is a replicate, so it is never forked
        spec = WorkerSpec(self.environment, self.planned.backend, it.threads, it.device, fresh)
        self._worker = self.pool.start_worker(spec)
        seconds = self.ask(StartFramework(self._settings(for_job)), self.config.start_s)
        return self.worker.preload_s + seconds

    def load(self, request: Request[R]) -> R:
        """Loading the problem and its inputs is not charged to the cell's timeout."""
        return self.ask(request, self.pool.limits.timeout_s + self.config.loading_s)

    def ask(self, request: Request[R], max_seconds: float | None = None) -> R:
        """With `max_seconds`, it is an extra, and is not charged to the cell's timeout."""
        if max_seconds is not None:
            return self.worker.ask_by(self.pool.deadline, request, max_seconds)
        started = clock.now()
        try:
            return self.worker.ask_by(self.pool.deadline, request, self.seconds_left)
        finally:
            self.seconds_left -= clock.now() - started

    def pin_for_timing(self) -> None:
        self.worker.pin(self.pool.cores.claimed[: self.identity.threads])

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def _settings(self, for_job: bool) -> Settings:
        it = self.identity
        dynamic = it.options.get("dynamic", False)
        return Settings(
            self.planned.backend,
            it.dtype,
            it.threads,
            device=it.device,
            dynamic=None if dynamic == "auto" else dynamic,
            patched=bool(it.options.get("patches")),
            whole_job=for_job,
            profiled=self.config.profiled,
            keeps_colouring=self.config.keeps_colouring,
            using=None if self.planned.translated_from else self.planned.using,
            translated_from=self.planned.translated_from,
            autocast=it.options.get("autocast"),
            stands_for=self.stands_for,
        )
