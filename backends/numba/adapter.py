"""Numba calls a rule as it is given: whether it is compiled is its author's choice."""

from typing import Any, final

import numba
import numpy as np
from numba.core import event

from gradmark.backends.adapter import Adapter, Call, UnsupportedError
from gradmark.backends.numba.gpu import Gpu
from gradmark.backends.numpy import xp
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


@final
class NumbaAdapter(Adapter):
    def set_up(self) -> Namespace:
        numba.core.config.reload_config()  # a forked worker has a cache folder of its own
        self._events = event.RecordingListener()
        event.register("numba:compile", self._events)
        self._gpu = Gpu() if self.settings.device == "cuda" else None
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
        """Functions compiled at Python's request; those that they call are part of them."""
        depth = count = 0
        for _, each in self._events.buffer:
            depth += 1 if each.is_start else -1
            count += depth == 0
        return count + (self._gpu.compilations if self._gpu else 0)

    def warm_up(self) -> None:
        def toy(x: Any) -> None:
            x[0] *= x[1]

        compiled = self._cuda.jit(toy)[1, 1] if self._cuda else numba.njit(toy)
        self.wait(compiled(self.put(np.ones(2))))
