"""A worker in the test's own process, which gets the same requests and gives the same replies."""

import ctypes
import gc
import io
import itertools
import linecache
import os
import pickle
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial

from hosting import frameworks
from hosting.python_state import Heap, attribute, of_python, replaced

from gradmark import clock
from gradmark.backends.autograd import rules
from gradmark.backends.xp import transforms
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.problems.pickling import PICKLE_FOLDER
from gradmark.processes.worker import Worker
from gradmark.source_lines import users_line
from gradmark.worker import framework, messages
from gradmark.worker.meters import memory, roofline
from gradmark.worker.replies import PeakMemory
from gradmark.worker.responder import Responder

_ONE_AT_A_TIME = threading.RLock()
_exit, _sleep, _load_adapter = os._exit, time.sleep, framework.load_adapter
_cache_keys, _shared_cache_keys = itertools.count(1), {}


class _TimedOut(BaseException):
    """Raised in the worker's thread, through whatever the user's code catches."""


class _Exited(BaseException):
    """In the place of `os._exit`, which would end the tests."""


class HostedWorker(Worker):
    """It has a thread of its own, and so its own stack, and its own modes in PyTorch.

    All else that is global is swapped in for each request, and out again.
    """

    uses_memray = False  # with PyTorch loaded, that takes a second for each cell

    def __init__(self, spec, folder, limits):
        self._limits, self._is_fresh = limits, spec.fresh
        self._responder, self._heap = Responder(), Heap()
        self._log = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        self._thread = ThreadPoolExecutor(1)
        self._thread_id = self._thread.submit(threading.get_ident).result()
        variables = {**spec.environment.env, PICKLE_FOLDER: str(folder)}
        watch = frameworks.ImportWatch(self._add_framework)
        self._state = [
            *of_python(spec.environment.folder, variables, self._log, self._heap),
            attribute(sys, "meta_path", lambda finders: [watch, *finders]),
            replaced(roofline, "SECONDS_PER_RATE", 0.01),
            replaced(os, "_exit", partial(_exit_thread, os.getpid())),
            replaced(transforms, "has_met_bounded_loop", False),
            replaced(rules, "used", set()),
            replaced(time, "sleep", self._sleep),
            replaced(framework, "load_adapter", _adapter_without_warm_up),
        ]
        if not self.uses_memray:
            self._state.append(replaced(memory, "peak", _as_python_counts))
        self._own, self._hosts, self._frameworks = {}, {}, set()
        self.cache_key, self._deadline = 0, 0.0
        _forget_files_in(str(spec.environment.folder))

    def ask(self, request, timeout_s):
        if self.has_ended():
            raise CellError("crashed", Diagnostic("killed"))
        request = pickle.loads(pickle.dumps(request))
        with _ONE_AT_A_TIME, self._swapped_in():
            self._choose_caches(request)
            self._deadline = clock.now() + timeout_s
            reply = self._reply_to(request, timeout_s)
        return request.read_reply(reply)

    def printed(self):
        size = self._log.buffer.tell()
        self._log.buffer.seek(0)
        return size > 0

    def pin(self, cores):
        pass

    def has_ended(self):
        return self._responder is None

    def kill(self):
        self._responder = None

    def close(self):
        self.kill()
        self._thread.shutdown()
        self._own, self._state = {}, []

    def new_cache_key(self):
        return next(_cache_keys)

    def _reply_to(self, request, timeout_s):
        reply = self._thread.submit(self._responder.reply, request)
        try:
            wait([reply], min(timeout_s, threading.TIMEOUT_MAX))
        finally:
            if not reply.done():  # its time is up, or the test was interrupted
                thread, interrupt = ctypes.c_ulong(self._thread_id), ctypes.py_object(_TimedOut)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, interrupt)
        try:
            return reply.result()
        except _TimedOut as error:
            self.kill()
            raise CellError("timeout", self._timed_out(request, error)) from None
        except _Exited as error:
            self.kill()
            cause = Diagnostic("exited", status=error.args[0], printed=None)
            raise CellError("crashed", cause) from None

    def _choose_caches(self, request):
        """Workers share JAX's compiled operations with those that patch it in the same way."""
        if isinstance(request, messages.OpenReference):
            kind = "reference", request.spec.identity.dtype
        elif isinstance(request, messages.StartFramework):
            kind = request.settings.stands_for, request.settings.profiled
        else:
            return
        self.cache_key = self.new_cache_key()
        if not self._is_fresh:
            self.cache_key = _shared_cache_keys.setdefault(kind, self.cache_key)
        if "jax" in self._frameworks:
            sys.modules["jax"].config.update(frameworks.CACHE_KEY, self.cache_key)

    @contextmanager
    def _swapped_in(self):
        gc.freeze()
        self._swap_in(self._state)
        for name in (frameworks.NAMESPACES.keys() & sys.modules.keys()) - self._frameworks:
            self._add_framework(name)
        try:
            yield
        finally:
            self._heap.set_aside()
            for piece in reversed(self._state):
                self._own[piece] = piece.read()
                piece.write(self._hosts[piece])

    def _swap_in(self, pieces):
        for piece in pieces:
            self._hosts[piece] = hosts = piece.read()
            piece.write(self._own[piece] if piece in self._own else piece.fresh(hosts))

    def _add_framework(self, name):
        self._frameworks.add(name)
        self._swap_in(pieces := frameworks.state_of(name, self))
        self._state += pieces

    def _sleep(self, seconds):
        if threading.get_ident() != self._thread_id:
            return _sleep(seconds)
        left_s = self._deadline - clock.now()
        clock.now.__self__.advance(min(seconds, max(0.0, left_s)))
        if seconds > left_s:
            raise _TimedOut
        return None

    def _timed_out(self, request, error):
        stack = traceback.extract_tb(error.__traceback__)
        line = users_line((it.filename, it.lineno) for it in stack[::-1] if it.filename != __file__)
        return Diagnostic("timed-out", line, timeout_s=self._limits.timeout_s, stage=request.stage)


def _forget_files_in(folder):
    """The test may have written them again."""
    for cache in (linecache.cache, sys.path_importer_cache):
        for path in [path for path in cache if path.startswith(folder)]:
            del cache[path]


def _exit_thread(pid, status):
    if os.getpid() != pid:  # a child that the user's code has forked
        _exit(status)
    raise _Exited(status)


def _as_python_counts(adapter, call, calls, folder):
    return PeakMemory(memory.as_python_counts(call), "tracemalloc")


def _adapter_without_warm_up(settings):
    adapter = _load_adapter(settings)
    adapter.warm_up = lambda: None
    return adapter
