"""Numba calls a rule as it is given: whether it is compiled is its author's choice."""

from dataclasses import replace
from typing import Any, final

import numba
import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.numba.gpu import Gpu
from gradmark.backends.numba.report import NumbaReport
from gradmark.backends.numpy import xp
from gradmark.backends.parts import Parts
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


@final
class NumbaAdapter(Adapter):
    def set_up(self) -> Namespace:
        numba.core.config.reload_config()  # a forked worker has a cache folder of its own
        self._gpu = Gpu(caches=self.settings.patched) if self.settings.device == "cuda" else None
        self._report = NumbaReport(self._gpu)
        self.asynchronous = self._gpu is not None
        if self._gpu and self.settings.whole_job:
            raise UnsupportedError(Diagnostic("numba-workload-on-gpu"))
        return xp.make(self.settings.dtype)  # for a workload; its rules take none

    def make_parts(self) -> Parts:
        parts = super().make_parts()
        return replace(parts, report=self._report, device=self._gpu or parts.device)

    def put(self, array: NumpyArray) -> Array:
        return self._gpu.cuda.to_device(array) if self._gpu else array

    def get(self, array: Array) -> NumpyArray:
        if self._gpu and self._gpu.holds(array):
            array = self._gpu.cuda.as_cuda_array(array).copy_to_host()
        return np.asarray(array)

    def wait(self, result: Any) -> Any:
        if self._gpu:
            self._gpu.cuda.synchronize()
        return result

    def compilations(self) -> int:
        return self._report.compilations()

    def warm_up(self) -> None:
        def toy(x: Any) -> None:
            x[0] *= x[1]

        compiled = self._gpu.cuda.jit(toy)[1, 1] if self._gpu else numba.njit(toy)
        self.wait(compiled(self.put(np.ones(2))))
