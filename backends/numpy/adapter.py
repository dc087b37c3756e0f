"""NumPy and Numba call a rule as it is given: whether it is compiled is its author's choice."""

from typing import Any, final

import numpy as np

from gradmark.backends.adapter import Adapter, UnsupportedError
from gradmark.backends.numpy import xp
from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace


@final
class NumpyAdapter(Adapter):
    def set_up(self) -> Namespace:
        return xp.make(self.settings.dtype)

    def _grad(self, f: Function, mode: str = "reverse") -> Function:
        raise UnsupportedError("NumPy lacks xp.grad: write that gradient out by hand")


@final
class NumbaAdapter(Adapter):
    def set_up(self) -> Namespace:
        from numba.core import event

        self._events = event.RecordingListener()
        event.register("numba:compile", self._events)
        return xp.make(self.settings.dtype)  # for a workload; its rules take none

    def compilations(self) -> int:
        """Functions compiled at Python's request; those that they call are part of them."""
        depth = count = 0
        for _, event in self._events.buffer:
            depth += 1 if event.is_start else -1
            count += depth == 0
        return count

    def warm_up(self) -> None:
        import numba

        def toy(x: Any) -> Any:
            return x[0] * x[1]

        numba.njit(toy)(np.ones(2))
