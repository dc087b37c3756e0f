"""One worker process, watched while it works: whatever befalls it becomes a CellError."""

import contextlib
import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from gradmark.errors import CellError, UsageError
from gradmark.measuring import room
from gradmark.measuring.guardian import Guardian, signal_group
from gradmark.measuring.site import Site
from gradmark.reports.text.units import bytes_text
from gradmark.source_lines import at_users_line, printed_frames

POLL_S = 0.05
STACK_WAIT_S = 0.2
LONGEST_LOG = 1 << 20
_STACK_HEADINGS = ("Fatal Python error", "Current thread")


@dataclass(frozen=True)
class Limits:
    timeout: float
    max_memory: int
    reserve: int


class WorkerProcess:
    def __init__(
        self, site: Site, env: Mapping[str, str], scratch: Path, limits: Limits, guardian: Guardian
    ) -> None:
        self._scratch, self._limits, self._guardian = scratch, limits, guardian
        self._log = scratch / "log"  # takes whatever it prints
        self._closing = threading.Lock()
        self._closed = False
        self._channel, theirs = socket.socketpair()
        with theirs, self._log.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    [site.python, "-P", "-u", "-m", "gradmark.worker", str(theirs.fileno())],
                    cwd=site.folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # a group of its own, so its children end with it
                )
            except OSError as error:
                self._channel.close()
                raise CellError("error", f"cannot start {site.python}: {error.strerror}") from None
        self.pid = self._process.pid
        guardian.watch(self.pid)

    def ask(self, step: str, within: float, /, **arguments: Any) -> Any:
        """Run a step. The worker is stopped between steps, so that no idle thread pool spins."""
        signal_group(self.pid, signal.SIGCONT)
        with contextlib.suppress(OSError):  # it is dead, which the wait finds out
            self._channel.sendall(
                json.dumps({"step": step, "arguments": arguments}).encode() + b"\n"
            )
        reply = json.loads(self._wait_for_line(time.monotonic() + within))
        self._check_memory()
        signal_group(self.pid, signal.SIGSTOP)
        if "usage" in reply:
            raise UsageError(reply["usage"])
        if "failure" in reply:
            raise CellError(*reply["failure"])
        return reply["result"]

    def printed(self) -> bool:
        """Whether it has printed anything since this was last asked."""
        try:
            return self._log.stat().st_size > 0
        finally:
            os.truncate(self._log, 0)

    def kill(self) -> None:
        """Safe from any thread: a step under way ends as `crashed`."""
        with self._closing:
            if not self._closed:
                self._closed = True
                signal_group(self.pid, signal.SIGKILL)
                self._process.wait()
                self._guardian.forget(self.pid)

    def close(self) -> None:
        self.kill()
        self._channel.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _wait_for_line(self, deadline: float) -> bytes:
        line = b""
        with selectors.DefaultSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                if selector.select(POLL_S):
                    line += self._receive()
                elif self._process.poll() is not None:
                    raise self._death()
                elif time.monotonic() > deadline:
                    raise self._stopped(
                        "timeout",
                        f"not done in {self._limits.timeout:g} s",
                        "raise --timeout, or use a smaller --size",
                    )
                else:
                    self._check_memory()
                    if self._log.stat().st_size > LONGEST_LOG:
                        self._log.write_text("…\n")
        return line

    def _receive(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := self._channel.recv(1 << 20):
                return data
        raise self._death()

    def _check_memory(self) -> None:
        try:
            resident = psutil.Process(self.pid).memory_info().rss
        except psutil.Error:
            return
        if resident > self._limits.max_memory:
            what = f"its process passed {bytes_text(self._limits.max_memory)}"
            raise self._stopped("oom", what, "raise --max-memory, or use a smaller --size")
        if room.free_bytes() < self._limits.reserve:
            what = "the machine was running out of memory"
            raise self._stopped("oom", what, "race fewer backends at once, or use a smaller --size")

    def _stopped(self, status: Any, what: str, remedy: str) -> CellError:
        """Ask where it is, then end it."""
        os.truncate(self._log, 0)
        self._process.send_signal(signal.SIGUSR1)
        deadline = time.monotonic() + STACK_WAIT_S
        while not (where := self._where()) and time.monotonic() < deadline:
            time.sleep(0.005)
        self.kill()
        return CellError(status, f"{what}{where}: {remedy}")

    def _death(self) -> CellError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        code = self._process.returncode
        if code == -signal.SIGKILL:
            return CellError("crashed", "killed by SIGKILL, perhaps for lack of memory")
        if code < 0:
            name = next((each.name for each in signal.Signals if each == -code), str(-code))
            return CellError(
                "crashed",
                f"killed by {name} ({signal.strsignal(-code)}){self._where()}: "
                f"look for a bad index or pointer in native code",
            )
        last_words = "".join(self._log_text().strip().splitlines()[-1:])[:200]
        said = f", after printing: {last_words}" if last_words else ""
        return CellError("crashed", f"its process exited with status {code}{said}")

    def _where(self) -> str:
        text = self._log_text()
        start = max(0, *(text.rfind(heading) for heading in _STACK_HEADINGS))
        return at_users_line(printed_frames(text[start:]) + printed_frames(text[:start]))

    def _log_text(self) -> str:
        return self._log.read_bytes()[-LONGEST_LOG:].decode(errors="replace")
