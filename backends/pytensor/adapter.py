"""PyTensor, used as PyMC uses it: a graph is stabilised, differentiated, and compiled by Numba.

Its arrays are NumPy's, except while a graph is being built.
"""

from dataclasses import replace
from functools import wraps
from typing import Any, final

import numpy as np
import pytensor
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable
from pytensor.graph.utils import MissingInputError

from gradmark.backends.adapter import Adapter
from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.parts import Parts
from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.parts.user_code import UserCode
from gradmark.backends.pytensor import subgraph, transforms, xp
from gradmark.backends.pytensor.array import Traced, asarray, variable_of
from gradmark.backends.pytensor.compiling import Compiled
from gradmark.backends.settings import Settings
from gradmark.backends.types import Arrays, Binder, Objective, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array, Namespace


@final
class PytensorAdapter(Adapter):
    def set_up(self) -> Namespace:
        pytensor.config.floatX = self.settings.dtype
        self._functions = list[Compiled]()
        return xp.make(self.settings.dtype)

    def make_parts(self) -> Parts:
        return replace(
            super().make_parts(), transforms=_Transforms(self), user_code=_UserCode(self.settings)
        )

    def put(self, array: NumpyArray) -> Array:
        return np.asarray(array, order="C")

    def get(self, array: Array) -> NumpyArray:
        if isinstance(array, Traced):  # a function was called on numbers, without compiling
            array = array.variable.eval(mode="FAST_COMPILE")
        return np.asarray(array)

    def cannot(self, error: Exception) -> Diagnostic | None:
        if isinstance(error, NullTypeGradError | NotImplementedError):
            return Diagnostic("pytensor-has-no-derivative")
        if isinstance(error, MissingInputError):
            return Diagnostic("pytensor-rule-has-closure")
        return None

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        return subgraph.jvp(f, primals, tangents)

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        return subgraph.vjp(f, primals)

    def batch(self, f: Function) -> Function:
        return transforms.vmap(f)

    def compile(self, f: Function) -> Compiled:
        self._functions.append(Compiled(f))
        return self._functions[-1]

    def binder(self, f: Function) -> Binder:
        return self.compile(f).bind if self.settings.backend.compiled else super().binder(f)

    def gradient_with_aux(self, objective: Objective) -> Binder:
        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Any, ...]:
            (value, aux), pull_back = self.vjp(lambda x: objective(x, constants), variables)
            gradient = pull_back(self.xp.ones_like(value))
            return (value, gradient) if aux is None else (value, gradient, aux)

        return self.binder(value_and_gradient)

    def compilations(self) -> int:
        return sum(len(function.programs) for function in self._functions)

    def warm_up(self) -> None:
        toy = self.gradient(lambda x, _: self.xp.sum(self.xp.sin(x[0])))
        toy((np.ones(3, self.settings.dtype),), ())()


@final
class _Transforms(Transforms):
    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        (output, aux), pull_back = subgraph.vjp(f, primals)
        return output, pull_back, aux

    def unit_vectors(self, entries: Array, size: int) -> Array:
        return asarray(entries[:, None] == np.arange(size), pytensor.config.floatX)


@final
class _UserCode(UserCode):
    def __init__(self, settings: Settings) -> None:
        self._dtype = settings.dtype
        # It is a reference only for code of its own.
        self._is_native = settings.reference or settings.using == "pytensor"

    def under_options(self, function: Function) -> Function:
        """Code with `using="pytensor"` takes and returns PyTensor's own variables."""
        if not self._is_native:
            return function

        def own(leaf: Any) -> Any:
            return variable_of(leaf) if isinstance(leaf, Traced | np.ndarray) else leaf

        def ours(leaf: Any) -> Any:
            return asarray(leaf) if isinstance(leaf, Variable) else leaf

        @wraps(function)
        def on_variables(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = trees.map_leaves(own, (args, kwargs))
            return trees.map_leaves(ours, function(*args, **kwargs))

        return on_variables

    def job_xp(self, xp: Namespace) -> Namespace:
        return numpy_xp.make(self._dtype)
