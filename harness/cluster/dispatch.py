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
from gradmark.cluster.worker_registry import Environments, WorkerRegistry
from gradmark.errors import UsageError
from gradmark.reports.text.progress import Observer

POLL_S = 0.5  # how soon a worker's coming or going is seen
MAX_TRIES = 3
T = TypeVar("T")


class Jobs(Protocol[T]):
    """A run's races, or a gate's cells, by number."""

    observer: Observer

    @property
    def remedy(self) -> str:
        """How to get what is missing, once the cluster has failed."""

    def task(self, number: int, token: str, host_name: str) -> Callable[[], T]:
        """One callable, so that Dask does not search its arguments for tasks and keys."""

    def finish(self, number: int, environments: Environments, result: T) -> None: ...

    def crashed(self, number: int, reason: str) -> T: ...


@dataclass(frozen=True)
class _RunningJob:
    number: int
    address: str
    environments: Environments
    future: Any


class Dispatcher(Generic[T]):
    def __init__(
        self, client: Any, spec: host.RunSpec, ours: Mapping[str, Any], jobs: Jobs[T]
    ) -> None:
        self._client, self._spec, self._jobs, self._warn = client, spec, jobs, jobs.observer.warn
        self._workers = WorkerRegistry(client, spec, ours, self._warn)
        self._running: dict[str, _RunningJob] = {}  # by machine
        self._waiting: deque[int] = deque()
        self._finished = threading.Event()
        self._tries: Counter[int] = Counter()

    def run(self, numbers: Iterable[int]) -> None:
        self._waiting += numbers
        for warning in self._spec.bundle.warnings:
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
            raise UsageError(
                f"the scheduler is gone ({error}). Finished races are stored: {self._jobs.remedy}"
            ) from None
        finally:
            self._workers.close()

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
                self._retry(running, "is gone")
            elif running.future.done():
                self._collect(running)
            else:
                continue
            del self._running[machine]

    def _collect(self, running: _RunningJob) -> None:
        try:
            result = running.future.result(timeout=10)
        except UsageError as error:
            raise UsageError(self._spec.bundle.explained(str(error))) from None
        except (Exception, CancelledError) as error:  # noqa: BLE001 - a full disk, or a restart
            self._workers.forget(running.address)
            self._retry(running, f"failed ({error!r:.200})")
        else:
            self._jobs.finish(running.number, running.environments, result)

    def _retry(self, running: _RunningJob, what_happened: str) -> None:
        running.future.cancel()
        self._tries[running.number] += 1
        what = f"the worker {running.address} {what_happened}"
        if self._tries[running.number] < MAX_TRIES:
            self._warn(f"{what}: its race runs again")
            self._waiting.appendleft(running.number)
            return
        reason = f"its race was lost {MAX_TRIES} times, and last {what}: see Dask's log"
        result = self._jobs.crashed(running.number, reason)
        self._jobs.finish(running.number, running.environments, result)

    def _wait_for_workers(self) -> None:
        self._workers.refresh()
        if self._workers.environments:  # one that had failed is back
            return
        timeout_s = self._spec.selection.timeout
        self._warn(f"the cluster has no workers: waiting up to {timeout_s:g} s")
        demand = self._client.submit(os.getpid, pure=False)  # so that an adaptive cluster grows
        deadline = time.monotonic() + timeout_s
        while not self._workers.environments:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"no worker came in {timeout_s:g} s: start some with `dask worker`, and "
                    f"{self._jobs.remedy}"
                )
            time.sleep(POLL_S)
            self._workers.refresh()
        demand.cancel()
