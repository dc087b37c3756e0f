"""What runs on a Dask worker. The measuring is done, as ever, by processes of its own."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gradmark.cluster.file_bundle import FileBundle, mirrored
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import UsageError
from gradmark.measuring import Setup
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import environment_records
from gradmark.plan.planning import PlannedCell
from gradmark.plan.selection import Selection
from gradmark.processes import machine
from gradmark.processes.cores import machine_lock
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import Launcher
from gradmark.processes.pool import WorkerPool
from gradmark.results.record.cell import Cell
from gradmark.source_tree import SourceTree
from gradmark.user_files.respelling import respelled


@dataclass(frozen=True)
class RunSpec:
    """What a host needs for all the races of one run."""

    selection: Selection
    config: MeasureConfig
    environments: Sequence[WorkerEnvironment]  # as on the client; a gate has two
    bundle: FileBundle
    pickled: Mapping[str, bytes] = field(default_factory=dict)  # the client's own problems, by file
    forks: bool = True
    python: str = field(default_factory=lambda: sys.executable)  # the client's


@dataclass
class HostState:
    spec: RunSpec
    root: Path
    environments: list[WorkerEnvironment]
    pool: WorkerPool | None = None  # one for each race, so that no process outlives a lost client

    def moved(self, cell: PlannedCell, paths: Mapping[Any, str]) -> PlannedCell:
        """`paths` are the texts that name a file, each with its absolute path on the client."""
        here = {text: str(mirrored(self.root / "files", path)) for text, path in paths.items()}
        params = {name: here.get(value, value) for name, value in cell.identity.params.items()}
        problem = replace(cell.problem, source=here.get(cell.problem.source, cell.problem.source))
        return replace(cell, problem=problem, identity=replace(cell.identity, params=params))

    def path_on_client(self, text: str) -> str:
        return text.replace(str(self.root / "files"), "")

    def diagnostic_on_client(self, diagnostic: Diagnostic) -> Diagnostic:
        return respelled(diagnostic, self.path_on_client)

    def cell_on_client(self, cell: Cell, planned: PlannedCell) -> Cell:
        """What `moved` has changed is put back, in its identity and in all that is said of it."""
        cause = cell.cause and self.diagnostic_on_client(cell.cause)
        remarks = [self.diagnostic_on_client(each) for each in cell.remarks]
        cell = replace(cell, identity=planned.identity)
        return cell.explained(cause, remarks, self.spec.selection.surface)


_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_states: dict[str, HostState] = {}  # by a token for each run and worker


def machine_key() -> str:
    """Equal for workers that would disturb each other. A node's containers share its kernel."""
    if os.environ.get("GRADMARK_HOST") or not os.access(_BOOT_ID, os.R_OK):
        return machine.host_name()
    return _BOOT_ID.read_text().strip()


async def open_run(token: str, spec: RunSpec, dask_worker: Any) -> list[dict[str, Any]]:
    """Unpack, and describe each environment here. Dask removes the folder if we never do."""
    return await asyncio.to_thread(_open_run, token, spec, dask_worker.local_directory)


def _open_run(token: str, spec: RunSpec, scratch: str) -> list[dict[str, Any]]:
    root = Path(tempfile.mkdtemp(prefix="gradmark-", dir=scratch)).resolve()
    spec.bundle.unpack(root / "files")
    environments = [_mirrored(each, spec, root / "files") for each in spec.environments]
    without_files = replace(spec, bundle=FileBundle(spec.bundle.folder))
    _states[token] = HostState(without_files, root, environments)
    with open_pool(spec, MeasureConfig(timed=False)) as pool:
        return environment_records(pool, environments, spec.selection)


def _mirrored(environment: WorkerEnvironment, spec: RunSpec, files: Path) -> WorkerEnvironment:
    def here(path: str | Path) -> str:
        return str(mirrored(files, path))

    folder = mirrored(files, environment.folder)
    folder.mkdir(parents=True, exist_ok=True)
    if tree := environment.tree:
        roots = [here(root) for root in tree.import_roots]
        tree = SourceTree(tree.side, here(tree.root), here(tree.other_root), roots, tree.packages)
    python = sys.executable if environment.python == spec.python else environment.python
    paths = [here(path) for path in spec.bundle.import_paths]
    unsent = [here(path) for path in spec.bundle.mentioned]
    return WorkerEnvironment(python, folder, environment.env, tree, paths, unsent)


@contextmanager
def open_pool(spec: RunSpec, config: MeasureConfig) -> Iterator[WorkerPool]:
    launcher = Launcher(spec.forks)
    with closing(launcher), Setup(config, launcher).open_pool(spec.selection) as pool:
        yield pool


@contextmanager
def turn(token: str) -> Iterator[tuple[HostState, WorkerPool]]:
    """This host, once no other job is using it."""
    state = _states[token]
    lock = machine_lock(f"host-{machine.short_hash(machine.host_name())}")
    with lock, open_pool(state.spec, state.spec.config) as pool:
        state.pool, pool.inputs_folder = pool, state.root
        if token not in _states:
            raise UsageError("the run ended while this waited for its turn")
        for name, contents in state.spec.pickled.items():
            (pool.scratch / name).write_bytes(contents)
        try:
            yield state, pool
        except UsageError as error:
            raise UsageError(state.diagnostic_on_client(diagnostic_of(error))) from None


def close_run(token: str) -> None:
    if state := _states.pop(token, None):
        if state.pool:
            state.pool.stop()
        shutil.rmtree(state.root, ignore_errors=True)
