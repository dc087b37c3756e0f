"""PyTorch. Reverse mode is `torch.autograd.grad`, which accepts more code than `torch.func.vjp`."""

import copy
import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Self, final

import numpy as np
import torch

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
from gradmark.backends.operators.step import StepRunner, StepSpec
from gradmark.backends.torch import (
    draws,
    dynamo,
    limits,
    precision,
    promotion,
    renormalising,
    steps,
    stop_gradient,
    tracing,
    transforms,
    warm_up_builds,
    xp,
)
from gradmark.backends.torch.transforms import needs_func, pull_back, tracked
from gradmark.backends.tracing import Listener, Locate, Span, Watcher
from gradmark.problems.definition import Function, wrapping
from gradmark.problems.dtypes import HALF, MIXED_DTYPES, host_dtype
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


@final
class TorchAdapter(Adapter):
    compiler_draws = True
    _compiles_around_draws = False

    def set_up(self) -> Namespace:
        torch.set_num_threads(self.settings.threads)
        # PyTorch's own code keeps the usual default beside a 16-bit model, as it would for a user.
        dtype = host_dtype(self.settings.dtype) if self.settings.native else self.settings.dtype
        self._holding, self._live_states = draws.Holding(), list[steps.LiveState]()
        self._compiled_at_start = self._eager_calls = 0
        self.asynchronous = self.settings.device == "cuda"
        if self.asynchronous:
            _start_cuda(host_dtype(dtype))
        torch.set_default_dtype(getattr(torch, dtype))
        is_twin = self.settings.stands_for and self.settings.native and not self.settings.reference
        if is_twin and not self.settings.backend.compiled:
            precision.Widening().__enter__()  # type: ignore[no-untyped-call]
        self._rules = RuleHook()
        if self.settings.reference:
            method = vars(torch.autograd.Function)["apply"]  # in C++, it has no `__func__`
            apply = self._rules.around(getattr(method, "__func__", method))
            setattr(torch.autograd.Function, "apply", classmethod(apply))  # noqa: B010
        return xp.make()

    def put(self, array: NumpyArray) -> Array:
        return torch.from_numpy(array).to(self.settings.device)

    def put_half(self, array: NumpyArray, dtype: str) -> Array:
        return self.put(array).to(getattr(torch, dtype))

    def under_options(self, function: Function) -> Function:
        if not self.settings.autocast:
            return function
        device, dtype = self.settings.device, getattr(torch, self.settings.autocast)

        def autocast(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device, dtype):
                return function(*args, **kwargs)

        return wrapping(function, autocast)

    def is_on_device(self, array: Array) -> bool:
        return not self.asynchronous or (isinstance(array, torch.Tensor) and array.is_cuda)

    def device_peak(self, call: Call) -> int | None:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    def wait(self, result: Any) -> Any:
        if self.asynchronous:
            torch.cuda.synchronize()
        return result

    def track(self, array: Array) -> Array:
        return array.detach().requires_grad_()

    def get(self, array: Array) -> NumpyArray:
        if not isinstance(array, torch.Tensor):
            return np.asarray(array)
        is_half = str(array.dtype).removeprefix("torch.") in HALF
        return (array.detach().float() if is_half else array).numpy(force=True)

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        value, slope = torch.func.jvp(f, (primals,), (tangents,))[:2]
        return value, slope

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        if needs_func():
            value, pull = torch.func.vjp(lambda *moved: f(moved), *primals)[:2]
            return value, pull
        leaves, nested = tracked(primals), any(map(transforms.is_followed, primals))
        value = f(leaves)

        def pull_here(cotangent: Any) -> Arrays:
            traced = nested or any(each.requires_grad for each in trees.leaves(cotangent))
            return pull_back(value, leaves, cotangent, retain_graph=True, create_graph=traced)

        return value, pull_here

    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        if not needs_func():
            return super().vjp_with_aux(f, primals)
        found: Any = torch.func.vjp(lambda *moved: f(moved), *primals, has_aux=True)
        return found[0], found[1], found[2]

    def reverse_grad(self, f: Function, x: trees.Tree, *args: Any) -> trees.Tree:
        return transforms.reverse_grad(f, trees.map_leaves(xp.asarray, x), *args)

    def forward_grad(self, f: Function, x: trees.Tree, *args: Any) -> trees.Tree:
        return torch.func.jacfwd(f)(trees.map_leaves(xp.asarray, x), *args)

    def batch(self, f: Function) -> Function:
        return torch.func.vmap(f, randomness="same")

    def batch_examples(self, f: Function) -> Function:
        return torch.func.vmap(f, randomness="different")

    def follow_seed(self, *arguments: Any) -> list[NumpyArray]:
        from gradmark.backends.torch.sparsity import follow  # it imports SciPy

        return follow(*arguments)

    def compile(self, f: Function) -> Function:
        from torch._inductor import config

        config.cpp.enable_kernel_profile = self.settings.profiled
        # Left alone, it goes back to eager after eight recompilations, with only a log line. A
        # whole job is left so, as its user would be, and the calls that fall back are counted.
        torch._dynamo.config.fail_on_recompile_limit_hit = not self.settings.whole_job
        # The variables are Parameters, whose shapes it would otherwise fix all the same.
        torch._dynamo.config.force_parameter_static_shapes = self.settings.dynamic is False
        if self.settings.patched:
            from gradmark.backends.torch import inductor_patches

            inductor_patches.apply()

        if self._compiles_around_draws:
            options: dict[str, Any] = {"fallback_random": True}
            compiled = torch.compile(f, dynamic=self.settings.dynamic, options=options)

            def restarting(*args: Any, **kwargs: Any) -> Any:
                self.restart_draws()
                return compiled(*args, **kwargs)

            return restarting

        def counted(*arguments: Any) -> Any:
            if not torch.compiler.is_compiling():
                self._eager_calls += 1
            return f(*arguments)

        return torch.compile(
            counted if self.settings.whole_job else f, dynamic=self.settings.dynamic
        )

    def compilations(self) -> int:
        return int(_dynamo_counter("stats").get("unique_graphs", 0))

    def compile_seconds(self) -> float:
        utilities = dynamo.utilities()
        return float(utilities.calculate_time_spent()["total_wall_time"]) if utilities else 0.0

    def patches(self, is_native: bool) -> dict[str, str]:
        if not self.settings.patched:
            return {}
        from gradmark.backends.torch.inductor_patches import used

        return {name: f"it needs gradmark's patch {name}" for name in sorted(used)}

    def warm_up(self) -> None:
        toy = (torch.ones(64),)
        if self.settings.backend.mode == "forward":
            self.batch(lambda row: self.jvp(lambda x: x[0] + 1, toy, (row,)))(torch.eye(64))
        else:
            with warm_up_builds.reused():
                self.gradient(lambda x, _: torch.sum(x[0] * torch.sin(x[0])))(toy, ())()
        if self.settings.backend.compiled:
            torch._dynamo.reset_code_caches()  # or the toy would count towards the limit
        self._compiled_at_start = self.compilations()

    def remarks(self) -> list[str]:
        if not self.settings.backend.compiled:
            note = "it mixes float32 with the float64 inputs, so its float32 was made float64"
            return [note] * self.has_widened
        causes = [cause.partition("\n")[0] for cause in _dynamo_counter("graph_break")]
        if self.compilations() == self._compiled_at_start:
            raise UnsupportedError(
                f"torch.compile compiled none of this function ({'; '.join(causes) or 'no graph'})"
                f": torch-reverse times the same thing"
            )
        notes = [f"compiled in pieces, with a graph break at: {cause}" for cause in causes]
        if self._eager_calls:
            notes.append(
                f"torch.compile fell back to eager for {self._eager_calls:,} calls, as it does "
                f"after {torch._dynamo.config.recompile_limit} compilations of one function: pad "
                f"the shapes{'' if self.settings.dynamic else ', or use --option dynamic=true'}"
            )
        return notes

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        return tracing.profile(bind, calls, locate, self.settings)

    def watch(
        self, objective: Objective, arguments: tuple[Arrays, Arrays], see: Watcher, locate: Locate
    ) -> None:
        leaves = tracked(arguments[0])
        with tracing.Watch(see, locate):
            value = objective(leaves, arguments[1])
        pull_back(value, leaves)

    def cannot(self, error: Exception) -> str | None:
        return limits.remedy(error)

    def listen(self, hear: Listener, f: Function, *arguments: Any) -> None:
        with tracing.Listening(hear):
            f(*arguments)

    def recover_from(self, error: Exception, is_native: bool) -> bool:
        if not is_native and re.search(promotion.REFUSED, str(error)):
            promotion.promote_in_products(self.settings.backend.compiled)
            return True
        # The compiler's own code needs float32 to keep its name.
        is_eager_double = self.settings.dtype == "float64" and not self.settings.backend.compiled
        if is_eager_double and re.search(MIXED_DTYPES, str(error)):
            precision.widen_casts()
            self.has_widened = True
        return self.has_widened

    def adopt_constants(self) -> None:
        if self.settings.dtype == "float64":
            precision.widen_constants()

    @contextmanager
    def stopping(self, stopper: Stopper | None, variables: Arrays) -> Iterator[None]:
        with self.widening(), stop_gradient.stopping(stopper, variables):
            yield

    def intercepting_rules(self, interceptor: Interceptor) -> AbstractContextManager[None]:
        return self._rules.through(interceptor)

    @contextmanager
    def widening(self) -> Iterator[None]:
        with precision.Widening() as widening:
            yield
        self.has_widened |= widening.has_widened

    def precision_of(self, f: Function, *arguments: Any) -> Precision:
        with (
            precision.entered_autocasts(self.settings.device) as entered,
            precision.Noticing() as seen,
        ):
            f(*arguments)
        return Precision(frozenset(seen.half_dtypes), bool(entered))

    def draws_in(self, call: Call) -> bool:
        with draws.Noticing() as seen:
            call()
        return bool(seen.has_drawn)

    def holding_draws(self) -> AbstractContextManager[Any]:
        return self._holding

    def restart_draws(self, seed: int = 0) -> None:
        super().restart_draws(seed)
        self._holding.restart()

    def draws_since_restart(self) -> Hashable:
        state = torch.get_rng_state().numpy().tobytes()
        return super().draws_since_restart(), state, frozenset(self._holding.drawn)

    def compiling_around_draws(self) -> Self | None:
        if not draws.CAN_HOLD_IN_COMPILED_CODE:
            return None
        twin = copy.copy(self)
        twin._compiles_around_draws, twin._holding = True, draws.HoldingInCompiledCode()
        return twin

    def call_without_renormalising(self, call: Call) -> bool:
        with renormalising.LeavingOut() as mode:
            call()
        return bool(mode.has_left_out)

    def until_first_gradient(self) -> AbstractContextManager[Any]:
        return steps.UntilFirstGradient()

    def counting_gradients(self, tally: Tally) -> AbstractContextManager[Any]:
        return steps.CountingGradients(tally)

    def step_runner(self, spec: StepSpec) -> StepRunner:
        """A worker runs one step, though perhaps both compiled and not."""
        if not self._live_states:
            self._live_states.append(steps.LiveState(self, spec))
        return steps.LiveStep(self, spec, self._live_states[0])

    def returnable(self, tree: trees.Tree) -> trees.Tree:
        return tree

    def gradient(self, objective: Objective) -> Binder:
        return self.gradient_with_aux(lambda *arguments: (objective(*arguments), None))

    def gradient_with_aux(self, objective: Objective) -> Binder:
        staged = self.staged(objective)
        backward: Function | None = None  # chosen in the first call

        def bind(variables: Arrays, constants: Arrays, cotangent: Array = None) -> Call:
            leaves = tracked(variables)

            def value_and_product() -> tuple[Array, Arrays]:
                nonlocal backward
                value, _aux = staged(leaves, constants)
                backward = backward or transforms.backward_pass_for(value)
                return value, backward(value, leaves, cotangent)

            return value_and_product

        return bind

    vector_jacobian = gradient

    def pullback(self, objective: Objective) -> Binder:
        staged = self.staged(objective)
        if self.settings.backend.compiled:  # or the first backward pass uses up what was saved
            torch._functorch.config.donated_buffer = False

        def bind(variables: Arrays, constants: Arrays, cotangent: Array) -> Call:
            leaves = tracked(variables)
            value = staged(leaves, constants)
            backward = partial(pull_back, value, leaves, cotangent, retain_graph=True)
            return lambda: (value, backward())

        return bind


def _start_cuda(dtype: str) -> None:
    if not torch.cuda.is_available():
        why = "check the driver" if torch.version.cuda else "this build has no CUDA, so install one"
        raise NoDeviceError(f"PyTorch finds no GPU: {why}")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    # Not set_default_device, which puts a Python call in front of every operation.
    kind = "torch.cuda.FloatTensor" if dtype == "float32" else "torch.cuda.DoubleTensor"
    with warnings.catch_warnings(action="ignore"):  # it is deprecated for that
        torch.set_default_tensor_type(kind)


def _dynamo_counter(name: str) -> Any:
    """Read without importing the compiler, which takes a second."""
    utils = dynamo.utilities()
    return utils.counters[name] if utils else {}
