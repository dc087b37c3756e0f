"""A run from end to end: problems → plan → races → record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from gradmark.cluster.connection import connected
from gradmark.errors import LoadError, UsageError
from gradmark.measuring import Setup, measure
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import discover, environment_record
from gradmark.plan import planning
from gradmark.plan.backend_names import selected_backends
from gradmark.plan.planning import PlannedCell
from gradmark.plan.selection import Selection
from gradmark.problems import pickling
from gradmark.problems.definition import Problem
from gradmark.problems.description import Description
from gradmark.problems.errors import ProblemError
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.pool import WorkerPool
from gradmark.recording import Kind, Recorder, header
from gradmark.reports.text.progress import Observer
from gradmark.results.record import store
from gradmark.results.record.cell import Cell, Identity
from gradmark.results.record.header import PlainHeader
from gradmark.results.record.redaction import Redactor, public_params
from gradmark.results.record.run import PlainRun, Run
from gradmark.worker import own_modules


@dataclass(frozen=True)
class RunRequest:
    selection: Selection
    kind: Kind = "run"
    objects: Sequence[Problem] = ()  # the selection's problems that live in this process
    scheduler: Any = None  # a Dask client, or a scheduler's address
    setup: Setup = field(default_factory=Setup)
    is_wanted: Callable[[Identity], bool] = lambda identity: True  # of the selection's cells


@dataclass(frozen=True)
class OpenRun:
    selection: Selection
    config: MeasureConfig
    pool: WorkerPool
    environment: WorkerEnvironment
    client: Any
    objects: Sequence[Problem]

    def load_problems(self) -> list[Description]:
        """Packs those of this process for the workers, and asks a worker to describe them all."""
        problems = self._described()
        # A module may derive its globals from the variables that the user gives the workers.
        if any(each.differing_globals for each in problems) and not self.selection.env:
            return self._described_with_the_callers_modules()
        return problems

    def _described(self) -> list[Description]:
        for problem in self.objects:
            pickling.pack(problem, self.pool.scratch, own_modules.fingerprints())
        backends = selected_backends(self.selection.backends)
        return discover(self.pool, self.environment, self.selection.problems, backends)

    def _described_with_the_callers_modules(self) -> list[Description]:
        try:
            with pickling.sending_whole(own_modules.imported()):
                return self._described()
        except (ProblemError, LoadError):  # such as for a lock; the cells then say what differs
            return self._described()

    def run_races(
        self, races: Mapping[int, list[PlannedCell]], writer: store.Writer[Run], observer: Observer
    ) -> Run:
        observer.opened(writer.run)
        if not races:
            return writer.run
        sources = partial(self.pool.sources.relative_to, self.environment.folder)
        recorder = Recorder(writer, observer, sum(map(len, races.values())), sources)
        here = environment_record(self.pool, self.environment, self.selection)
        if self.client:
            from gradmark.cluster.races import run_races

            run_races(
                self.client,
                races,
                self.selection,
                self.config,
                self.environment,
                self.pool,
                here,
                recorder,
            )
            return writer.run
        recorder.store(0, here)
        for number, race in races.items():
            entries = [(self.environment, cell) for cell in recorder.skip_larger_than_failed(race)]
            measured = measure(
                entries,
                self.pool,
                self.config,
                partial(recorder.progress, race),
                on_failure=partial(recorder.store, number, here),
                on_early_figures=observer.early_figures,
            )
            recorder.finish(number, here, measured)
        return writer.run


def start(request: RunRequest, command: Sequence[str], out: Path | None, observer: Observer) -> Run:
    with opened(request, Path.cwd()) as run:
        observer.progress(0.0, "loading the problem")
        problems = run.load_problems()
        planned = planning.plan(problems, run.selection)
        races = [[cell for cell in race if request.is_wanted(cell.identity)] for race in planned]
        common = header(command, request.kind, request.selection, problems)
        first_line = PlainHeader(**vars(common), planned_cells=sum(map(len, races)))
        empty: Run = PlainRun(out or store.new_path(), first_line)
        with closing(store.Writer.create(empty)) as writer:
            return run.run_races(dict(enumerate(races)), writer, observer)


def resume(request: RunRequest, stored: Run, observer: Observer) -> Run:
    """A race that lacks any of its cells is run again whole."""
    for warning in stored.warnings:
        observer.warn(warning)
    folder = Path(stored.header.folder)
    with opened(request, folder if folder.is_dir() else Path.cwd()) as run:
        run.pool.sources.expect(stored.sources, run.environment.folder)
        run.pool.sources.require_unchanged()
        observer.progress(0.0, "loading the problem")
        problems = run.load_problems()
        races = planning.plan(problems, run.selection)
        redactor = Redactor([*run.selection.env.items()])
        public = [replace(each, **redactor.data(asdict(each))) for each in problems]
        is_same = all(map(Description.is_as_stored, public, stored.header.problems))
        if not is_same or len(problems) != len(stored.header.problems):
            raise UsageError(
                f"the problems have changed since {stored.path} began: start a new run"
            )
        finished = {c.identity for c in stored.cells if not stored.missing_arrays.get(c.identity)}
        unfinished = {
            number: race
            for number, race in enumerate(races)
            if any(_as_stored(cell.identity) not in finished for cell in race)
        }
        again = {_as_stored(cell.identity) for race in unfinished.values() for cell in race}
        writer = store.Writer.reopen(stored, lambda c: c.identity in again, run.selection.env)
        with closing(writer):
            return run.run_races(unfinished, writer, observer)


def _as_stored(identity: Identity) -> Identity:
    return replace(identity, params=public_params(identity.params))


def planned_cells(request: RunRequest) -> list[PlannedCell]:
    with opened(replace(request, kind="check"), Path.cwd()) as run:
        races = planning.plan(run.load_problems(), run.selection)
    return [cell for race in races for cell in race]


def measure_alone(request: RunRequest, cell: PlannedCell) -> Cell:
    """A race of one, which is stored nowhere."""
    with opened(request, Path.cwd()) as run:
        if run.objects:
            run.load_problems()
        config = replace(run.config, function_alone=False, roofline=False)
        [measured] = measure([(run.environment, cell)], run.pool, config)
    return Redactor([*request.selection.env.items()]).cell(measured)


@contextmanager
def opened(request: RunRequest, folder: Path) -> Iterator[OpenRun]:
    selection, kind = request.selection, request.kind
    config = request.setup.config_for(selection)
    config = replace(config, timed=kind == "run", profiled=kind == "profile")
    setup = replace(request.setup, config=config)
    with setup.open_pool(selection) as pool, connected(request.scheduler) as client:
        environment = WorkerEnvironment(folder=folder, env=selection.env)
        yield OpenRun(selection, config, pool, environment, client, request.objects)
