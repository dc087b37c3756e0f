"""Starts a worker as a new interpreter, or forks it from one that has imported its framework.

Fork servers form a tree: a plain worker, then one for each framework, then one for each backend
that imports still more. A server that fails to start is passed over.
"""

import contextlib
import math
import signal
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from pathlib import Path

from gradmark.backends.environments.installed import Installation
from gradmark.backends.traits import Backend
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError, OutOfTimeError
from gradmark.processes.cores import Cores, can_pin
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.reaper import Reaper
from gradmark.processes.worker import Limits, Worker
from gradmark.processes.worker_process import WorkerProcess
from gradmark.protocol import Fork, IsUpToDate, Preload, ProcessSetup, Wait

SERVER_LIMITS = Limits(timeout_s=120.0, max_memory=1 << 62, reserve=0)


@dataclass(frozen=True)
class WorkerSpec:
    environment: WorkerEnvironment
    backend: Backend | None = None
    threads: int = 1
    device: str = "cpu"
    fresh: bool = False  # children of one server share a heap, so a replicate must not be one

    def installation(self) -> Installation:
        """Raises if its family is not installed."""
        if self.backend is None:
            return Installation(self.environment.python)
        found = self.environment.installation_of(self.backend.family)
        if found.lack:
            raise CellError("unavailable", found.lack)
        return found

    def variables(self, scratch: Path, backend: Backend | None) -> dict[str, str]:
        overlay = self.installation().overlay
        return self.environment.variables(scratch, backend, self.threads, self.device, overlay)


@dataclass(frozen=True)
class _Level:
    """A fork server's place in the tree."""

    modules: tuple[str, ...]  # that it has imported, itself or through its parent
    backend: Backend | None  # whose variables it has


class Launcher:
    """It owns every process that it starts, and the folder `scratch`."""

    def __init__(self, forks: bool = True) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="gradmark-"))
        self._forks = forks and can_pin()  # only on Linux are the libraries safe to fork
        self._reaper = Reaper(self.scratch)
        self._processes: dict[int, WorkerProcess] = {}
        self._servers: dict[Hashable, WorkerProcess | None] = {}
        self._server_locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._starting, self._stopped = threading.RLock(), False

    def start(self, spec: WorkerSpec, folder: Path, limits: Limits, cores: list[int]) -> Worker:
        """Its files go into a new folder inside `folder`."""
        server = None
        for level in self._levels(spec):
            server = self._server(spec, level, server, cores, limits.started_by) or server
        return self._start(spec, spec.backend, server, folder, limits, cores)

    @property
    def servers(self) -> list[WorkerProcess]:
        """Those that are running."""
        return [server for server in self._servers.values() if server and not server.has_ended()]

    def is_up_to_date(self) -> bool:
        """Whether new servers would import the very files that its own have imported."""
        if self._stopped or not self.scratch.exists():
            return False
        try:
            return all(it.ask(IsUpToDate(), SERVER_LIMITS.timeout_s) for it in self.servers)
        except CellError:
            return False

    def claim_cores(self, count: int) -> Cores:
        """For its workers to be timed on."""
        return Cores(count)

    def threads(self, width: int) -> Executor:
        """For asking so many of its workers at once."""
        return ThreadPoolExecutor(width)

    def stop(self) -> None:
        """End every process and start no more, which frees any thread that waits for one."""
        with self._starting:
            self._stopped = True
        for process in reversed(list(self._processes.values())):  # children before their servers
            process.kill()

    def close(self) -> None:
        self.stop()
        for server in filter(None, self._servers.values()):
            server.close()
        self._servers.clear()
        self._reaper.close()

    def _levels(self, spec: WorkerSpec) -> list[_Level]:
        """Of the servers above the worker, from the top."""
        if not self._forks or spec.fresh or spec.device != "cpu":
            return []
        if (backend := spec.backend) is None:
            return [_Level((), None)]
        if not (framework := backend.family.preload):
            return []
        if backend.preload:
            own = _Level((*framework, *backend.preload), backend)
            return [_Level((), None), _Level(framework, None), own]
        return [_Level((), backend), _Level(framework, backend)]

    def _server(
        self,
        spec: WorkerSpec,
        level: _Level,
        parent: WorkerProcess | None,
        cores: list[int],
        deadline: float,
    ) -> WorkerProcess | None:
        """Started when it is first needed, and again if it has died."""
        variables = spec.variables(self.scratch / "server", level.backend)
        key = spec.installation().python, level.modules, frozenset(variables.items())
        with self._server_locks[key]:
            known = self._servers.get(key)
            if key not in self._servers or (known and known.has_ended()):
                server = self._start(
                    spec, level.backend, parent, self.scratch, SERVER_LIMITS, cores
                )
                self._servers[key] = _preloaded(server, level.modules, deadline)
            return self._servers[key]

    def _start(
        self,
        spec: WorkerSpec,
        backend: Backend | None,
        server: WorkerProcess | None,
        folder: Path,
        limits: Limits,
        cores: list[int],
    ) -> WorkerProcess:
        python = spec.installation().python
        with self._starting:
            if self._stopped:
                raise CellError("error", Diagnostic("run-stopped"))
            scratch = Path(tempfile.mkdtemp(dir=folder))
            variables = spec.variables(scratch, backend)
            setup = ProcessSetup(spec.environment.folder, variables, scratch / "log")
            setup.log.touch()
            ours, theirs = Pipe()
            with theirs:
                if server:
                    pid, wait = _fork(server, setup, theirs.fileno())
                else:
                    pid, wait = _spawn(python, setup, theirs.fileno())
            self._reaper.watch(pid)
            process = WorkerProcess(pid, ours, partial(self._reap, pid, wait), setup, limits)
            self._processes[pid] = process
        process.preload_s = server.preload_s if server else 0.0
        process.pin(cores)
        return process

    def _reap(self, pid: int, wait: Callable[[], int]) -> int:
        self._reaper.forget(pid)
        self._processes.pop(pid, None)
        return wait()


def _preloaded(
    server: WorkerProcess, modules: tuple[str, ...], deadline: float
) -> WorkerProcess | None:
    try:
        server.preload_s += server.ask_by(deadline, Preload(modules), SERVER_LIMITS.timeout_s)
    except CellError:  # each worker will meet the same fault, and say what it is
        server.close()
        return None
    except OutOfTimeError:
        server.close()
        raise
    return server


def _spawn(python: str, setup: ProcessSetup, descriptor: int) -> tuple[int, Callable[[], int]]:
    with setup.log.open("ab") as log:
        try:
            process = subprocess.Popen(
                [python, "-P", "-u", "-m", "gradmark.worker", str(descriptor)],
                cwd=setup.folder,
                env=setup.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                start_new_session=True,  # a group of its own, so its children end with it
            )
        except OSError as error:
            cause = Diagnostic("interpreter-does-not-start", python=python, message=error.strerror)
            raise CellError("error", cause) from None
    return process.pid, process.wait


def _fork(
    server: WorkerProcess, setup: ProcessSetup, descriptor: int
) -> tuple[int, Callable[[], int]]:
    pid = server.ask(Fork(setup), SERVER_LIMITS.timeout_s, handle=descriptor)

    def wait() -> int:
        with contextlib.suppress(CellError):  # its server is gone too
            return server.ask(Wait(pid), math.inf)
        return -signal.SIGKILL

    return pid, wait
