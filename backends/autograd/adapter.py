"""autograd has no compiler and no batching: a chunk of forward passes is a loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, final

import autograd
import numpy as np
from autograd.tracer import getval

from gradmark.backends.adapter import Adapter
from gradmark.backends.autograd import rules, tracing, xp
from gradmark.backends.autograd.reader import AutogradReader
from gradmark.backends.autograd.transforms import boxed
from gradmark.backends.parts import Parts
from gradmark.backends.tracing import Locate, Span
from gradmark.backends.types import Arrays, Call, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


@final
class AutogradAdapter(Adapter):
    conjugates = True

    def set_up(self) -> Namespace:
        return xp.make(self.settings.dtype)

    def make_parts(self) -> Parts:
        return replace(
            super().make_parts(),
            report=rules.AutogradReport(),
            reader=AutogradReader(),
            tracer=tracing.AutogradTracer(self.gradient),
        )

    def get(self, array: Array) -> NumpyArray:
        return np.asarray(getval(array))

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        of_one, primal = _of_one_argument(f, primals)
        tangent = tangents[0] if len(tangents) == 1 else boxed(tangents)
        value, slope = autograd.make_jvp(of_one)(primal)(tangent)
        return value, slope

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        of_one, primal = _of_one_argument(f, primals)
        pull_back, value = autograd.make_vjp(of_one)(primal)
        if len(primals) == 1:
            return value, lambda cotangent: (pull_back(boxed(cotangent)),)
        return value, lambda cotangent: tuple(pull_back(boxed(cotangent)))

    def cannot(self, error: Exception) -> Diagnostic | None:
        if isinstance(error, NotImplementedError):
            return Diagnostic("autograd-has-no-rule")
        if "includes output subscript" in str(error):
            function = "xp.diag" if self.settings.runs_xp_code else "diag"
            return Diagnostic("autograd-repeated-index", function=function)
        return None

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        return tracing.profile(bind, calls, locate)


def _of_one_argument(f: Function, primals: Arrays) -> tuple[Function, Any]:
    """Tracing a tuple of one would copy its derivative once more."""
    if len(primals) == 1:
        return lambda x: boxed(f((x,))), primals[0]
    return lambda x: boxed(f(tuple(x))), boxed(primals)
