"""A race's cells, and the two ways to take them through a step: alone, or side by side.

A cell whose step raises a CellError is out of the race, and the others go on.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from gradmark.errors import CellError
from gradmark.measuring.agreement import Passed, compare_passing_cells
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.references import Entry, ReferenceHandle, References
from gradmark.processes import memory_limits
from gradmark.processes.pool import WorkerPool
from gradmark.results.record.cell import Cell

T = TypeVar("T")
Progress = Callable[[float, str], None]  # the share of the race that is done, and what is next
Step = Callable[[CellHandle], T]


class Race:
    def __init__(
        self,
        entries: Sequence[Entry],
        pool: WorkerPool,
        config: MeasureConfig,
        references: References,
        progress: Progress,
        on_failure: Callable[[Cell], None],
    ) -> None:
        self.handles = [CellHandle(*entry, pool, config) for entry in entries]
        self.pool, self.config = pool, config
        self.references, self._progress, self._on_failure = references, progress, on_failure
        self._doing, self._shares = "", (0.0, 0.0)

    @property
    def running(self) -> list[CellHandle]:
        return [handle for handle in self.handles if not handle.failure]

    def reference(self, handle: CellHandle) -> ReferenceHandle:
        return self.references.get(handle.environment, handle.planned).result()

    def phase(self, doing: str, until: float) -> None:
        """Names what comes next, which ends with that share of the race done."""
        self._doing, self._shares = doing, (self._shares[1], until)

    def report(self, share_of_phase: float, detail: str) -> None:
        start, end = self._shares
        self._progress(start + (end - start) * share_of_phase, f"{self._doing} {detail}")

    @contextmanager
    def attempt(self, handle: CellHandle) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            handle.failure = error
            handle.close()
            self._on_failure(handle.cell())
            for other in self.running:  # a gate's replicates, of which one failure is enough
                if other.planned is handle.planned and other.environment is handle.environment:
                    other.failure = error

    def start_workers(self, handles: Sequence[CellHandle], for_job: bool = False) -> None:
        """Side by side with each other, and with the making of their references."""

        def start(handle: CellHandle) -> None:
            reference = self.references.get(handle.environment, handle.planned)
            if reference.done():
                self._require_room(handle)
            handle.start(for_job)

        with self._threads(len(self.pool.cores.untaken())) as threads:
            self.references.make([(each.environment, each.planned) for each in handles], threads)
            starts = {each: threads.submit(start, each) for each in _in_starting_order(handles)}
            for done, (handle, started) in enumerate(starts.items()):
                self.report(done / len(starts), handle.identity.backend)
                started.exception()  # a worker is closed only once no thread is asking it
                with self.attempt(handle):
                    self._require_room(handle)
                    started.result()

    def _require_room(self, handle: CellHandle) -> None:
        """The reference's own fault comes first, as it is that of every cell."""
        if (reason := self.reference(handle).too_large) and not handle.planned.may_be_sparse:
            raise CellError("oom", reason)

    def alone(self, step: Step[T], order: Sequence[CellHandle] = ()) -> dict[CellHandle, T]:
        """For whatever reads a clock. By default in a random order, so that drift favours none.

        Cells with a deadline come after the others, and as they were listed.
        """
        optional = [each for each in self.running if each.is_optional]
        others = [each for each in self.running if each not in optional]
        handles, results = order or [*random.sample(others, len(others)), *optional], {}
        for done, handle in enumerate(each for each in handles if not each.failure):
            self.report(done / len(handles), handle.identity.backend)
            self.pin_for_timing(handle)
            with self.attempt(handle):
                results[handle] = step(handle)
        return results

    def side_by_side(self, step: Step[T]) -> dict[CellHandle, T]:
        """For work off the clock: as many at once as there are cores and memory for."""
        if not (handles := _in_starting_order(self.running)):
            return {}
        threads_each = max(each.identity.threads for each in handles)
        cores, results = self.pool.cores_off_the_clock(threads_each), {}
        largest = max(each.worker.peak_resident for each in handles)
        width = min(len(cores) // threads_each, memory_limits.free_bytes() // (2 * largest or 1))
        for handle in handles:
            handle.worker.pin(cores)
        with self._threads(width if handles[0].identity.device == "cpu" else 1) as threads:
            steps: dict[Future[T], CellHandle] = {threads.submit(step, h): h for h in handles}
            for done, future in enumerate(as_completed(steps), start=1):
                self.report(done / len(steps), steps[future].identity.backend)
                with self.attempt(steps[future]):
                    results[steps[future]] = future.result()
        return results

    def compare_passing_cells(self) -> None:
        handles = self.running
        passed = [
            Passed(
                h.environment,
                h.planned,
                h.precision,
                self.reference(h).facts.arrays_digest,
                h.check,
            )
            for h in handles
        ]
        for handle, result in zip(handles, compare_passing_cells(passed), strict=True):
            handle.check = result
            with self.attempt(handle):
                if result.failure:
                    raise result.failure

    def pin_for_timing(self, handle: CellHandle) -> None:
        handle.worker.pin(self.pool.cores.claimed[: handle.identity.threads])

    def close(self) -> None:
        self.references.end_workers()
        for handle in self.handles:
            handle.close()

    def _threads(self, width: int) -> AbstractContextManager[Executor]:
        return self.pool.threads(min(width, self.config.max_side_by_side))


def _in_starting_order(handles: Sequence[CellHandle]) -> list[CellHandle]:
    """The slowest first, then one of each framework, so that none waits for another's import."""
    seen: Counter[str] = Counter()

    def place_in_family(handle: CellHandle) -> int:
        seen[family := handle.planned.backend.family.name] += 1
        return seen[family]

    slowest_first = sorted(handles, key=lambda each: not each.planned.backend.slow_start)
    return sorted(slowest_first, key=place_in_family)
