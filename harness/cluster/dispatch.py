"""Hands each idle host the next job. Only the client writes, so no result is stored twice."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from gradmark.cluster import host
from gradmark.cluster.packing import Packed
from gradmark.cluster.worker_registry import Environments, WorkerRegistry
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import UsageError
from gradmark.reports.text.progress import Observer

POLL_S = 0.5  # how soon a worker's coming or going is seen
MAX_TRIES = 3
T = TypeVar("T")


class Jobs(Protocol[T]):
    """A run's races, or a gate's cells, by number."""

    observer: Observer

    @property
    def remedy(self) -> Diagnostic:
        """How to get what is missing, once the cluster has failed."""

    def task(self, number: int, token: str, host_name: str) -> Callable[[], T]:
        """One callable, so that Dask does not search its arguments for tasks and keys."""

    def finish(self, number: int, environments: Environments, result: T) -> None: ...

    def crashed(self, number: int, cause: Diagnostic) -> T: ...


@dataclass(frozen=True)
class _RunningJob:
    number: int
    address: str
    environments: Environments
    future: Any


class Dispatcher(Generic[T]):
    def __init__(
        self,
        client: Any,
        spec: host.RunSpec,
        packed: Packed,
        ours: Mapping[str, Any],
        jobs: Jobs[T],
    ) -> None:
        self._client, self._selection = client, spec.selection
        self._packed, self._jobs = packed, jobs
        self._workers = WorkerRegistry(client, spec, ours, self._warn)
        self._running: dict[str, _RunningJob] = {}  # by machine
        self._waiting: deque[int] = deque()
        self._finished = threading.Event()
        self._tries: Counter[int] = Counter()

    def run(self, numbers: Iterable[int]) -> None:
        self._waiting += numbers
        for warning in self._packed.warnings():
            self._warn(warning)
        try:
            while self._waiting or self._running:
                self._workers.refresh()
                self._collect_finished()
                if self._waiting and not self._workers.environments:
                    self._wait_for_workers()
                self._launch()
                self._wait()
        except (OSError, CancelledError, RuntimeError) as error:
            gone = Diagnostic("scheduler-gone", why=str(error), remedy=self._jobs.remedy)
            raise UsageError(gone) from None
        finally:
            self._workers.close()

    def _warn(self, warning: Diagnostic) -> None:
        self._jobs.observer.warn(warning.words(self._selection.surface))

    def _launch(self) -> None:
        for address, environments in self._workers.environments.items():
            machine = self._workers.machines[address]
            if self._waiting and machine not in self._running:
                number, name = self._waiting.popleft(), environments[-1]["host"]
                task = self._jobs.task(number, self._workers.token(address), name)
                future = self._client.submit(task, workers=[address], pure=False)
                future.add_done_callback(lambda _: self._finished.set())
                self._running[machine] = _RunningJob(number, address, environments, future)

    def _wait(self) -> None:
        if self._running:
            self._finished.wait(POLL_S)
            self._finished.clear()

    def _collect_finished(self) -> None:
        for machine, running in list(self._running.items()):
            if running.address not in self._workers.environments:
                self._retry(running, Diagnostic("worker-gone", address=running.address))
            elif running.future.done():
                self._collect(running)
            else:
                continue
            del self._running[machine]

    def _collect(self, running: _RunningJob) -> None:
        try:
            result = running.future.result(timeout=10)
        except UsageError as error:
            raise UsageError(self._packed.explained(diagnostic_of(error))) from None
        except (Exception, CancelledError) as error:  # noqa: BLE001 - a full disk, or a restart
            self._workers.forget(running.address)
            why = f"{error!r:.200}"
            self._retry(running, Diagnostic("worker-failed", address=running.address, why=why))
        else:
            self._jobs.finish(running.number, running.environments, result)

    def _retry(self, running: _RunningJob, cause: Diagnostic) -> None:
        running.future.cancel()
        self._tries[running.number] += 1
        if self._tries[running.number] < MAX_TRIES:
            self._warn(Diagnostic("race-runs-again", cause=cause))
            self._waiting.appendleft(running.number)
            return
        lost = Diagnostic("race-lost", tries=MAX_TRIES, cause=cause)
        result = self._jobs.crashed(running.number, lost)
        self._jobs.finish(running.number, running.environments, result)

    def _wait_for_workers(self) -> None:
        self._workers.refresh()
        if self._workers.environments:  # one that had failed is back
            return
        timeout_s = self._selection.timeout
        self._warn(Diagnostic("waiting-for-workers", timeout_s=timeout_s))
        demand = self._client.submit(os.getpid, pure=False)  # so that an adaptive cluster grows
        deadline = time.monotonic() + timeout_s
        while not self._workers.environments:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                remedy = self._jobs.remedy
                raise UsageError(Diagnostic("no-worker-came", timeout_s=timeout_s, remedy=remedy))
            time.sleep(min(POLL_S, seconds_left))
            self._workers.refresh()
        demand.cancel()
