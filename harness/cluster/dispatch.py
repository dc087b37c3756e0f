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
from gradmark.cluster.fleet import Fleet
from gradmark.errors import UsageError
from gradmark.planning import Race
from gradmark.recording import Recorder
from gradmark.results.record.cell import Cell

GLANCE_S = 0.5  # how soon a worker's coming or going is seen
MAX_TRIES = 3


@dataclass(frozen=True)
class _Flight:
    number: int
    address: str
    environment: Mapping[str, Any]
    future: Any


class Dispatcher:
    def __init__(
        self, client: Any, order: host.Order, ours: Mapping[str, Any], recorder: Recorder
    ) -> None:
        self._client, self._order, self._recorder = client, order, recorder
        self._fleet = Fleet(client, order, ours, recorder.observer.warn)
        self._flights: dict[str, _Flight] = {}  # by host
        self._waiting: deque[int] = deque()
        self._landed = threading.Event()
        self._tries: Counter[int] = Counter()

    def run(self, races: Mapping[int, Race]) -> None:
        self._races = races
        self._waiting += races
        if left := self._order.luggage.left_behind:
            self._recorder.observer.warn(
                f"{len(left):,} files, such as {left[0]}, are not sent to the workers: "
                f"name one in a --param if the problem reads it"
            )
        try:
            while self._waiting or self._flights:
                self._fleet.refresh()
                self._land()
                if self._waiting and not self._fleet.environments:
                    self._wait_for_workers()
                self._launch()
                self._wait()
        except (OSError, CancelledError, RuntimeError) as error:
            raise UsageError(
                f"the scheduler is gone ({error}). Finished races are stored: "
                f"go on with --resume {self._recorder.run.path}"
            ) from None
        finally:
            self._fleet.close()

    def _launch(self) -> None:
        for address, environment in self._fleet.environments.items():
            if self._waiting and environment["host"] not in self._flights:
                race = self._recorder.spared(self._races[number := self._waiting.popleft()])
                arguments = (
                    self._fleet.token(address),
                    race,
                    host.named_paths(race, self._order.luggage),
                )
                future = self._client.submit(_run, _Whole(arguments), workers=[address], pure=False)
                future.add_done_callback(lambda _: self._landed.set())
                self._flights[environment["host"]] = _Flight(number, address, environment, future)
                self._recorder.progress(race, 0.0, f"racing on {environment['host']}")

    def _wait(self) -> None:
        if self._flights:
            self._landed.wait(GLANCE_S)
            self._landed.clear()

    def _land(self) -> None:
        for name, flight in list(self._flights.items()):
            if flight.address not in self._fleet.environments:
                self._retry(flight, "is gone")
            elif flight.future.done():
                self._collect(flight)
            else:
                continue
            del self._flights[name]

    def _collect(self, flight: _Flight) -> None:
        try:
            cells = flight.future.result(timeout=10)
        except UsageError:
            raise
        except (Exception, CancelledError) as error:  # noqa: BLE001 - a full disk, or a restart
            self._fleet.forget(flight.address)
            self._retry(flight, f"failed ({error!r:.200})")
        else:
            self._record(flight, cells)

    def _retry(self, flight: _Flight, fate: str) -> None:
        flight.future.cancel()
        self._tries[flight.number] += 1
        what = f"the worker {flight.address} {fate}"
        if self._tries[flight.number] < MAX_TRIES:
            self._recorder.observer.warn(f"{what}: its race runs again")
            self._waiting.appendleft(flight.number)
            return
        cells = [planned.blank() for planned in self._races[flight.number]]
        for cell in (cell for cell in cells if cell.status == "ok"):
            cell.status = "crashed"
            cell.reason = f"its race was lost {MAX_TRIES} times, and last {what}: see Dask's log"
        self._record(flight, cells)

    def _record(self, flight: _Flight, cells: list[Cell]) -> None:
        self._recorder.store(flight.number, flight.environment, cells)
        self._recorder.finish(cells)

    def _wait_for_workers(self) -> None:
        self._fleet.refresh()
        if self._fleet.environments:  # one that had failed is back
            return
        patience = self._order.selection.timeout
        self._recorder.observer.warn(f"the cluster has no workers: waiting up to {patience:g} s")
        demand = self._client.submit(os.getpid, pure=False)  # so that an adaptive cluster grows
        deadline = time.monotonic() + patience
        while not self._fleet.environments:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"no worker came in {patience:g} s: start some with `dask worker`, and go on "
                    f"with --resume {self._recorder.run.path}"
                )
            time.sleep(GLANCE_S)
            self._fleet.refresh()
        demand.cancel()


class _Whole:
    """Arguments that Dask is to pickle as they are, and not search for tasks and keys."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments


def _run(whole: _Whole) -> list[Cell]:
    return host.run_race(*whole.arguments)
