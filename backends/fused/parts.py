"""The parts in which `numba-fused` differs from the defaults."""

from typing import final

from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.parts.report import Report
from gradmark.backends.parts.user_code import UserCode
from gradmark.compiler.compiling import Fused
from gradmark.diagnostics import Diagnostic
from gradmark.problems.types import Namespace


@final
class FusedReport(Report):
    def __init__(self, functions: list[Fused], of_framework: Report) -> None:
        """`functions` is the adapter's own list, which grows."""
        self._functions, self._of_framework = functions, of_framework

    def generated_source(self) -> str | None:
        return next((it.source for each in self._functions for it in each.generated), None)

    def remarks(self) -> list[Diagnostic]:
        return self._of_framework.remarks()


@final
class NumpyJob(UserCode):
    """The backend's own `xp` only traces, so a workload computes with NumPy between its calls."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype

    def job_xp(self, xp: Namespace) -> Namespace:
        return numpy_xp.make(self._dtype)
