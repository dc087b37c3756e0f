"""A track: this machine, made ready for races. It owns every process and file that they need."""

import hashlib
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from gradmark.backends.catalogue import Backend
from gradmark.errors import CellError
from gradmark.measuring import room
from gradmark.measuring.cores import Cores, pin
from gradmark.measuring.guardian import Guardian
from gradmark.measuring.process import Limits, WorkerProcess
from gradmark.measuring.site import Site
from gradmark.selection import Selection

# For loading a file and making its inputs and reference, on top of a cell's timeout.
GRACE_S = 15.0


class Track:
    def __init__(self, selection: Selection, lasting: Path | None = None) -> None:
        """`lasting` is a folder for the inputs of a run that takes several tracks."""
        self.selection = selection
        limit = selection.max_memory or room.default_limit()
        self.limits = Limits(selection.timeout, limit, room.reserve())
        self.cores = Cores(max(selection.threads))
        self.scratch = Path(tempfile.mkdtemp(prefix="gradmark-"))
        self._guardian = Guardian(self.scratch)
        self._workers: list[WorkerProcess] = []
        self._starting = threading.Lock()
        self._abandoned = False
        self._lasting = lasting or self.scratch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()
        self._guardian.close()
        self.cores.close()

    def start_worker(
        self,
        site: Site,
        backend: Backend | None = None,
        threads: int = 1,
        capped: bool = True,
        device: str = "cpu",
    ) -> WorkerProcess:
        with self._starting:
            if self._abandoned:
                raise CellError("error", "the run was stopped")
            scratch = Path(tempfile.mkdtemp(dir=self.scratch))
            env = site.environment(scratch, backend, threads, device)
            limits = (
                self.limits if capped else replace(self.limits, max_memory=room.default_limit())
            )
            worker = WorkerProcess(site, env, scratch, limits, self._guardian)
            self._workers.append(worker)
            if len(cores := self.cores.untaken()) >= threads:
                pin(worker.pid, cores)
        return worker

    @contextmanager
    def errand(self, site: Site, capped: bool = True) -> Iterator[WorkerProcess]:
        """A worker for a job off the clock; `capped` holds it to the cells' --max-memory."""
        with closing(self.start_worker(site, capped=capped)) as worker:
            yield worker

    def inputs_path(self, site: Site, job: str) -> Path:
        """Where a job's inputs may lie for as long as the run lasts."""
        return self._lasting / f"inputs-{hashlib.sha256(f'{site!r}{job!r}'.encode()).hexdigest()}"

    @property
    def errand_seconds(self) -> float:
        return self.limits.timeout + GRACE_S

    def abandon(self) -> None:
        """End every worker and start no more, which frees any thread that waits for one."""
        with self._starting:
            self._abandoned = True
        for worker in self._workers:
            worker.kill()
