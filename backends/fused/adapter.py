"""The backend `numba-fused`: a kernel that is generated from the problem's own function."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, final

import numba
import numpy as np

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import references_for
from gradmark.backends.fused import derivatives
from gradmark.backends.fused.inspection import FusedReader
from gradmark.backends.fused.parts import FusedReport, NumpyJob
from gradmark.backends.fused.staging import Staged
from gradmark.backends.fused.xp import XP
from gradmark.backends.parts import Parts
from gradmark.backends.settings import Settings
from gradmark.backends.tracing import Locate, Span
from gradmark.backends.types import Arrays, Binder, Call, Objective, PullBack
from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.compiling import Fused
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


def fused_objective(
    objective: Objective,
    variables: int,
    with_gradient: bool,
    dtype: str,
    front_end: str,
    tracked: Sequence[int] = (),
) -> Fused:
    """Whatever the objective returns is computed. Its first leaf is the value.

    PyTorch code may itself differentiate for the arrays at the `tracked` positions.
    """

    def outputs(*arrays: Any) -> list[Any]:
        for at in tracked:
            arrays[at].requires_grad_()
        leaves = trees.leaves(objective(arrays[:variables], arrays[variables:]))
        return [leaf for leaf in leaves if leaf is not None]

    return Fused(outputs, variables if with_gradient else 0, dtype, front_end)


def tracked_among(arrays: Iterable[Array]) -> list[int]:
    return [at for at, array in enumerate(arrays) if getattr(array, "requires_grad", False)]


@final
class FusedAdapter(Adapter):
    """Its arrays are NumPy's, but for PyTorch code, whose modules and jobs need tensors."""

    _torch: Adapter | None = None
    _profiled: list[tuple[Fused, Sequence[Array]]] | None = None  # the kernels that a call runs

    def set_up(self) -> Namespace:
        numba.core.config.reload_config()  # a forked worker has a thread limit of its own
        self._functions = list[Fused]()
        if self.settings.using == "jax":
            return _set_up_jax(self.settings)
        if self.settings.using == "torch":
            eager = replace(self.settings, backend=references_for("torch")[0], stands_for=None)
            self._torch = load_adapter(eager)
            return self._torch.xp
        return XP

    def make_parts(self) -> Parts:
        plain = super().make_parts()
        eager = self._torch.parts if self._torch else plain
        return replace(
            plain,
            report=FusedReport(self._functions, eager.report),
            reader=FusedReader(self._trace),
            transforms=derivatives.FusedTransforms(self),
            user_code=eager.user_code if self.settings.native else NumpyJob(self.settings.dtype),
        )

    def _trace(self, f: Function, arrays: Sequence[Array]) -> list[Tensor]:
        dtype, front_end = self.settings.dtype, self.settings.using or "xp"
        fused = fused_objective(
            lambda _, given: f(*given), 0, False, dtype, front_end, tracked_among(arrays)
        )
        return fused.trace([*map(self.get, arrays)])

    def put(self, array: NumpyArray) -> Array:
        return self._torch.put(array) if self._torch else array

    def get(self, array: Array) -> NumpyArray:
        return self._torch.get(array) if self._torch else np.asarray(array)

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        self._require_xp()
        return derivatives.jvp(f, primals, tangents)

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        self._require_xp()
        return derivatives.vjp(f, primals)

    def batch(self, f: Function) -> Function:
        self._require_xp()
        return partial(derivatives.batch, f)

    def _require_xp(self) -> None:
        if self.xp is not XP:
            refusals.refuse("this operator of a function that is not written with xp")

    def compile(self, f: Function) -> Function:
        if self.xp is not XP:
            return f
        staged = Staged(f, self.settings.dtype, self._run)
        self._functions.append(staged.fused)
        return staged

    def _run(self, function: Fused, arrays: Sequence[Array]) -> Any:
        self._note(function, arrays)
        return function(*arrays)[0]

    def _note(self, function: Fused, arrays: Sequence[Array]) -> None:
        if self._profiled is not None:
            self._profiled.append((function, arrays))

    def binder(self, f: Function) -> Binder:
        """Without seeds, f is the function alone, and a call returns only its value."""
        of_value = self._binder(f, lambda outputs, _: outputs[0], with_gradient=False)
        of_product = super().binder(f)

        def bind(variables: Arrays, constants: Arrays, *seeds: Array) -> Call:
            return (of_product if seeds else of_value)(variables, constants, *seeds)

        return bind

    def gradient_with_aux(self, objective: Objective) -> Binder:
        return self._binder(objective, lambda outputs, gradients: (outputs[0], gradients))

    def vector_jacobian(self, objective: Objective) -> Binder:
        """It is the gradient of the sum of the value times the cotangent."""

        def weighted(variables: Arrays, others: Arrays) -> tuple[Array, Array]:
            value = objective(variables, others[:-1])
            return self.xp.sum(value * others[-1]), value

        bind = self._binder(weighted, lambda outputs, gradients: (outputs[1], gradients))
        return lambda variables, constants, cotangent: bind(variables, (*constants, cotangent))

    def _binder(self, objective: Objective, result: Function, with_gradient: bool = True) -> Binder:
        """A call returns the `result` of a kernel's outputs and gradients."""
        fused: Fused | None = None

        def bind(variables: Arrays, constants: Arrays) -> Call:
            nonlocal fused
            if fused is None:
                dtype, front_end = self.settings.dtype, self.settings.using or "xp"
                tracked = tracked_among((*variables, *constants))
                fused = fused_objective(
                    objective, len(variables), with_gradient, dtype, front_end, tracked
                )
                self._functions.append(fused)
            function, arrays, evaluate = fused, (*variables, *constants), None
            if self._torch:
                arrays = tuple(map(self.get, arrays))
            self._note(function, arrays)

            def call() -> Any:
                nonlocal evaluate
                evaluate = evaluate or function.generate(arrays).evaluate
                return result(*evaluate(*arrays))

            return call

        return bind

    def compilations(self) -> int:
        """A function's kernels count as one."""
        return sum(len(each.generated) for each in self._functions)

    def warm_up(self) -> None:
        dtype, front_end = self.settings.dtype, "torch" if self._torch else "xp"
        Fused(lambda x: [x.sum()], 0, dtype, front_end)(np.ones((1, 2)))

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        """Each part of the kernel is an operation."""
        kernels, spans = list[tuple[Fused, Sequence[Array]]](), list[Span]()
        self._profiled = kernels
        bind()()
        self._profiled = None
        for function, arrays in kernels * calls:
            generated, started = function.generate(arrays), time.perf_counter()
            for name, seconds in generated.timed(*arrays):
                spans.append(Span(name, started, seconds))
                started += seconds
        return spans


def _set_up_jax(settings: Settings) -> Namespace:
    from gradmark.backends.jax import adapter, xp

    adapter.configure(settings)
    return xp.make(settings.dtype)
