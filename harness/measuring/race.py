"""A race: cells made ready one by one, then timed together in shuffled, interleaved rounds."""

import random
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial

from gradmark.errors import CellError
from gradmark.measuring.entrant import Entrant
from gradmark.measuring.jobs import Jobs
from gradmark.measuring.references import Entry, References
from gradmark.measuring.roofline import Rooflines
from gradmark.measuring.rounds import Rounds
from gradmark.measuring.series import Series
from gradmark.measuring.track import Track
from gradmark.results.record.cell import Cell

MAX_STARTING = 4

Progress = Callable[[float, str], None]  # the share of the race that is done, and what is next


@dataclass(frozen=True)
class Protocol:
    timed: bool = True
    profiled: bool = False
    function_alone: bool = True
    roofline: bool = True
    jobs: int = 3  # how often a short workload is run
    fewest_rounds: int = 60
    # After those, rounds go on until every time has settled, or this budget is spent.
    seconds_a_cell: float = 2.0
    most_seconds: float = 18.0


class Race:
    def __init__(
        self,
        track: Track,
        references: References,
        entries: Sequence[Entry],
        protocol: Protocol,
        progress: Progress,
    ) -> None:
        self._track, self._references = track, references
        self._protocol, self._progress = protocol, progress
        self._entrants = [Entrant(track, site, planned) for site, planned in entries]
        self._rooflines = Rooflines(track)
        self._unreported = list(self._entrants)

    @property
    def cells(self) -> list[Cell]:
        """In the order of the entries. They are final once `run` has ended."""
        return [entrant.cell for entrant in self._entrants]

    def run(self) -> Generator[list[Cell], None, None]:
        """Yields each fault as it happens, and all the other cells together at the end."""
        try:
            if self._entrants[0].planned.operator.is_workload:
                yield from self._start(self._running(), 0.0, 0.1)
                yield from self._each("checking", 0.1, 0.25, self._check_for_job)
                yield from self._run_jobs()
            else:
                yield from self._start(self._running(), 0.0, 0.3)
                yield from self._each("checking", 0.3, 0.65, self._make_ready)
                if self._protocol.timed:
                    yield from self._time()
                yield from self._each("finishing", 0.9, 1.0, self._finish)
            yield [entrant.cell for entrant in self._unreported]
        finally:
            for entrant in self._entrants:
                entrant.close()

    def finish(self) -> list[Cell]:
        """Run it to its end, for a caller that has no use for early faults."""
        for _ in self.run():
            pass
        return self.cells

    def _running(self) -> list[Entrant]:
        return [entrant for entrant in self._entrants if entrant.running]

    def _attempt(self, entrant: Entrant, step: Callable[[], object]) -> Iterator[list[Cell]]:
        try:
            step()
        except CellError as error:
            entrant.fail(error)
            self._unreported.remove(entrant)
            yield [entrant.cell]

    def _each(
        self, doing: str, start: float, end: float, step: Callable[[Entrant], None]
    ) -> Iterator[list[Cell]]:
        entrants = self._running()
        random.Random().shuffle(entrants)  # so that drift favours no cell's compile time
        for done, entrant in enumerate(entrants):
            share = start + (end - start) * done / len(entrants)
            self._progress(share, f"{doing} {entrant.cell.identity.backend}")
            yield from self._attempt(entrant, partial(step, entrant))

    def _start(
        self, entrants: list[Entrant], start: float, end: float, for_job: bool = False
    ) -> Iterator[list[Cell]]:
        """Imports and the reference overlap, a core each. Nothing after them does."""
        entrants = sorted(entrants, key=lambda each: not each.planned.backend.slow_start)
        with ThreadPoolExecutor(min(MAX_STARTING, len(self._track.cores.untaken()))) as pool:
            try:
                self._references.order([(each.site, each.planned) for each in entrants], pool)
                started = [pool.submit(self._start_one, entrant, for_job) for entrant in entrants]
                for done, (entrant, future) in enumerate(zip(entrants, started, strict=True)):
                    self._progress(start + (end - start) * done / len(entrants), "starting workers")
                    yield from self._attempt(entrant, partial(self._join, entrant, future))
            except BaseException:
                self._track.abandon()
                raise

    def _start_one(self, entrant: Entrant, for_job: bool) -> None:
        if not self._references.has_failed(entrant.site, entrant.planned):
            entrant.start(for_job, self._protocol.profiled)

    def _join(self, entrant: Entrant, start: Future[None]) -> None:
        try:
            self._references.wait_for(entrant.site, entrant.planned)
        except CellError:
            wait([start])  # a worker is closed only once no thread is asking it
            raise
        start.result()

    def _check(self, entrant: Entrant) -> None:
        entrant.prepare(self._references.wait_for(entrant.site, entrant.planned))
        entrant.call_cold()
        entrant.check()

    def _check_for_job(self, entrant: Entrant) -> None:
        self._check(entrant)
        entrant.calibrate()
        entrant.recheck()
        entrant.close()  # it has compiled, and a job starts cold

    def _run_jobs(self) -> Iterator[list[Cell]]:
        """The quickest go first, and tell how many calls the others would have to make."""
        timed = self._protocol.timed
        everyone = [Jobs(entrant, self._track, timed) for entrant in self._running()]
        heat = sorted(everyone, key=lambda each: each.entrant.call_seconds)
        heats = self._protocol.jobs if timed else 1
        span = 0.75 / heats

        def run(jobs: Jobs) -> None:
            jobs.require_time(min((o.runs[0]["calls"] for o in everyone if o.runs), default=1))
            jobs.run()

        for number in range(heats):
            start = 0.25 + span * number
            yield from self._start([each.entrant for each in heat], start, start, for_job=True)
            for done, jobs in enumerate(heat):
                if (entrant := jobs.entrant).running:
                    doing = f"the job on {entrant.cell.identity.backend}"
                    self._progress(start + span * done / len(heat), doing)
                    yield from self._attempt(entrant, partial(run, jobs))
            heat = [each for each in heat if each.entrant.running and each.is_worth_repeating]
            random.Random().shuffle(heat)
        for jobs in everyone:
            if jobs.entrant.running:
                jobs.record()

    def _make_ready(self, entrant: Entrant) -> None:
        self._check(entrant)
        if self._protocol.timed:
            entrant.calibrate()
            if self._protocol.function_alone:
                entrant.add_function_alone()

    def _time(self) -> Iterator[list[Cell]]:
        protocol = self._protocol
        owners = {series: entrant for entrant in self._running() for series in entrant.series}

        def able() -> list[Series]:
            return [each for each, its in owners.items() if its.running and its.has_time_for(each)]

        seconds = min(protocol.most_seconds, protocol.seconds_a_cell * len(self._running()))
        for round_, series, done in Rounds(protocol.fewest_rounds, seconds, able):
            self._progress(0.65 + 0.25 * done, f"round {round_ + 1}")
            if (entrant := owners[series]).running:
                yield from self._attempt(entrant, partial(entrant.sample, series, round_))

    def _finish(self, entrant: Entrant) -> None:
        entrant.recheck()
        if self._protocol.profiled:
            entrant.profile()
        if self._protocol.timed:
            entrant.measure_memory()
            entrant.record()
            entrant.cell.roofline = self._rooflines.of(entrant) if self._protocol.roofline else None
        entrant.close()
