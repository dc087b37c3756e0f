"""autograd has no compiler and no batching: a chunk of forward passes is a loop."""

from collections.abc import Callable
from typing import final

import autograd

from gradmark.backends.adapter import Adapter, Arrays, Binder, Objective
from gradmark.backends.autograd import xp
from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace


@final
class AutogradAdapter(Adapter):
    conjugates = True

    def set_up(self) -> Namespace:
        return xp.make(self.settings.dtype)

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        if len(primals) == 1:
            value, slope = autograd.make_jvp(lambda x: f((x,)))(primals[0])(tangents[0])
        else:
            value, slope = autograd.make_jvp(f)(primals)(tangents)
        return value, slope

    def vjp(self, f: Function, primals: Arrays) -> tuple[Array, Callable[[Array], Arrays]]:
        pull_back, value = autograd.make_vjp(f)(primals)
        return value, pull_back

    def gradient(self, objective: Objective) -> Binder:
        of_many = autograd.value_and_grad(objective)
        of_one = autograd.value_and_grad(lambda x, constants: objective((x,), constants))

        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Array, Arrays]:
            if len(variables) > 1:
                value, gradients = of_many(variables, constants)
                return value, gradients
            # Tracing a tuple would copy the gradient once more.
            value, gradient = of_one(variables[0], constants)
            return value, (gradient,)

        return self.binder(value_and_gradient)

    def cannot(self, error: Exception) -> str | None:
        if isinstance(error, NotImplementedError):
            return "autograd has no rule for this function in this mode: write it another way"
        if "includes output subscript" in str(error):
            return "autograd cannot reverse an einsum that repeats an index: use xp.diag"
        return None
