"""What a framework must provide. The operators are built from these few primitives."""

import copy
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gradmark.backends import custom_rules, first_loss, tracing
from gradmark.backends.settings import Settings
from gradmark.backends.xp import stop_gradient, transforms
from gradmark.compiler.errors import ExplainedError
from gradmark.compiler.errors import UnsupportedError as UnsupportedError
from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError
from gradmark.problems.generators import plain_states, seed_globals
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace

if TYPE_CHECKING:
    from gradmark.backends.operators.step import StepRunner, StepSpec
    from gradmark.backends.sparsity.dependence import Dependence

Arrays = tuple[Array, ...]
Objective = Callable[[Arrays, Arrays], Any]  # of the variables and the other arrays
Call = Callable[[], Any]
PullBack = Callable[[Any], Arrays]
# Given the variables, the other arrays and any seeds, prepares off the clock the call to time.
Binder = Callable[..., Call]
# Is given each value whose gradient is stopped, and replaces it. It also gets the stack, if the
# stop may be a library's own, which a derivative rule of that library could make up for.
Stopper = Callable[..., Any]


class NoDeviceError(Exception):
    """The device that was asked for is not there. The message says why, and the remedy."""


class MalformedResultError(ExplainedError):
    """A function returned something of another structure than its operator asks for."""


@dataclass(frozen=True)
class Precision:
    """What a function was seen to compute in."""

    half_dtypes: frozenset[str] = frozenset()
    has_autocast: bool = False


class Adapter(ABC):
    """A framework, set up for one backend. The defaults suit an eager one on NumPy's arrays."""

    asynchronous = False  # a call returns before it has computed
    conjugates = False  # its complex gradients are ∂f/∂x − i·∂f/∂y
    compiler_draws = False  # its compiler replaces the random generator with one of its own
    compiles_closures = False  # a compiled function can return a pull-back, and take one
    traces_every_call = False  # eager code may, so the reference compiles a slow function
    has_widened = False  # float64 has stood in for a function's own float32

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.xp = self.set_up()
        self.xp.grad = self._grad
        if settings.reference:  # or an inner gradient would use the very rule that is to be checked
            self.xp.custom_vjp = partial(transforms.CustomVjp, transforms.Ruled.value)

    @abstractmethod
    def set_up(self) -> Namespace:
        """Configure the framework from `self.settings`, and return its `xp`."""

    @property
    def job_xp(self) -> Namespace:
        """For a workload's own code, which computes between its calls."""
        return self.xp

    def put(self, array: NumpyArray) -> Array:
        return array

    def put_half(self, array: NumpyArray, dtype: str) -> Array:
        """For a family that lists 16-bit dtypes. `get` gives such an array as float32."""
        raise UnsupportedError(f"{self.settings.backend.name} has no {dtype}: use --dtype float32")

    def takes_as_array(self, leaf: Any) -> bool:
        """Whether an input that NumPy cannot hold is an array here, and so no static value."""
        return False

    def under_options(self, function: Function) -> Function:
        """A user's function, as the cell's options have it run."""
        return function

    def track(self, array: Array) -> Array:
        """For a framework that must be told which arrays a function will differentiate for."""
        return array

    def get(self, array: Array) -> NumpyArray:
        return np.asarray(array)

    def is_on_device(self, array: Array) -> bool:
        """Whether a result lies on the cell's device, which shows that it was computed there."""
        return self.settings.device == "cpu"

    def device_peak(self, call: Call) -> int | None:
        """Off the CPU: the most bytes that `call` holds at once, by the framework's allocator."""
        return None

    def wait(self, result: Any) -> Any:
        """Return once `result` is computed. Timed only on an `asynchronous` adapter."""
        return result

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        """`f(primals)`, an array or a tuple of them, and its derivative along `tangents`."""
        raise UnsupportedError(f"{self.settings.backend.name} has no forward mode")

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        """`f(primals)`, as for `jvp`, and the function that pulls its cotangent back to them."""
        raise UnsupportedError(f"{self.settings.backend.name} has no reverse mode")

    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        """For an `f` that returns a pair, of which only the first is differentiated."""
        aux = []

        def first(moved: Arrays) -> Any:
            output, extra = f(moved)
            aux.append(extra)
            return output

        return *self.vjp(first, primals), aux[0]

    def batch(self, f: Function) -> Function:
        """Map `f`, which returns a tuple of arrays, over the first axis of its one argument."""
        return lambda rows: tuple(map(self.xp.stack, zip(*map(f, rows), strict=True)))

    def batch_examples(self, f: Function) -> Function:
        """As `batch`, over a tuple of arrays, and with random draws of its own for each row."""
        return self.batch(f)

    def follow_seed(
        self, sets: "Dependence", one_pass: Function, seed: Array, arrays: Arrays
    ) -> list[NumpyArray]:
        """The labels of what `one_pass(seed, *arrays)` returns, for all values of their floats."""
        raise UnsupportedError("it cannot find a pattern: state one with @problem.sparsity")

    def unit_vectors(self, entries: Array, size: int) -> Array:
        """The rows of the identity matrix that `entries` name."""
        rows = self.xp.zeros((len(entries), size))
        rows[self.xp.arange(len(entries)), entries] = 1
        return rows

    def compile(self, f: Function) -> Function:
        """Called only for a backend that the catalogue marks as `compiled`."""
        return f

    def compilations(self) -> int:
        """How many compilations this process has made so far."""
        return 0

    def warm_up(self) -> None:
        """Pay the framework's one-off costs on a toy, so that no problem is charged for them."""
        return

    def compile_seconds(self) -> float | None:
        """All that it has spent on compiling so far, if the framework can tell."""
        return None

    def patches(self, is_native: bool) -> dict[str, str]:
        """Of gradmark's changes to the framework, those that the calls so far have depended on.

        Each has a name and a note. `is_native` says that the code was not written with `xp`.
        """
        return {}

    def generated_source(self) -> str | None:
        """Of the first function that it compiled, if it writes code of its own."""
        return None

    def remarks(self) -> list[str]:
        """Warnings about the calls so far. Raises UnsupportedError if they belie the backend."""
        return []

    def cannot(self, error: Exception) -> str | None:
        """If `error` is a limit of the framework and not a fault, what to do about it."""
        return None

    def profile(
        self, bind: Callable[[], Call], calls: int, locate: tracing.Locate
    ) -> list[tracing.Span]:
        """The operations of so many calls of `bind()`. The default has a span for each line."""
        return tracing.by_line(bind(), calls, locate)

    def watch(
        self,
        objective: Objective,
        arguments: tuple[Arrays, Arrays],
        see: tracing.Watcher,
        locate: tracing.Locate,
    ) -> None:
        """Take the gradient in reverse mode, and show `see` each operation, if that is possible."""
        return

    def trace(self, f: Function, *arguments: Any) -> None:
        """Run all of the Python code of `f`, even if that was compiled before."""
        f(*arguments)

    def listen(self, hear: tracing.Listener, f: Function, *arguments: Any) -> None:
        """Run `f`, and tell `hear` of each function that it calls."""
        tracing.listen(hear, partial(self.trace, f, *arguments))

    def keep(self, arrays: Arrays) -> object:
        """While what this returns is alive, no call can use up the arrays' memory."""
        return None

    def recover_from(self, error: Exception, is_native: bool) -> bool:
        """Whether it has changed something so that the first call, which raised, may now work."""
        return False

    def adopt_constants(self) -> None:
        """After the user's file is loaded: bring the arrays that it made to the cell's dtype."""
        return

    def stopping(self, stopper: Stopper | None, variables: Arrays) -> AbstractContextManager[None]:
        """For the reference: within it, whatever stops a gradient goes through `stopper`."""
        return stop_gradient.stopping(self.xp, stopper)

    def intercepting_rules(
        self, interceptor: custom_rules.Interceptor
    ) -> AbstractContextManager[None]:
        """For the reference: within it, a call with a custom rule goes through `interceptor`."""
        return custom_rules.intercepting_in_xp(self.xp, interceptor)

    def widening(self) -> AbstractContextManager[Any]:
        """For the reference: within it, a function that asks for a narrower float gets float64."""
        return nullcontext()

    def precision_of(self, f: Function, *arguments: Any) -> Precision:
        return Precision()

    def draws_in(self, call: Call) -> bool:
        """Make the call, and tell whether it drew from a generator of the framework's."""
        call()
        return False

    def holding_draws(self) -> AbstractContextManager[Any]:
        """Within it, a generator's draws do not depend on the dtype."""
        return nullcontext()

    def restart_draws(self, seed: int = 0) -> None:
        seed_globals(seed)

    def draws_since_restart(self) -> Hashable:
        """It is equal after two calls that drew the same held numbers."""
        return plain_states()

    def compiling_around_draws(self) -> Self | None:
        """If `compiler_draws`: a twin whose compiled calls restart draws that can be held."""
        return None

    def call_without_renormalising(self, call: Call) -> bool:
        """Whether the call would otherwise have shortened an embedding's rows in place."""
        return False

    def uncompiled(self) -> Self:
        twin, backend = copy.copy(self), replace(self.settings.backend, compiled=False)
        twin.settings = replace(self.settings, backend=backend)
        return twin

    def until_first_gradient(self) -> AbstractContextManager[Any]:
        """For the reference: within it, asking for a gradient raises `first_loss.Found`."""
        return first_loss.in_xp(self.xp)

    def counting_gradients(self, tally: first_loss.Tally) -> AbstractContextManager[Any]:
        return first_loss.counting_in_xp(self.xp, tally)

    def step_runner(self, spec: "StepSpec") -> "StepRunner | None":
        """For a framework whose steps change objects that cannot be made anew for each call."""
        return None

    def donatable(self, array: Array) -> Array:
        """The array, or a copy of it, whose memory a call may take over."""
        return array

    def is_used_up(self, leaf: Any) -> bool:
        return False

    def unspent(self, tree: trees.Tree) -> trees.Tree:
        """What can still be waited for, of a step's inputs."""
        return tree

    def compile_step(self, f: Function) -> Function:
        return self.compile(f)

    def returnable(self, tree: trees.Tree) -> trees.Tree:
        """Of any tree, what a compiled function can return, so that it has to compute it."""
        return trees.map_leaves(lambda leaf: leaf if hasattr(leaf, "dtype") else None, tree)

    def gradient_with_aux(self, objective: Objective) -> Binder:
        """For an objective that returns (value, aux). A compiler must not leave the aux out."""
        return self.gradient(lambda variables, constants: objective(variables, constants)[0])

    def gradient(self, objective: Objective) -> Binder:
        """Value and gradient in reverse mode."""

        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Array, Arrays]:
            value, pull_back = self.vjp(lambda moved: objective(moved, constants), variables)
            return value, pull_back(self.xp.ones_like(value))

        return self.binder(value_and_gradient)

    def vector_jacobian(self, objective: Objective) -> Binder:
        """The value, and the pull-back of the cotangent that is its seed."""

        def value_and_product(variables: Arrays, constants: Arrays, cotangent: Array) -> Any:
            value, pull_back = self.vjp(lambda moved: objective(moved, constants), variables)
            return value, pull_back(cotangent)

        return self.binder(value_and_product)

    def pullback(self, objective: Objective) -> Binder:
        """As `vector_jacobian`, but the forward pass is run by the binder, off the clock."""
        if self.settings.backend.compiled and not self.compiles_closures:
            raise UnsupportedError("it compiles both passes as one: use --op vjp")
        forward = self.staged(lambda x, rest: self.vjp(lambda moved: objective(moved, rest), x))
        backward = self.staged(lambda pull_back, cotangent: pull_back(cotangent))

        def bind(variables: Arrays, constants: Arrays, cotangent: Array) -> Call:
            value, pull_back = forward(variables, constants)
            self.wait(value)
            return lambda: (value, backward(pull_back, cotangent))

        return bind

    def reverse_grad(self, f: Function, x: trees.Tree, *args: Any) -> trees.Tree:
        """What `xp.grad(f)` does, which may be inside another derivative."""
        leaves = tuple(map(self.xp.asarray, trees.leaves(x)))
        value, pull_back = self.vjp(lambda moved: f(trees.rebuild(x, moved), *args), leaves)
        return trees.rebuild(x, pull_back(self.xp.ones_like(value)))

    def forward_grad(self, f: Function, x: trees.Tree, *args: Any) -> trees.Tree:
        """The same in forward mode."""
        return transforms.forward_grad(self, f, x, *args)

    def _grad(self, f: Function, mode: str = "reverse") -> Function:
        if mode not in ("reverse", "forward"):
            raise ProblemError(f'xp.grad has no mode {mode!r}: use "reverse" or "forward"')
        return partial(self.reverse_grad if mode == "reverse" else self.forward_grad, f)

    def staged(self, f: Function) -> Function:
        """`f` as this backend runs it: compiled, or as it is."""
        return self.compile(f) if self.settings.backend.compiled else f

    def binder(self, f: Function) -> Binder:
        staged = self.staged(f)
        return lambda *arguments: partial(staged, *arguments)


def load_adapter(settings: Settings) -> Adapter:
    """Import the framework and set it up."""
    module, _, name = settings.backend.family.adapter.partition(":")
    adapter: Adapter = getattr(importlib.import_module(module), name)(settings)
    return adapter
