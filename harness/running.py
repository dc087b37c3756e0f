"""A run from end to end: problem → plan → race → record."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gradmark import machine, planning
from gradmark.cluster.connection import connected
from gradmark.cluster.host import Order
from gradmark.cluster.luggage import Luggage
from gradmark.errors import UsageError
from gradmark.measuring.discovery import discover, environment_of
from gradmark.measuring.race import Protocol, Race
from gradmark.measuring.references import References
from gradmark.measuring.site import Site
from gradmark.measuring.track import Track
from gradmark.problems import pickling
from gradmark.problems.definition import Problem
from gradmark.problems.description import Description
from gradmark.recording import Observer, Recorder
from gradmark.results.record import store
from gradmark.results.record.cell import Cell
from gradmark.results.record.run import Run
from gradmark.selection import Selection

ADJUSTABLE_ON_RESUME = ("timeout", "max_memory")

Kind = Literal["run", "check", "profile"]  # the command, of which only the first times anything


@dataclass(frozen=True)
class Request:
    selection: Selection
    command: Sequence[str]
    kind: Kind = "run"
    objects: Sequence[Problem] = ()  # the selection's problems that live in this process
    scheduler: Any = None  # a Dask client, or a scheduler's address


def start(request: Request, out: Path | None, observer: Observer) -> Run:
    selection = request.selection
    with _ready(request) as (track, site), connected(request.scheduler) as client:
        problems = discover(track, site, selection.problems)
        races = planning.plan(problems, selection)
        facts = header(request, site, problems) | {"planned_cells": sum(map(len, races))}
        with closing(store.Writer.create(out or store.new_path(), facts)) as writer:
            _run_races(track, site, dict(enumerate(races)), writer, observer, client)
            return writer.run


def resume(
    path: Path, given: Mapping[str, Any], kind: Kind, observer: Observer, scheduler: Any = None
) -> Run:
    """Finish a run. `given` are the fields of a Selection that the user repeated or changed."""
    stored = store.load(path)
    selection = _stored_selection(stored, given, kind)
    folder = Path(stored.header["folder"])
    site = Site(folder=folder if folder.is_dir() else Path.cwd(), env=selection.env)
    for warning in stored.warnings:
        observer.warn(warning)
    with Track(selection) as track, connected(scheduler) as client:
        problems = discover(track, site, selection.problems)
        if [each.to_json() for each in problems] != stored.header["problems"]:
            observer.warn("the problems have changed since this run began; its old cells are kept")
        finished = {cell.identity for cell in stored.cells}
        unfinished = {
            number: race
            for number, race in enumerate(planning.plan(problems, selection))
            if any(cell.identity not in finished for cell in race)
        }
        again = {cell.identity for race in unfinished.values() for cell in race}
        with closing(store.Writer.reopen(path, lambda cell: cell.identity in again)) as writer:
            _run_races(track, site, unfinished, writer, observer, client)
            return writer.run


def planned_cells(request: Request) -> list[planning.PlannedCell]:
    with _ready(request) as (track, site):
        problems = discover(track, site, request.selection.problems)
    return [cell for race in planning.plan(problems, request.selection) for cell in race]


def measure_alone(request: Request, cell: planning.PlannedCell, timed: bool) -> Cell:
    """A race of one, which is stored nowhere."""
    with _ready(request) as (track, site):
        protocol = Protocol(timed, function_alone=False, roofline=False)
        return Race(
            track, References(track), [(site, cell)], protocol, Observer().progress
        ).finish()[0]


@contextmanager
def _ready(request: Request) -> Iterator[tuple[Track, Site]]:
    planning.check_names(request.selection)
    with Track(request.selection) as track:
        for problem in request.objects:
            pickling.pack(problem, track.scratch)
        yield track, Site(env=request.selection.env)


def header(request: Request, site: Site, problems: Sequence[Description]) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(request.command),
        "folder": str(site.folder),
        "seed": request.selection.seed,
        "git": machine.git_state(site.folder),
        "timed": request.kind == "run",
        "profiled": request.kind == "profile",
        "selection": asdict(request.selection),
        "problems": [problem.to_json() for problem in problems],
    }


def _stored_selection(stored: Run, given: Mapping[str, Any], kind: Kind) -> Selection:
    try:
        selection = Selection(**stored.header["selection"])
    except (KeyError, TypeError):
        raise UsageError(f"{stored.path} does not say what was planned: start a new run") from None
    if stored.findings:
        raise UsageError(
            f"{stored.path} is a gate, whose sides must be measured afresh: run it again"
        )
    if (command := stored.kind) != kind:
        raise UsageError(f"{stored.path} is a {command}: resume it with `bench {command} --resume`")
    for name, value in given.items():
        if name not in ADJUSTABLE_ON_RESUME and value != getattr(selection, name):
            raise UsageError(
                f"{stored.path} was started with other {name} ({getattr(selection, name)}): "
                f"give --resume alone, or start a new run"
            )
    return replace(selection, **given)


def _run_races(
    track: Track,
    site: Site,
    races: Mapping[int, planning.Race],
    writer: store.Writer,
    observer: Observer,
    client: Any,
) -> None:
    observer.opened(writer.run)
    if not races:
        return
    recorder = Recorder(writer, observer, sum(map(len, races.values())))
    protocol = Protocol(writer.run.timed, profiled=writer.run.kind == "profile")
    environment = environment_of(track, site)
    if client:
        from gradmark.cluster.dispatch import Dispatcher

        luggage = Luggage.pack(site.folder, races.values())
        order = Order(track.selection, protocol, luggage, pickling.parcels(track.scratch))
        Dispatcher(client, order, environment, recorder).run(races)
        return
    recorder.store(0, environment, [])
    for number, planned in races.items():
        with closing(References(track)) as references:
            entries = [(site, cell) for cell in recorder.spared(planned)]
            race = Race(track, references, entries, protocol, partial(recorder.progress, planned))
            with closing(race.run()) as batches:
                for cells in batches:
                    recorder.store(number, environment, cells)
        recorder.finish(race.cells)
