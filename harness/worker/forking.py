"""A worker as a fork server: it imports a framework once, and its children start with that done.

It must never use the framework. A child hangs once its parent has made a JAX array or compiled.
"""

import gc
import importlib
import os
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from gradmark.protocol import ProcessSetup
from gradmark.worker.framework import collector_paused


class Forked(BaseException):
    """Raised in a new child, to take it from its parent's request to its own connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection


class Forking:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def preload(self, modules: tuple[str, ...]) -> float:
        started = time.perf_counter()
        with collector_paused():
            for name in modules:
                importlib.import_module(name)
            gc.freeze()  # or a child's first collection would copy every page
        if threading.active_count() > 1:
            raise RuntimeError("an import started a thread, which a child would lack")
        return time.perf_counter() - started

    def fork(self, setup: ProcessSetup) -> int:
        descriptor = recv_handle(self._connection)
        if pid := os.fork():
            os.close(descriptor)
            os.setpgid(pid, pid)  # a group of its own, before the driver signals that group
            return pid
        self._connection.close()
        os.set_inheritable(descriptor, False)
        with setup.log.open("ab") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        os.chdir(setup.folder)
        os.environ.clear()
        os.environ.update(setup.variables)
        tempfile.tempdir = None  # it remembers the parent's TMPDIR
        raise Forked(Connection(descriptor))

    def wait(self, pid: int) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
