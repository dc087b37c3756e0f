"""A worker as a fork server: it imports a framework once, and its children start with that done.

It must never use the framework. A child hangs once its parent has made a JAX array or compiled.
"""

import gc
import importlib
import os
import tempfile
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from gradmark import clock
from gradmark.protocol import ProcessSetup
from gradmark.worker.framework import collector_paused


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
