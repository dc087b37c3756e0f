"""What runs on a Dask worker. The measuring is done, as ever, by processes of its own."""

import asyncio
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradmark.cluster.file_bundle import FileBundle, located, mirrored
from gradmark.measuring import Setup, measure
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import environment_record
from gradmark.plan.planning import PlannedCell
from gradmark.plan.selection import Selection
from gradmark.processes import machine
from gradmark.processes.cores import machine_lock
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.pool import WorkerPool
from gradmark.results.record.cell import Cell


@dataclass(frozen=True)
class RunSpec:
    """What a host needs for all the races of one run."""

    selection: Selection
    config: MeasureConfig
    bundle: FileBundle
    pickled: Mapping[str, bytes]  # the problems that live in the client's process, by file name


@dataclass
class HostState:
    spec: RunSpec
    root: Path
    environment: WorkerEnvironment
    pool: WorkerPool | None = None  # one for each race, so that no process outlives a lost client


_states: dict[str, HostState] = {}  # by a token for each run and worker


async def open_run(token: str, spec: RunSpec, dask_worker: Any) -> dict[str, Any]:
    """Unpack, and return this host's environment. Dask removes the folder if we never do."""
    return await asyncio.to_thread(_open_run, token, spec, dask_worker.local_directory)


def _open_run(token: str, spec: RunSpec, scratch: str) -> dict[str, Any]:
    root, bundle = Path(tempfile.mkdtemp(prefix="gradmark-", dir=scratch)).resolve(), spec.bundle
    bundle.unpack(root / "files")
    environment = WorkerEnvironment(
        folder=mirrored(root / "files", bundle.folder),
        env=spec.selection.env,
        import_paths=[str(mirrored(root / "files", path)) for path in bundle.import_paths],
    )
    _states[token] = HostState(replace(spec, bundle=FileBundle(bundle.folder)), root, environment)
    with Setup(MeasureConfig(timed=False)).open_pool(spec.selection) as pool:
        return environment_record(pool, environment, spec.selection.devices)


def run_race(token: str, race: list[PlannedCell], paths: Mapping[str, str]) -> list[Cell]:
    """`paths` are the texts that name a file, each with its absolute path on the client."""
    state = _states[token]
    spec, files = state.spec, state.root / "files"
    moved = {text: str(mirrored(files, path)) for text, path in paths.items()}
    one_race_at_a_time = machine_lock(f"host-{machine.short_hash(machine.host_name())}")
    with one_race_at_a_time, Setup(spec.config).open_pool(spec.selection) as pool:
        state.pool, pool.inputs_folder = pool, state.root
        if token not in _states:  # the run ended while this waited for its turn
            return []
        for name, contents in spec.pickled.items():
            (pool.scratch / name).write_bytes(contents)
        cells = measure([(state.environment, _moved(c, moved)) for c in race], pool, spec.config)
    for cell, original in zip(cells, race, strict=True):
        cell.identity = original.identity
        cell.reason = cell.reason and cell.reason.replace(str(files), "")
    return cells


def close_run(token: str) -> None:
    if state := _states.pop(token, None):
        if state.pool:
            state.pool.stop()
        shutil.rmtree(state.root, ignore_errors=True)


def named_paths(race: list[PlannedCell], bundle: FileBundle) -> dict[str, str]:
    """On the client: the texts of a race that name a packed file by more than a relative path."""
    texts = {v for cell in race for v in (cell.problem.source, *cell.identity.params.values())}
    rooted = (text for text in texts if isinstance(text, str) and text.startswith(("/", "~")))
    found = {text: str(located(Path(bundle.folder), text)) for text in rooted}
    return {text: path for text, path in found.items() if path in bundle.files}


def _moved(cell: PlannedCell, moved: Mapping[Any, str]) -> PlannedCell:
    params = {name: moved.get(value, value) for name, value in cell.identity.params.items()}
    problem = replace(cell.problem, source=moved.get(cell.problem.source, cell.problem.source))
    return replace(cell, problem=problem, identity=replace(cell.identity, params=params))
