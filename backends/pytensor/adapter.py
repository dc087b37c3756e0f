"""PyTensor, used as PyMC uses it: a graph is stabilised, differentiated, and compiled by Numba.

Its arrays are NumPy's, except while a graph is being built.
"""

from dataclasses import replace
from typing import Any, final

import numpy as np
import pytensor
from pytensor.compile import get_mode
from pytensor.gradient import NullTypeGradError
from pytensor.graph.utils import MissingInputError

from gradmark.backends.adapter import Adapter
from gradmark.backends.parts import Parts
from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.pytensor import subgraph, transforms, xp
from gradmark.backends.pytensor.array import Traced, asarray
from gradmark.backends.pytensor.compiling import Compiled
from gradmark.backends.pytensor.user_code import PytensorUserCode
from gradmark.backends.types import Arrays, Binder, Objective, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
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
            super().make_parts(),
            transforms=_Transforms(self),
            user_code=PytensorUserCode(self.settings),
        )

    def put(self, array: NumpyArray) -> Array:
        return np.asarray(array, order="C")

    def get(self, array: Array) -> NumpyArray:
        if isinstance(array, Traced):  # a function was called on numbers, without compiling
            array = array.variable.eval(mode=get_mode("FAST_COMPILE").including("stabilize"))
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
