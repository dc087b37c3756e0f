"""Numba calls a rule as it is given: whether it is compiled is its author's choice."""

import time
from typing import Any, final

import numba
import numpy as np
from numba.core import event

from gradmark.backends.adapter import Adapter, Call, UnsupportedError
from gradmark.backends.numba.gpu import Gpu
from gradmark.backends.numpy import xp
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


class _Compiling(event.Listener):  # type: ignore[misc]
    """A ufunc fires no compile event, but every compilation runs passes under the compiler's lock.

    The functions that a compiled one calls count as part of it.
    """

    def __init__(self) -> None:
        self.count, self.seconds = 0, 0.0
        self._depth, self._since, self._ran_a_pass = 0, 0.0, False

    def on_start(self, started: event.Event) -> None:
        if not self._depth:
            self._since, self._ran_a_pass = time.perf_counter(), False
        self._depth += 1
        self._ran_a_pass |= started.kind == "numba:run_pass"

    def on_end(self, ended: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self.count += self._ran_a_pass
            self.seconds += time.perf_counter() - self._since


@final
class NumbaAdapter(Adapter):
    def set_up(self) -> Namespace:
        numba.core.config.reload_config()  # a forked worker has a cache folder of its own
        self._compiling = _Compiling()
        for kind in ("numba:compiler_lock", "numba:run_pass"):
            event.register(kind, self._compiling)
        self._gpu = Gpu(caches=self.settings.patched) if self.settings.device == "cuda" else None
        self._cuda: Any = self._gpu and self._gpu.cuda
        self.asynchronous = bool(self._cuda)
        if self._cuda and self.settings.whole_job:
            raise UnsupportedError("Numba has no xp on a GPU for a workload: use --op gradient")
        return xp.make(self.settings.dtype)  # for a workload; its rules take none

    def put(self, array: NumpyArray) -> Array:
        return self._cuda.to_device(array) if self._cuda else array

    def get(self, array: Array) -> NumpyArray:
        if self._cuda and self.is_on_device(array):
            array = self._cuda.as_cuda_array(array).copy_to_host()
        return np.asarray(array)

    def is_on_device(self, array: Array) -> bool:
        return not self._cuda or bool(self._cuda.is_cuda_array(array))

    def wait(self, result: Any) -> Any:
        if self._cuda:
            self._cuda.synchronize()
        return result

    def device_peak(self, call: Call) -> int | None:
        return self._gpu.peak_of(call) if self._gpu else None

    def compilations(self) -> int:
        return self._compiling.count + (self._gpu.compilations if self._gpu else 0)

    def compile_seconds(self) -> float | None:
        return None if self._gpu else self._compiling.seconds

    def patches(self, is_native: bool) -> dict[str, str]:
        note = (
            "gradmark caches its device arrays: plain Numba asks the driver for each, and is slower"
        )
        return {"numba-caching-allocator": note} if self._gpu and self._gpu.has_reused else {}

    def warm_up(self) -> None:
        def toy(x: Any) -> None:
            x[0] *= x[1]

        compiled = self._cuda.jit(toy)[1, 1] if self._cuda else numba.njit(toy)
        self.wait(compiled(self.put(np.ones(2))))
