"""Runs workers in the test's process, and forks those that need a process of their own."""

import gc
import re
import sys
from concurrent.futures import Executor, Future
from functools import partial

import psutil
from hosting.hosted_worker import HostedWorker

from gradmark.processes.cores import Cores, usable_cores
from gradmark.processes.launcher import Launcher
from gradmark.processes.worker import Worker
from gradmark.worker import messages

HOSTED_FAMILIES = {"autograd", "jax", "numba", "numpy", "torch"}
MAX_GARBAGE_BYTES = 1 << 29
_READ_AT_START = re.compile(
    r"PYTHON|LD_|PATH|HOME|TMPDIR|MALLOC_|XLA_|JAX_|PJRT_|OPENBLAS_|MKL_|OMP_|NUMBA_|CUDA|TORCH|ATEN_"
)
_of_the_machine = {}  # replies that are the same for every test


class SharedLauncher(Launcher):
    """A run that is stopped ends its own workers, and leaves the servers to the other tests."""

    def stop(self):
        pass

    def close(self):
        super().stop()
        super().close()


class HostingLauncher:
    """It stands for a `Launcher`, and lends itself `forking`, a real one."""

    def __init__(self, forking):
        self._forking, self.scratch = forking, forking.scratch
        self._collected_at = 0

    def start(self, spec, folder, limits, cores):
        fork = partial(self._forking.start, spec, folder, limits, cores)
        if _needs_a_process(spec):
            return fork()
        return _MovableWorker(HostedWorker(spec, folder, limits), fork)

    def claim_cores(self, count):
        return _AnyCores(0)

    def threads(self, width):
        return _InTurn()

    def stop(self):
        pass

    def collect_garbage(self):
        """Only once it has piled up: the heap is frozen, as a collection takes most of a second."""
        resident = psutil.Process().memory_info().rss
        if resident > self._collected_at + MAX_GARBAGE_BYTES:
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            self._collected_at = resident


def _needs_a_process(spec):
    environment, backend = spec.environment, spec.backend
    if environment.python != sys.executable or environment.tree or environment.unsent:
        return True
    if environment.import_paths or spec.threads > 1 or spec.device != "cpu":
        return True
    if any(_READ_AT_START.match(name) or not value for name, value in environment.env.items()):
        return True
    # The variables of torch-compile are for its compiler, whose books are global.
    return bool(backend and (backend.environment or backend.family.name not in HOSTED_FAMILIES))


def _cannot_be_shared(request):
    """As when it changes a library, or a built-in problem, in a way that cannot be swapped out."""
    if isinstance(request, messages.StartFramework):
        settings = request.settings
        if settings.profiled and settings.backend.family.name == "jax":
            return True  # its profiler would go through all that earlier tests have compiled
        return settings.patched or (settings.native and settings.backend.name == "autograd-forward")
    is_opening = isinstance(request, messages.OpenCall | messages.OpenWorkload)
    return is_opening and "checkpoint" in request.identity.options


class _MovableWorker(Worker):
    """It moves to a process once a request calls for one, and repeats there what it was asked."""

    def __init__(self, hosted, fork):
        self._worker, self._fork, self._asked = hosted, fork, []

    def ask(self, request, timeout_s):
        if self._fork and _cannot_be_shared(request):
            self._worker.close()
            self._worker, self._fork = self._fork(), None
            for earlier in self._asked:
                self._worker.ask(*earlier)
        self._asked.append((request, timeout_s))
        if request != messages.ListLibraries() and not isinstance(request, messages.MeasureRates):
            return self._worker.ask(request, timeout_s)
        if type(request) not in _of_the_machine:
            _of_the_machine[type(request)] = self._worker.ask(request, timeout_s)
        return _of_the_machine[type(request)]

    def printed(self):
        return self._worker.printed()

    def pin(self, cores):
        pass

    def has_ended(self):
        return self._worker.has_ended()

    def kill(self):
        self._worker.kill()

    def close(self):
        self._worker.close()


class _AnyCores(Cores):
    def untaken(self):
        return usable_cores()


class _InTurn(Executor):
    """No other thread of the driver may run while a worker's state is swapped in."""

    def submit(self, function, /, *args, **kwargs):
        future = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:  # noqa: BLE001 - the future raises it
            future.set_exception(error)
        return future
