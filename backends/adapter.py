"""What a new backend writes. Every operator is built from `jvp` and `vjp`."""

import copy
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self, final

import numpy as np

from gradmark.backends import tracing
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.parts import Parts
from gradmark.backends.parts.reference import Reference
from gradmark.backends.parts.steps import Steps
from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.settings import Settings
from gradmark.backends.types import Arrays, Binder, Call, Objective, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


class Adapter(ABC):
    """A framework, set up for one backend. The defaults suit an eager one on NumPy's arrays."""

    asynchronous = False  # a call returns before it has computed
    conjugates = False  # its complex gradients are ∂f/∂x − i·∂f/∂y
    compiles_closures = False  # a compiled function can return a pull-back, and take one
    traces_every_call = False  # eager code may, so the reference compiles a slow function

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.xp = self.set_up()
        self.parts = self.make_parts()
        self.xp.grad = self.parts.transforms.grad
        if settings.reference:
            self.parts.reference.install_hooks()

    # The framework and its arrays.

    @abstractmethod
    def set_up(self) -> Namespace:
        """Configure the framework from `self.settings`, and return its `xp`."""

    def put(self, array: NumpyArray) -> Array:
        return array

    def put_half(self, array: NumpyArray, dtype: str) -> Array:
        """For a family that lists 16-bit dtypes. `get` gives such an array as float32."""
        backend = self.settings.backend.name
        raise UnsupportedError(Diagnostic("no-half-dtype", backend=backend, dtype=dtype))

    def get(self, array: Array) -> NumpyArray:
        return np.asarray(array)

    def wait(self, result: Any) -> Any:
        """Return `result` once it is computed. Timed only on an `asynchronous` adapter."""
        return result

    def cannot(self, error: Exception) -> str | Diagnostic | None:
        """If `error` is a limit of the framework and not a fault, what to do about it."""
        return None

    # The two modes. Either is enough for a backend.

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        """`f(primals)`, an array or a tuple of them, and its derivative along `tangents`."""
        backend = self.settings.backend.name
        raise UnsupportedError(Diagnostic("no-such-mode", backend=backend, mode="forward"))

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        """`f(primals)`, as for `jvp`, and the function that pulls its cotangent back to them."""
        backend = self.settings.backend.name
        raise UnsupportedError(Diagnostic("no-such-mode", backend=backend, mode="reverse"))

    # For a backend that the catalogue marks as `compiled`.

    def compile(self, f: Function) -> Function:
        return f

    def compilations(self) -> int:
        """How many compilations this process has made so far."""
        return 0

    def warm_up(self) -> None:
        """Pay the framework's one-off costs on a toy, so that no problem is charged for them."""
        return

    # The rest works as it is. Override what the framework does better.

    def make_parts(self) -> Parts:
        return Parts(Reference(self.xp), Steps(self.compile), Transforms(self))

    def batch(self, f: Function) -> Function:
        """Map `f`, which returns a tuple of arrays, over the first axis of its one argument."""
        return lambda rows: tuple(map(self.xp.stack, zip(*map(f, rows), strict=True)))

    def gradient(self, objective: Objective) -> Binder:
        """Value and gradient in reverse mode."""

        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Array, Arrays]:
            value, pull_back = self.vjp(lambda moved: objective(moved, constants), variables)
            return value, pull_back(self.xp.ones_like(value))

        return self.binder(value_and_gradient)

    def gradient_with_aux(self, objective: Objective) -> Binder:
        """For an objective that returns (value, aux). A compiler must not leave the aux out."""
        return self.gradient(lambda variables, constants: objective(variables, constants)[0])

    def vector_jacobian(self, objective: Objective) -> Binder:
        """The value, and the pull-back of the cotangent that is its seed."""

        def value_and_product(variables: Arrays, constants: Arrays, cotangent: Array) -> Any:
            value, pull_back = self.vjp(lambda moved: objective(moved, constants), variables)
            return value, pull_back(cotangent)

        return self.binder(value_and_product)

    def pullback(self, objective: Objective) -> Binder:
        """As `vector_jacobian`, but the forward pass is run by the binder, off the clock."""
        if self.settings.backend.compiled and not self.compiles_closures:
            raise UnsupportedError(Diagnostic("passes-compiled-as-one"))
        forward = self.staged(lambda x, rest: self.vjp(lambda moved: objective(moved, rest), x))
        backward = self.staged(lambda pull_back, cotangent: pull_back(cotangent))

        def bind(variables: Arrays, constants: Arrays, cotangent: Array) -> Call:
            value, pull_back = forward(variables, constants)
            self.wait(value)
            return lambda: (value, backward(pull_back, cotangent))

        return bind

    def profile(
        self, bind: Callable[[], Call], calls: int, locate: tracing.Locate
    ) -> list[tracing.Span]:
        """The operations of so many calls of `bind()`. The default has a span for each line."""
        return tracing.by_line(bind(), calls, locate)

    def binder(self, f: Function) -> Binder:
        """Its calls are those of `staged(f)`."""
        staged = self.staged(f)
        return lambda *arguments: partial(staged, *arguments)

    @final
    def staged(self, f: Function) -> Function:
        """`f` as this backend runs it: compiled, or as it is."""
        return self.compile(f) if self.settings.backend.compiled else f

    @final
    def uncompiled(self) -> Self:
        """A twin, which shares its `xp` and its parts."""
        twin, backend = copy.copy(self), replace(self.settings.backend, compiled=False)
        twin.settings = replace(self.settings, backend=backend)
        return twin


def load_adapter(settings: Settings) -> Adapter:
    """Import the framework and set it up."""
    module, _, name = settings.backend.family.adapter.partition(":")
    adapter: Adapter = getattr(importlib.import_module(module), name)(settings)
    return adapter
