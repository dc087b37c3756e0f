"""Numba on a GPU: its allocations and its compilations, counted.

Numba asks the driver for every array, which costs more than most kernels. As a patch, it can have
a caching allocator, like those of JAX and PyTorch.
"""

from collections import defaultdict
from typing import Any, final

import numba
import numpy as np

from gradmark.backends.errors import NoDeviceError
from gradmark.backends.parts.device import Device
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.types import Array


@final
class Gpu(Device):
    def __init__(self, caches: bool) -> None:
        vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs what NumPy 2.5 dropped
        from numba import cuda

        if numba.config.ENABLE_CUDASIM:
            raise NoDeviceError(Diagnostic("numba-simulates-gpu"))
        if not cuda.is_available():
            raise NoDeviceError(Diagnostic("numba-finds-no-gpu"))
        self.cuda: Any = cuda
        self._caches = caches
        self._context = cuda.current_context()
        self._from_driver = self._context.memory_manager.memalloc
        self._context.memory_manager.memalloc = self._allocate
        self._spare: dict[int, list[Any]] = defaultdict(list)
        self._live = self._peak = 0
        self.compilations, self.has_reused = 0, False
        self._count_compilations()

    def _count_compilations(self) -> None:
        """A kernel's compilation fires no event, but each ends here."""
        dispatcher = self.cuda.dispatcher.CUDADispatcher
        add_overload = dispatcher.add_overload

        def counted(*arguments: Any, **options: Any) -> Any:
            self.compilations += 1
            return add_overload(*arguments, **options)

        dispatcher.add_overload = counted

    def _allocate(self, size: int) -> Any:
        self.has_reused |= bool(self._spare[size])
        block = self._spare[size].pop() if self._spare[size] else self._from_driver(size)
        self._live += size
        self._peak = max(self._peak, self._live)

        def give_back() -> None:
            self._live -= size
            if self._caches:  # otherwise Numba frees the block, as nothing holds it any more
                self._spare[size].append(block)

        return self.cuda.MemoryPointer(
            self._context, block.device_pointer, size, finalizer=give_back
        )

    def holds(self, array: Array) -> bool:
        return bool(self.cuda.is_cuda_array(array))

    def peak_of(self, call: Call) -> int:
        before = self._peak = self._live
        call()
        return self._peak - before
