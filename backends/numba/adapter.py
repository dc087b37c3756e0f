"""Numba calls a rule as it is given: whether it is compiled is its author's choice."""

import weakref
from typing import Any, final

import numba
import numpy as np
from numba.core import event

from gradmark.backends.adapter import Adapter, Call, NoDeviceError, UnsupportedError
from gradmark.backends.numpy import xp
from gradmark.problems.point import Host
from gradmark.problems.types import Array, Namespace


@final
class NumbaAdapter(Adapter):
    def set_up(self) -> Namespace:
        self._events = event.RecordingListener()
        event.register("numba:compile", self._events)
        self._cuda = _start_cuda(self._events) if self.settings.device == "cuda" else None
        self.asynchronous = bool(self._cuda)
        if self._cuda and self.settings.whole_job:
            raise UnsupportedError("Numba has no xp on a GPU for a workload: use --op gradient")
        return xp.make(self.settings.dtype)  # for a workload; its rules take none

    def put(self, array: Host) -> Array:
        return self._cuda.to_device(array) if self._cuda else array

    def get(self, array: Array) -> Host:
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
        """Numba's allocator keeps no peak, so its allocations are counted as they come and go."""
        manager, live = self._cuda.current_context().memory_manager, [0]
        allocate = manager.memalloc

        def counted(size: int) -> Any:
            pointer = allocate(size)
            live.append(live[-1] + size)
            weakref.finalize(pointer, lambda: live.append(live[-1] - size))
            return pointer

        manager.memalloc = counted
        try:
            call()
        finally:
            del manager.memalloc
        return max(live)

    def compilations(self) -> int:
        """Functions compiled at Python's request; those that they call are part of them."""
        depth = count = 0
        for _, each in self._events.buffer:
            depth += 1 if each.is_start else -1
            count += depth == 0
        return count

    def warm_up(self) -> None:
        def toy(x: Any) -> None:
            x[0] *= x[1]

        compiled = self._cuda.jit(toy)[1, 1] if self._cuda else numba.njit(toy)
        self.wait(compiled(self.put(np.ones(2))))


def _start_cuda(listener: Any) -> Any:
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs what NumPy 2.5 dropped
    from numba import cuda

    if numba.config.ENABLE_CUDASIM:
        raise NoDeviceError("Numba's simulator runs on the CPU: unset NUMBA_ENABLE_CUDASIM")
    if not cuda.is_available():
        raise NoDeviceError("Numba finds no GPU: check the driver, and install gradmark[cuda]")
    if own := getattr(getattr(cuda, "core", None), "event", None):  # numba-cuda's copy
        own.register("numba-cuda:compile", listener)
    return cuda
