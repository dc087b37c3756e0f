"""One worker process, watched while it works: whatever befalls it becomes a CellError."""

import contextlib
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle

import psutil

from gradmark import clock
from gradmark.diagnostics import Diagnostic, Line
from gradmark.errors import CellError
from gradmark.processes import memory_limits
from gradmark.processes.cores import pin
from gradmark.processes.reaper import signal_group
from gradmark.processes.worker import Limits, Worker
from gradmark.protocol import ProcessSetup, R, Request
from gradmark.results.record.cell import Status
from gradmark.results.record.redaction import Redactor
from gradmark.source_lines import printed_frames, users_line

POLL_S = 0.05
STACK_WAIT_S = 0.2
EXIT_WAIT_S = 1.0
MAX_LOG_BYTES = 1 << 20
MAX_PRINTED_LENGTH = 200
_STACK_HEADINGS = ("Fatal Python error", "Current thread")


class WorkerProcess(Worker):
    def __init__(
        self,
        pid: int,
        connection: Connection,
        wait: Callable[[], int],
        setup: ProcessSetup,
        limits: Limits,
    ) -> None:
        """`wait` returns its exit status once it has ended. Its log is in a folder of its own."""
        self.pid, self._connection, self._wait = pid, connection, wait
        self._log, self._variables, self._limits = setup.log, setup.variables, limits
        self._process = psutil.Process(pid)
        self._asking, self._killing = threading.Lock(), threading.Lock()
        self._exit_status: int | None = None
        self._machine_checked = 0.0

    def ask(self, request: Request[R], timeout_s: float, handle: int | None = None) -> R:
        """The worker is stopped between requests, so that no idle thread pool spins."""
        with self._asking:
            self._signal(signal.SIGCONT)
            with contextlib.suppress(OSError):  # it is dead, which the wait finds out
                self._connection.send(request)
                if handle is not None:
                    send_handle(self._connection, handle, self.pid)
            reply = self._wait_for_reply(clock.now() + timeout_s, request.stage)
            self._check_memory()
            self._signal(signal.SIGSTOP)
        return request.read_reply(reply)

    def printed(self) -> bool:
        if size := self._log.stat().st_size:
            os.truncate(self._log, 0)
        return size > 0

    def pin(self, cores: Sequence[int]) -> None:
        pin(self.pid, cores)

    def kill(self) -> None:
        self._end()

    def _end(self) -> int:
        """Returns its exit status."""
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

    def _wait_for_reply(self, deadline: float, stage: Diagnostic | None) -> bytes:
        try:
            while not self._connection.poll(POLL_S):
                if self.has_ended():  # a child of its own may hold the connection open
                    raise EOFError
                if clock.now() > deadline:
                    seconds = self._limits.timeout_s
                    cause = Diagnostic("timed-out", timeout_s=seconds, stage=stage)
                    raise self._stopped("timeout", cause)
                self._check_memory()
                if self._log.stat().st_size > MAX_LOG_BYTES:
                    self._log.write_text("…\n")
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise CellError("crashed", self._cause_of_death()) from None

    def has_ended(self) -> bool:
        try:
            return self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True

    def _check_memory(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.peak_resident = max(self.peak_resident, self._process.memory_info().rss)
        if self.peak_resident > self._limits.max_memory:
            cause = Diagnostic("over-max-memory", max_memory=self._limits.max_memory)
            raise self._stopped("oom", cause)
        if time.monotonic() < self._machine_checked + POLL_S:  # it takes a fifth of a turn
            return
        self._machine_checked = time.monotonic()
        if memory_limits.free_bytes() < self._limits.reserve:
            raise self._stopped("oom", Diagnostic("machine-out-of-memory"))

    def _stopped(self, status: Status, cause: Diagnostic) -> CellError:
        """Ask where it is, then end it."""
        os.truncate(self._log, 0)
        with contextlib.suppress(psutil.Error):
            self._process.send_signal(signal.SIGUSR1)
        _wait_until(self._users_line, STACK_WAIT_S)
        self.kill()
        return CellError(status, cause.located(self._users_line()))

    def _cause_of_death(self) -> Diagnostic:
        _wait_until(self.has_ended, EXIT_WAIT_S)
        status = self._end()
        if status == -signal.SIGKILL:
            return Diagnostic("killed")
        if status < 0:
            name = next((each.name for each in signal.Signals if each == -status), str(status))
            description = signal.strsignal(-status)
            return Diagnostic(
                "fatal-signal", self._users_line(), signal=name, description=description
            )
        last_line = self._log_text().strip().rpartition("\n")[2]
        printed = Redactor.of_worker(self._variables).text(last_line)[:MAX_PRINTED_LENGTH]
        return Diagnostic("exited", status=status, printed=printed)

    def _users_line(self) -> Line | None:
        """In the stacks that it has written to its log, the running thread's first."""
        text = self._log_text()
        start = max(0, *(text.rfind(heading) for heading in _STACK_HEADINGS))
        return users_line(printed_frames(text[start:]) + printed_frames(text[:start]))

    def _log_text(self) -> str:
        return self._log.read_bytes()[-MAX_LOG_BYTES:].decode(errors="replace")


def _wait_until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
