"""Hands each idle host the next race. Only the client writes, so no race is stored twice."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from gradmark.cluster import host
from gradmark.cluster.worker_registry import WorkerRegistry
from gradmark.errors import UsageError
from gradmark.plan.planning import PlannedCell
from gradmark.recording import Recorder
from gradmark.results.record.cell import Cell

POLL_S = 0.5  # how soon a worker's coming or going is seen
MAX_TRIES = 3


@dataclass(frozen=True)
class _RunningRace:
    number: int
    address: str
    environment: Mapping[str, Any]
    future: Any


@dataclass(frozen=True)
class _Task:
    token: str
    race: list[PlannedCell]
    paths: Mapping[str, str]

    def __call__(self) -> list[Cell]:
        return host.run_race(self.token, self.race, self.paths)


class Dispatcher:
    def __init__(
        self, client: Any, spec: host.RunSpec, ours: Mapping[str, Any], recorder: Recorder
    ) -> None:
        self._client, self._spec, self._recorder = client, spec, recorder
        self._workers = WorkerRegistry(client, spec, ours, recorder.observer.warn)
        self._running: dict[str, _RunningRace] = {}  # by host
        self._waiting: deque[int] = deque()
        self._finished = threading.Event()
        self._tries: Counter[int] = Counter()

    def run(self, races: Mapping[int, list[PlannedCell]]) -> None:
        self._races = races
        self._waiting += races
        if left := self._spec.bundle.left_behind:
            self._recorder.observer.warn(
                f"{len(left):,} files, such as {left[0]}, are not sent to the workers: "
                f"name one in a --param if the problem reads it"
            )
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
                f"the scheduler is gone ({error}). Finished races are stored: "
                f"go on with --resume {self._recorder.run.path}"
            ) from None
        finally:
            self._workers.close()

    def _launch(self) -> None:
        for address, environment in self._workers.environments.items():
            if self._waiting and environment["host"] not in self._running:
                race = self._recorder.skip_larger_than_failed(
                    self._races[number := self._waiting.popleft()]
                )
                paths = host.named_paths(race, self._spec.bundle)
                # As one callable, so that Dask does not search the arguments for tasks and keys.
                task = _Task(self._workers.token(address), race, paths)
                future = self._client.submit(task, workers=[address], pure=False)
                future.add_done_callback(lambda _: self._finished.set())
                self._running[environment["host"]] = _RunningRace(
                    number, address, environment, future
                )
                self._recorder.progress(race, 0.0, f"racing on {environment['host']}")

    def _wait(self) -> None:
        if self._running:
            self._finished.wait(POLL_S)
            self._finished.clear()

    def _collect_finished(self) -> None:
        for name, running in list(self._running.items()):
            if running.address not in self._workers.environments:
                self._retry(running, "is gone")
            elif running.future.done():
                self._collect(running)
            else:
                continue
            del self._running[name]

    def _collect(self, running: _RunningRace) -> None:
        try:
            cells = running.future.result(timeout=10)
        except UsageError:
            raise
        except (Exception, CancelledError) as error:  # noqa: BLE001 - a full disk, or a restart
            self._workers.forget(running.address)
            self._retry(running, f"failed ({error!r:.200})")
        else:
            self._recorder.finish(running.number, running.environment, cells)

    def _retry(self, running: _RunningRace, what_happened: str) -> None:
        running.future.cancel()
        self._tries[running.number] += 1
        what = f"the worker {running.address} {what_happened}"
        if self._tries[running.number] < MAX_TRIES:
            self._recorder.observer.warn(f"{what}: its race runs again")
            self._waiting.appendleft(running.number)
            return
        reason = f"its race was lost {MAX_TRIES} times, and last {what}: see Dask's log"
        cells = [planned.cell("crashed", reason) for planned in self._races[running.number]]
        self._recorder.finish(running.number, running.environment, cells)

    def _wait_for_workers(self) -> None:
        self._workers.refresh()
        if self._workers.environments:  # one that had failed is back
            return
        timeout_s = self._spec.selection.timeout
        self._recorder.observer.warn(f"the cluster has no workers: waiting up to {timeout_s:g} s")
        demand = self._client.submit(os.getpid, pure=False)  # so that an adaptive cluster grows
        deadline = time.monotonic() + timeout_s
        while not self._workers.environments:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"no worker came in {timeout_s:g} s: start some with `dask worker`, and go on "
                    f"with --resume {self._recorder.run.path}"
                )
            time.sleep(POLL_S)
            self._workers.refresh()
        demand.cancel()
