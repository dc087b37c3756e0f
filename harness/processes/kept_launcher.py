"""Keeps a launcher between a Python program's calls, so that each framework is imported once."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gradmark.errors import UsageError
from gradmark.processes.launcher import Launcher

IDLE_S = 600.0
MAX_SERVERS = 20  # all backends need nine, and a peer two more; other threads need theirs again


@dataclass(frozen=True)
class _Idle:
    launcher: Launcher
    folder: Path
    variables: dict[str, str]
    expiry: threading.Timer

    def is_up_to_date(self) -> bool:
        is_same_place = self.folder == Path.cwd() and self.variables == os.environ
        return is_same_place and self.launcher.is_up_to_date()


# By process id, so that a fork of the program leaves its parent's alone. Whoever pops one has it.
_idle: dict[int, _Idle] = {}


@contextmanager
def kept_launcher() -> Iterator[Launcher]:
    """The last call's, unless a new one would differ from it, or another thread is using it."""
    folder = Path.cwd()
    launcher = _take() or Launcher()
    try:
        yield launcher
    except UsageError:
        _keep(launcher, folder)
        raise
    except BaseException:  # such as a Ctrl-C, which may have cut a request to a server short
        launcher.close()
        raise
    _keep(launcher, folder)


@atexit.register
def close_idle_launcher() -> None:
    if idle := _idle.pop(os.getpid(), None):
        idle.expiry.cancel()
        idle.launcher.close()


def _take() -> Launcher | None:
    if not (idle := _idle.pop(os.getpid(), None)):
        return None
    idle.expiry.cancel()
    is_usable = False
    try:
        is_usable = idle.is_up_to_date()
    finally:
        if not is_usable:
            idle.launcher.close()
    return idle.launcher if is_usable else None


def _keep(launcher: Launcher, folder: Path) -> None:
    expiry = threading.Timer(IDLE_S, close_idle_launcher)
    expiry.daemon = True
    idle = _Idle(launcher, folder, dict(os.environ), expiry)
    if 0 < len(launcher.servers) <= MAX_SERVERS and _idle.setdefault(os.getpid(), idle) is idle:
        expiry.start()
    else:
        launcher.close()
