"""A worker as a fork server: it imports a framework once, and its children start with that done.

It must never use the framework. A child hangs once its parent has made a JAX array or compiled.
"""

import gc
import importlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from gradmark import clock
from gradmark.protocol import ProcessSetup
from gradmark.source_lines import loaded_files
from gradmark.worker.framework import collector_paused

Stamps = dict[str, tuple[int, int, int] | None]  # by path; None if there is no such file


def preload(modules: Sequence[str]) -> float:
    """Returns the seconds that it took."""
    started = clock.now()
    with collector_paused():
        for name in modules:
            importlib.import_module(name)
        gc.freeze()  # or a child's first collection would copy every page
    if threading.active_count() > 1:
        raise RuntimeError("an import started a thread, which a child would lack")
    return clock.now() - started


def imported_paths() -> list[str]:
    """With the folders that imports search, which change whenever a package is installed."""
    return [sys.executable, *sys.path, *loaded_files()]


def stamps(paths: Iterable[str]) -> Stamps:
    found: Stamps = dict.fromkeys(paths)
    for path in found:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 - there are thousands, and a Path costs more
            found[path] = status.st_ino, status.st_size, status.st_ctime_ns
    return found


def fork(connection: Connection, setup: ProcessSetup) -> tuple[int, Connection]:
    """As `os.fork`, and with the child's connection, which the driver sends over ours."""
    childs = Connection(recv_handle(connection))
    os.set_inheritable(childs.fileno(), False)
    if pid := os.fork():
        os.setpgid(pid, pid)  # a group of its own, before the driver signals that group
    else:
        _adopt(setup)
    return pid, childs


def wait(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _adopt(setup: ProcessSetup) -> None:
    with setup.log.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    os.chdir(setup.folder)
    os.environ.clear()
    os.environ.update(setup.variables)
    tempfile.tempdir = None  # it remembers the parent's TMPDIR
