"""Numba's compilations, as its events tell of them, and its one patch."""

import time
from typing import final

from numba.core import event

from gradmark.backends.numba.gpu import Gpu
from gradmark.backends.parts.report import Report
from gradmark.diagnostics import Diagnostic


@final
class NumbaReport(Report):
    def __init__(self, gpu: Gpu | None) -> None:
        self._gpu, self._compiling = gpu, _Compiling()
        for kind in ("numba:compiler_lock", "numba:run_pass"):
            event.register(kind, self._compiling)

    def compilations(self) -> int:
        return self._compiling.count + (self._gpu.compilations if self._gpu else 0)

    def compile_seconds(self) -> float | None:
        return None if self._gpu else self._compiling.seconds

    def patches(self, is_native: bool) -> dict[str, Diagnostic]:
        if self._gpu and self._gpu.has_reused:
            return {"numba-caching-allocator": Diagnostic("numba-allocator-patch")}
        return {}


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
            if self._ran_a_pass:
                self.count += 1
            self.seconds += time.perf_counter() - self._since
