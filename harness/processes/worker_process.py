"""One worker process, watched while it works: whatever befalls it becomes a CellError."""

import contextlib
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from gradmark.diagnostics.units import bytes_text
from gradmark.errors import CellError
from gradmark.processes import memory_limits
from gradmark.processes.reaper import signal_group
from gradmark.protocol import R, Request
from gradmark.results.record.cell import Status
from gradmark.source_lines import at_users_line, printed_frames

POLL_S = 0.05
STACK_WAIT_S = 0.2
EXIT_WAIT_S = 1.0
MAX_LOG_BYTES = 1 << 20
_STACK_HEADINGS = ("Fatal Python error", "Current thread")


@dataclass(frozen=True)
class Limits:
    timeout_s: float
    max_memory: int
    reserve: int  # with less of the machine's memory free, the worker is stopped


class WorkerProcess:
    def __init__(
        self, pid: int, connection: Connection, wait: Callable[[], int], log: Path, limits: Limits
    ) -> None:
        """`wait` returns its exit status once it has ended. `log` is in a folder of its own."""
        self.pid, self._connection, self._wait = pid, connection, wait
        self._log, self._limits = log, limits
        self._process = psutil.Process(pid)
        self._asking, self._killing = threading.Lock(), threading.Lock()
        self._exit_status: int | None = None
        self.preload_s = 0.0  # what its fork servers spent on importing its framework
        self.peak_resident = 0
        self._machine_checked = 0.0

    def ask(self, request: Request[R], timeout_s: float, handle: int | None = None) -> R:
        """The worker is stopped between requests, so that no idle thread pool spins."""
        with self._asking:
            self._signal(signal.SIGCONT)
            with contextlib.suppress(OSError):  # it is dead, which the wait finds out
                self._connection.send(request)
                if handle is not None:
                    send_handle(self._connection, handle, self.pid)
            reply = self._wait_for_reply(time.monotonic() + timeout_s, request.stage)
            self._check_memory()
            self._signal(signal.SIGSTOP)
        return request.read_reply(reply)

    def printed(self) -> bool:
        """Whether it has printed anything since this was last asked."""
        if size := self._log.stat().st_size:
            os.truncate(self._log, 0)
        return size > 0

    def kill(self) -> int:
        """Safe from any thread: a request under way ends as `crashed`. Returns the exit status."""
        with self._killing:
            if self._exit_status is None:
                self._signal(signal.SIGKILL)
                self._exit_status = self._wait()
        return self._exit_status

    def close(self) -> None:
        self.kill()
        self._connection.close()
        shutil.rmtree(self._log.parent, ignore_errors=True)

    def _signal(self, number: signal.Signals) -> None:
        if self._exit_status is None:  # or its id may be another process's by now
            signal_group(self.pid, number)

    def _wait_for_reply(self, deadline: float, stage: str) -> bytes:
        try:
            while not self._connection.poll(POLL_S):
                if self.has_ended():  # a child of its own may hold the connection open
                    raise EOFError
                if time.monotonic() > deadline:
                    what = f"not done in {self._limits.timeout_s:g} s" + f", during {stage}" * bool(
                        stage
                    )
                    raise self._stopped("timeout", what, "raise --timeout")
                self._check_memory()
                if self._log.stat().st_size > MAX_LOG_BYTES:
                    self._log.write_text("…\n")
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._death() from None

    def has_ended(self) -> bool:
        try:
            return self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True

    def _check_memory(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.peak_resident = max(self.peak_resident, self._process.memory_info().rss)
        if self.peak_resident > self._limits.max_memory:
            what = f"its process passed {bytes_text(self._limits.max_memory)}"
            raise self._stopped("oom", what, "raise --max-memory")
        if time.monotonic() < self._machine_checked + POLL_S:  # it takes a fifth of a turn
            return
        self._machine_checked = time.monotonic()
        if memory_limits.free_bytes() < self._limits.reserve:
            what = "the machine was running out of memory"
            raise self._stopped("oom", what, "race fewer backends at once")

    def _stopped(self, status: Status, what: str, remedy: str) -> CellError:
        """Ask where it is, then end it."""
        os.truncate(self._log, 0)
        with contextlib.suppress(psutil.Error):
            self._process.send_signal(signal.SIGUSR1)
        _wait_until(self._where, STACK_WAIT_S)
        self.kill()
        return CellError(status, f"{what}{self._where()}: {remedy}")

    def _death(self) -> CellError:
        _wait_until(self.has_ended, EXIT_WAIT_S)
        code = self.kill()
        if code == -signal.SIGKILL:
            return CellError("crashed", "killed by SIGKILL, perhaps for lack of memory")
        if code < 0:
            name = next((each.name for each in signal.Signals if each == -code), str(-code))
            return CellError(
                "crashed",
                f"killed by {name} ({signal.strsignal(-code)}){self._where()}: "
                f"look for a bad index or pointer in native code",
            )
        last_line = "".join(self._log_text().strip().splitlines()[-1:])[:200]
        said = f", after printing: {last_line}" if last_line else ""
        return CellError("crashed", f"its process exited with status {code}{said}")

    def _where(self) -> str:
        text = self._log_text()
        start = max(0, *(text.rfind(heading) for heading in _STACK_HEADINGS))
        return at_users_line(printed_frames(text[start:]) + printed_frames(text[:start]))

    def _log_text(self) -> str:
        return self._log.read_bytes()[-MAX_LOG_BYTES:].decode(errors="replace")


def _wait_until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
