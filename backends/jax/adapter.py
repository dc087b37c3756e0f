"""JAX returns before it has computed, on the CPU too, so every timed call waits."""

from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.jax import float64, limits, profiling, xp
from gradmark.backends.jax.device import JaxDevice, start_cuda
from gradmark.backends.jax.reference import JaxReference
from gradmark.backends.jax.report import JaxReport
from gradmark.backends.jax.steps import JaxSteps
from gradmark.backends.jax.tracer import JaxTracer
from gradmark.backends.jax.transforms import JaxTransforms
from gradmark.backends.jax.user_code import JaxUserCode
from gradmark.backends.parts import Parts
from gradmark.backends.parts.reader import Reader
from gradmark.backends.settings import Settings
from gradmark.backends.tracing import Locate, Span
from gradmark.backends.types import Arrays, Binder, Call, Objective, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


def configure(settings: Settings) -> None:
    if settings.device == "cuda":
        start_cuda()
    else:
        jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", settings.dtype == "float64")


class OnJax(Adapter):
    """JAX's arrays, its tracing and its compiler, whatever takes the derivatives."""

    asynchronous = True
    conjugates = True
    traces_every_call = True

    def set_up(self) -> Namespace:
        configure(self.settings)
        if self.settings.stands_for:
            float64.stand_for(self.settings.stands_for)
        if self.settings.profiled:  # the user's line may lie far above a library's operation
            jax.config.update("jax_traceback_in_locations_limit", -1)
        self._report = JaxReport()
        return xp.make(self.settings.dtype)

    def make_parts(self) -> Parts:
        return Parts(
            reference=JaxReference(self.xp),
            steps=JaxSteps(self.compile, self.settings.device),
            transforms=JaxTransforms(self, self.settings.dtype),
            device=JaxDevice(),
            report=self._report,
            reader=Reader("gradmark.compiler.frontends.jax.lenient"),
            tracer=JaxTracer(),
            user_code=JaxUserCode(self.settings.dtype),
        )

    def put(self, array: NumpyArray) -> Array:
        placed = jax.device_put(array.copy())  # it may keep the memory that it is given
        if placed.dtype != array.dtype and not np.array_equal(placed, array):
            raise UnsupportedError(
                Diagnostic("jax-narrows-input", given=str(array.dtype), made=str(placed.dtype))
            )
        return placed

    def put_half(self, array: NumpyArray, dtype: str) -> Array:
        return jax.device_put(array.astype(jnp.dtype(dtype)))

    def get(self, array: Array) -> NumpyArray:
        host = np.asarray(array)
        return host.astype(np.float32) if host.dtype.name in HALF else host

    def wait(self, result: Any) -> Any:
        return jax.block_until_ready(result)

    def cannot(self, error: Exception) -> Diagnostic | None:
        return limits.remedy(error, self.settings.runs_xp_code)

    def compile(self, f: Function) -> Function:
        return jax.jit(f)

    def compilations(self) -> int:
        return self._report.compilations

    def batch(self, f: Function) -> Function:
        return jax.vmap(f)

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        return profiling.profile(bind, calls, locate)


@final
class JaxAdapter(OnJax):
    compiles_closures = True

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        value, slope = jax.jvp(f, (primals,), (tangents,))
        return value, slope

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        value, pull_back = jax.vjp(lambda *moved: f(moved), *primals)
        return value, pull_back

    def warm_up(self) -> None:
        toy = jax.jit(jax.grad(lambda x: jnp.sum(jnp.sin(x))))
        self.wait(toy(np.ones(3, self.settings.dtype)))

    def gradient(self, objective: Objective) -> Binder:
        return self.binder(jax.value_and_grad(objective))

    def gradient_with_aux(self, objective: Objective) -> Binder:
        differentiated = jax.value_and_grad(objective, has_aux=True)

        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Any, ...]:
            (value, aux), gradient = differentiated(variables, constants)
            return (value, gradient) if aux is None else (value, gradient, aux)

        return self.binder(value_and_gradient)
