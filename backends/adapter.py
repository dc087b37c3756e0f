"""What a framework must provide. The operators are built from these few primitives."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.catalogue import Backend
from gradmark.problems.definition import Function
from gradmark.problems.point import Host
from gradmark.problems.types import Array, Namespace

Arrays = tuple[Array, ...]
Objective = Callable[[Arrays, Arrays], Any]  # of the variables and the other arrays
Call = Callable[[], Any]
Binder = Callable[[Arrays, Arrays], Call]  # prepares, off the clock, the call that is timed
Stopper = Callable[[Any], Any]  # is given each value whose gradient is stopped, and replaces it


class UnsupportedError(Exception):
    """The backend cannot do this. The message says what, and what to do instead."""


@dataclass(frozen=True)
class Settings:
    backend: Backend
    dtype: str = "float64"
    threads: int = 1
    reference: bool = False  # it only evaluates the function, for finite differences


class Adapter(ABC):
    """A framework, set up for one backend. The defaults suit an eager one on NumPy's arrays."""

    asynchronous = False  # a call returns before it has computed
    conjugates = False  # its complex gradients are ∂f/∂x − i·∂f/∂y
    runs_networks = False  # a torch.nn.Module can be given its arrays

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.xp = self.set_up()

    @abstractmethod
    def set_up(self) -> Namespace:
        """Configure the framework from `self.settings`, and return its `xp`."""

    def put(self, array: Host) -> Array:
        return array

    def track(self, array: Array) -> Array:
        """For a framework that must be told which arrays a function will differentiate for."""
        return array

    def get(self, array: Array) -> Host:
        return np.asarray(array)

    def wait(self, result: Any) -> Any:
        """Return once `result` is computed. Timed only on an `asynchronous` adapter."""
        return result

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        """`f(primals)` and its derivative along `tangents`."""
        raise UnsupportedError(f"{self.settings.backend.name} has no forward mode")

    def vjp(self, f: Function, primals: Arrays) -> tuple[Array, Callable[[Array], Arrays]]:
        """`f(primals)` and the function that pulls a cotangent back to them."""
        raise UnsupportedError(f"{self.settings.backend.name} has no reverse mode")

    def batch(self, f: Function) -> Function:
        """Map `f`, which returns a tuple of arrays, over the first axis of its one argument."""
        return lambda rows: tuple(map(self.xp.stack, zip(*map(f, rows), strict=True)))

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

    def remarks(self) -> list[str]:
        """Warnings about the calls so far. Raises UnsupportedError if they belie the backend."""
        return []

    def cannot(self, error: Exception) -> str | None:
        """If `error` is a limit of the framework and not a fault, what to do about it."""
        return None

    def stopping(self, stopper: Stopper | None, variables: Arrays) -> AbstractContextManager[None]:
        """For the reference: within it, whatever stops a gradient goes through `stopper`."""
        return nullcontext()

    def gradient(self, objective: Objective) -> Binder:
        """Value and gradient in reverse mode."""

        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Array, Arrays]:
            value, pull_back = self.vjp(lambda moved: objective(moved, constants), variables)
            return value, pull_back(self.xp.ones_like(value))

        return self.binder(value_and_gradient)

    def staged(self, f: Function) -> Function:
        """`f` as this backend runs it: compiled, or as it is."""
        return self.compile(f) if self.settings.backend.compiled else f

    def binder(self, f: Function) -> Binder:
        staged = self.staged(f)
        return lambda variables, constants: partial(staged, variables, constants)


def load_adapter(settings: Settings) -> Adapter:
    """Import the framework and set it up."""
    module, _, name = settings.backend.family.adapter.partition(":")
    adapter: Adapter = getattr(importlib.import_module(module), name)(settings)
    return adapter
