"""The parts in which CasADi differs from the defaults."""

import functools
from typing import Any, final

import casadi
import numpy as np

from gradmark.backends.casadi import derivatives
from gradmark.backends.casadi.array import Symbolic, asarray, lacking
from gradmark.backends.casadi.closures import OPTIONS, Closure
from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.parts.reader import Reader
from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.parts.user_code import UserCode
from gradmark.backends.sparsity.found import FoundPattern
from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.types import Array, Namespace


@final
class CasadiReader(Reader):
    def pattern(self, one_pass: Function, seed: Array, floats: Arrays) -> FoundPattern:
        closure = Closure(one_pass, [asarray(each) for each in (seed, *floats)])
        function = casadi.Function("f", closure.inputs, [casadi.vcat(closure.outputs)], OPTIONS)
        found = casadi.DM(function.jac_sparsity(0, 0), 1)
        return FoundPattern(found.sparse().tocsr().astype(bool), [])


@final
class CasadiTransforms(Transforms):
    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        return derivatives.vjp_with_aux(f, primals)

    def unit_vectors(self, entries: Array, size: int) -> Array:
        """By comparing, since as indices each chunk's entries would be compiled in."""
        xp = self._adapter.xp
        return xp.astype(xp.expand_dims(entries, 1) == xp.arange(size), float)


@final
class CasadiCode(UserCode):
    """A function for CasADi gets `MX`, with a vector as a column. Its indices are NumPy's."""

    def __init__(self, is_native: bool) -> None:
        self._is_native = is_native

    def under_options(self, function: Function) -> Function:
        if not self._is_native:
            return function

        @functools.wraps(function)
        def on_matrices(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = trees.map_leaves(_as_matrix, (args, kwargs))
            return trees.map_leaves(_from_matrix, function(*args, **kwargs))

        return on_matrices

    def job_xp(self, xp: Namespace) -> Namespace:
        """The backend's own `xp` only traces."""
        return numpy_xp.make("float64")


def _as_matrix(leaf: Any) -> Any:
    if not isinstance(leaf, Symbolic | np.ndarray):
        return leaf
    if leaf.dtype.kind != "f":
        return np.asarray(leaf)
    if leaf.ndim > 2:
        raise lacking("arrays of more than two dimensions")
    entries = asarray(leaf).column
    return casadi.reshape(entries, leaf.shape[::-1]).T if leaf.ndim == 2 else entries


def _from_matrix(leaf: Any) -> Any:
    if not isinstance(leaf, casadi.MX | casadi.DM):
        return leaf
    shape = tuple(length for length in leaf.shape if length != 1)
    return Symbolic(casadi.MX(leaf).T, shape)
