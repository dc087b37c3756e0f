"""autograd has no compiler and no batching: a chunk of forward passes is a loop."""

from collections.abc import Callable
from typing import Any, final

import autograd
import numpy as np
from autograd.tracer import getval

from gradmark.backends.adapter import Adapter, Arrays, Call, Objective, PullBack
from gradmark.backends.autograd import rules, tracing, xp
from gradmark.backends.autograd.transforms import boxed
from gradmark.backends.tracing import Locate, Span, Watcher
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


@final
class AutogradAdapter(Adapter):
    conjugates = True

    def set_up(self) -> Namespace:
        return xp.make(self.settings.dtype)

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

    def follow_seed(self, *arguments: Any) -> list[NumpyArray]:
        from gradmark.backends.autograd.sparsity import follow  # it imports SciPy

        return follow(*arguments)

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        return tracing.profile(bind, calls, locate)

    def watch(
        self, objective: Objective, arguments: tuple[Arrays, Arrays], see: Watcher, locate: Locate
    ) -> None:
        tracing.watch(self.gradient(objective)(*arguments), see, locate)

    def patches(self, is_native: bool) -> dict[str, str]:
        """For code that is written with `xp`, the rules are part of that."""
        note = "plain autograd fails here: gradmark gave it a forward rule for "
        return {f"autograd-forward-{name}": note + name for name in sorted(rules.used) if is_native}

    def cannot(self, error: Exception) -> str | None:
        if isinstance(error, NotImplementedError):
            return "autograd has no rule for this function in this mode: write it another way"
        if "includes output subscript" in str(error):
            return "autograd cannot reverse an einsum that repeats an index: use xp.diag"
        return None


def _of_one_argument(f: Function, primals: Arrays) -> tuple[Function, Any]:
    """Tracing a tuple of one would copy its derivative once more."""
    if len(primals) == 1:
        return lambda x: boxed(f((x,))), primals[0]
    return lambda x: boxed(f(tuple(x))), boxed(primals)
