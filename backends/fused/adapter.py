"""The backend `numba-fused`: a kernel that is generated from the problem's own function."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, final

import numba
import numpy as np

from gradmark.backends.adapter import Adapter, Arrays, Binder, Call, Objective
from gradmark.backends.fused.xp import XP
from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.tracing import Locate, Span
from gradmark.compiler.arrays import tensors
from gradmark.compiler.compiling import Fused
from gradmark.compiler.old.runtime import elementwise, gathering, launching  # noqa: F401 - before a fork
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.types import Namespace


def fused_objective(
    objective: Objective, variables: int, with_gradient: bool, dtype: str, front_end: str
) -> Fused:
    """Whatever the objective returns is computed. Its first leaf is the value."""

    def outputs(*arrays: Any) -> list[Any]:
        leaves = trees.leaves(objective(arrays[:variables], arrays[variables:]))
        return [leaf for leaf in leaves if leaf is not None]

    return Fused(outputs, variables if with_gradient else 0, dtype, front_end)


@final
class FusedAdapter(Adapter):
    def set_up(self) -> Namespace:
        numba.core.config.reload_config()  # a forked worker has a thread limit of its own
        self._functions = list[Fused]()
        if not self.settings.native:
            return XP
        import jax

        from gradmark.backends.jax import xp as jax_xp

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", self.settings.dtype == "float64")
        return jax_xp.make(self.settings.dtype)

    @property
    def job_xp(self) -> Namespace:
        return self.xp if self.settings.native else numpy_xp.make(self.settings.dtype)

    def _fuse(self, objective: Objective, variables: int, with_gradient: bool) -> Fused:
        function = fused_objective(
            objective, variables, with_gradient, self.settings.dtype, self.settings.using or "xp"
        )
        self._functions.append(function)
        return function

    def gradient_with_aux(self, objective: Objective) -> Binder:
        return self._binder(objective, with_gradient=True)

    def binder(self, f: Function) -> Binder:
        return self._binder(f, with_gradient=False)

    def _binder(self, objective: Objective, with_gradient: bool) -> Binder:
        fused: Fused | None = None

        def bind(variables: Arrays, constants: Arrays) -> Call:
            nonlocal fused
            function = fused = fused or self._fuse(objective, len(variables), with_gradient)
            arrays, evaluate = (*variables, *constants), None

            def call() -> Any:
                nonlocal evaluate
                evaluate = evaluate or function.generate(arrays).names["evaluate"]
                outputs, gradients = evaluate(*arrays)
                return (outputs[0], gradients) if with_gradient else outputs[0]

            return call

        return bind

    def _grad(self, f: Function, mode: str = "reverse") -> Function:
        tensors.refuse("xp.grad")

    def compilations(self) -> int:
        """A function's kernels count as one."""
        return sum(len(each.generated) for each in self._functions)

    def generated_source(self) -> str | None:
        return next((it.source for each in self._functions for it in each.generated), None)

    def warm_up(self) -> None:
        Fused(lambda x: [x.sum()], 0, self.settings.dtype)(np.ones((1, 2)))

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        """Each kernel is an operation."""
        spans, names = list[Span](), self._functions[0].generated[0].names
        kernels = {name: it for name, it in names.items() if hasattr(it, "py_func")}

        def timed(name: str, *arguments: Any) -> None:
            started = time.perf_counter()
            kernels[name](*arguments)
            spans.append(Span(name, started, time.perf_counter() - started))

        names |= {name: partial(timed, name) for name in kernels}
        try:
            call = bind()
            for _ in range(calls):
                call()
        finally:
            names |= kernels
        return spans
