"""JAX returns before it has computed, on the CPU too, so every timed call waits."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, final

import jax
import jax.monitoring
import jax.numpy as jnp
import numpy as np

from gradmark.backends.adapter import (
    Adapter,
    Arrays,
    Binder,
    Call,
    NoDeviceError,
    Objective,
    Precision,
    PullBack,
    Stopper,
    UnsupportedError,
)
from gradmark.backends.custom_rules import Interceptor, RuleHook
from gradmark.backends.first_loss import Tally
from gradmark.backends.jax import float64, implicit_draws, steps, tracing, xp
from gradmark.backends.jax.stop_gradient import StopGradientHook
from gradmark.backends.tracing import Locate, Span, Watcher
from gradmark.problems.definition import Function
from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs.to_numpy import is_key
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace

_NO_DERIVATIVE = re.compile(
    r"(gradient|derivative|differentiation|jvp)\b.*\bnot (yet )?(supported|implemented|defined)"
    r"|not support (jvp|transpos|differentiation)|cannot be differentiated|not differentiable",
    re.IGNORECASE,
)
COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


@final
class JaxAdapter(Adapter):
    asynchronous = True
    conjugates = True
    compiles_closures = True
    traces_every_call = True

    def set_up(self) -> Namespace:
        # A callback runs on the CPU's backend, even in code for a GPU. The first is the default.
        jax.config.update("jax_platforms", "cpu" if self.settings.device == "cpu" else "cuda,cpu")
        if self.settings.device == "cuda":
            jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in PyTorch
            try:
                jax.devices("cuda")
            except (RuntimeError, AssertionError) as error:
                why = "".join(str(error).splitlines()[:1]) or "it has no CUDA plug-in"
                raise NoDeviceError(f"JAX finds no GPU ({why}): install gradmark[cuda]") from None
        jax.config.update("jax_enable_x64", self.settings.dtype == "float64")
        self._compilations, self._compiling = 0, list[tuple[float, float]]()
        self._stops = StopGradientHook() if self.settings.reference else None
        self._gradients = steps.GradientHook() if self.settings.reference else None
        self._rules = RuleHook()
        if self.settings.reference:
            for kind in (jax.custom_vjp, jax.custom_jvp):
                setattr(kind, "__call__", self._rules.around(kind.__call__))  # noqa: B010
        if self.settings.stands_for:
            float64.stand_for(self.settings.stands_for)
        if self.settings.reference:
            implicit_draws.hold_quantiles()
        if self.settings.profiled:  # the user's line may lie far above a library's operation
            jax.config.update("jax_traceback_in_locations_limit", -1)
        jax.monitoring.register_event_time_span_listener(self._count)
        return xp.make(self.settings.dtype)

    def _count(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        self._compilations += event == COMPILE_EVENT
        if event.startswith("/jax/core/compile/"):
            while self._compiling and self._compiling[-1][0] >= start_time:  # it lay inside this
                self._compiling.pop()
            self._compiling.append((start_time, end_time))

    def put(self, array: NumpyArray) -> Array:
        placed = jax.device_put(array.copy())  # it may keep the memory that it is given
        if placed.dtype != array.dtype and not np.array_equal(placed, array):
            raise UnsupportedError(
                f"JAX would narrow a {array.dtype} input to {placed.dtype} and change its values: "
                f"use --dtype float64, and leave jax_enable_x64 alone"
            )
        return placed

    def put_half(self, array: NumpyArray, dtype: str) -> Array:
        return jax.device_put(array.astype(jnp.dtype(dtype)))

    def get(self, array: Array) -> NumpyArray:
        host = np.asarray(array)
        return host.astype(np.float32) if host.dtype.name in HALF else host

    def takes_as_array(self, leaf: Any) -> bool:
        return is_key(leaf)

    def donatable(self, array: Array) -> Array:
        """One that shares NumPy's memory is not. A key is wrapped anew, around a copy."""
        if is_key(array):
            data = self.donatable(jax.random.key_data(array))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
        return jax.device_put(array, may_alias=False)

    def is_used_up(self, leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and leaf.is_deleted()

    def unspent(self, tree: Tree) -> Tree:
        return [leaf for leaf in jax.tree.leaves(tree) if not self.is_used_up(leaf)]

    def keep(self, arrays: Arrays) -> object:
        """XLA copies a donated array, where it would have deleted it, if NumPy has a view of it."""
        return [np.asarray(a) for a in arrays if self.settings.device == "cpu" and not is_key(a)]

    def is_on_device(self, array: Array) -> bool:
        if self.settings.device == "cpu":
            return True
        return isinstance(array, jax.Array) and all(d.platform == "gpu" for d in array.devices())

    def device_peak(self, call: Call) -> int | None:
        """Its peak cannot be reset, so ballast first raises what is in use to that."""
        stats = jax.devices()[0].memory_stats
        if not (found := stats()):
            return None
        ballast = []
        while (gap := found["peak_bytes_in_use"] - found["bytes_in_use"]) > 0:
            ballast.append(self.wait(jax.device_put(np.zeros(gap, np.uint8))))
            found = stats()
        call()
        return int(stats()["peak_bytes_in_use"] - found["bytes_in_use"])

    def wait(self, result: Any) -> Any:
        return jax.block_until_ready(result)

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        value, slope = jax.jvp(f, (primals,), (tangents,))
        return value, slope

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        value, pull_back = jax.vjp(lambda *moved: f(moved), *primals)
        return value, pull_back

    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        output, pull_back, aux = jax.vjp(lambda *moved: f(moved), *primals, has_aux=True)
        return output, pull_back, aux

    def reverse_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        return jax.grad(f)(x, *args)

    def forward_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        return jax.jacfwd(f)(x, *args)

    def batch(self, f: Function) -> Function:
        return jax.vmap(f)

    def follow_seed(self, *arguments: Any) -> list[NumpyArray]:
        from gradmark.backends.jax.sparsity import follow  # it imports SciPy

        return follow(*arguments)

    def unit_vectors(self, entries: Array, size: int) -> Array:
        return jax.nn.one_hot(entries, size, dtype=self.settings.dtype)

    def compile(self, f: Function) -> Function:
        return jax.jit(f)

    def compilations(self) -> int:
        return self._compilations

    def compile_seconds(self) -> float:
        return sum(end - start for start, end in self._compiling)

    def warm_up(self) -> None:
        toy = jax.jit(jax.grad(lambda x: jnp.sum(jnp.sin(x))))
        self.wait(toy(np.ones(3, self.settings.dtype)))

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        return tracing.profile(bind, calls, locate)

    def watch(
        self, objective: Objective, arguments: tuple[Arrays, Arrays], see: Watcher, locate: Locate
    ) -> None:
        tracing.watch(objective, *arguments, see, locate)

    def cannot(self, error: Exception) -> str | None:
        if "forward-mode autodiff (jvp) to a custom_vjp" in str(error) or "custom_vjp_call" in str(
            error
        ):
            return "Use reverse mode, or give the function a jax.custom_jvp"
        if "Reverse-mode differentiation does not work for lax.while_loop" in str(error):
            return (
                "Use forward mode, or a loop of fixed length, such as xp.while_loop with max_steps"
            )
        if re.search("has been deleted|deleted or donated", str(error)):
            return "A call cannot be repeated once it has donated its inputs: donate a copy"
        if isinstance(error, NotImplementedError) or _NO_DERIVATIVE.search(str(error)):
            return "JAX has no derivative for this: write it another way, or give it a custom rule"
        return None

    def trace(self, f: Function, *arguments: Any) -> None:
        jax.clear_caches()
        try:
            jax.eval_shape(f, *arguments)
        except jax.errors.JAXTypeError:  # it needs concrete values
            f(*arguments)

    def stopping(self, stopper: Stopper | None, variables: Arrays) -> AbstractContextManager[None]:
        assert self._stops
        return self._stops.through(stopper)

    @contextmanager
    def intercepting_rules(self, interceptor: Interceptor) -> Iterator[None]:
        jax.clear_caches()  # or a jitted function would keep the calls that it was traced with
        try:
            with self._rules.through(interceptor):
                yield
        finally:
            jax.clear_caches()

    def precision_of(self, f: Function, *arguments: Any) -> Precision:
        try:
            jaxpr = jax.make_jaxpr(f)(*arguments).jaxpr
        except jax.errors.JAXTypeError:  # it needs concrete values
            return Precision()
        return Precision(frozenset(tracing.dtypes_in(jaxpr)).intersection(HALF))

    def until_first_gradient(self) -> AbstractContextManager[None]:
        assert self._gradients
        return self._gradients.until_first_gradient()

    def counting_gradients(self, tally: Tally) -> AbstractContextManager[None]:
        assert self._gradients
        return self._gradients.counting(tally)

    def compile_step(self, f: Function) -> Function:
        return steps.jit_with_donation(f)

    def returnable(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda it: it if isinstance(it, jax.Array | float) else None, tree)

    def gradient(self, objective: Objective) -> Binder:
        return self.binder(jax.value_and_grad(objective))

    def gradient_with_aux(self, objective: Objective) -> Binder:
        differentiated = jax.value_and_grad(objective, has_aux=True)

        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Any, ...]:
            (value, aux), gradient = differentiated(variables, constants)
            return (value, gradient) if aux is None else (value, gradient, aux)

        return self.binder(value_and_gradient)
