"""An array of any number of dimensions over CasADi's matrices, for use while tracing.

CasADi's own `ArrayInterface` is experimental, has no dtypes, and indexes only two dimensions.
"""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.errors import UnsupportedError
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import NumpyArray

Shape = tuple[int, ...]


def lacking(what: str) -> UnsupportedError:
    return UnsupportedError(
        Diagnostic("framework-lacks-function", framework="CasADi", function=what)
    )


class Symbolic:
    """Its entries are one dense column of float64, in NumPy's order, whatever its dtype says.

    `xp.py` gives it its operators and methods.
    """

    __array_ufunc__ = None  # so that NumPy's operators leave the work to this class

    def __init__(self, entries: MX, shape: Shape, dtype: Any = float) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        if self.dtype.kind not in "biu" and self.dtype != np.float64:
            raise lacking(f"the dtype {self.dtype}")
        self.ndim, self.size = len(shape), math.prod(self.shape)
        self.expression = casadi.reshape(casadi.densify(entries), self.size, 1)
        self.scope = _scopes[-1] if _scopes and not self.expression.is_constant() else None

    @property
    def column(self) -> MX:
        """Its entries, for the function that is being traced."""
        if self.scope is None or self.scope is _scopes[-1]:
            return self.expression
        return _scopes[-1].capture(self)

    def like(self, entries: MX) -> "Symbolic":
        return Symbolic(entries, self.shape, self.dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of an array without axes")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray:
        numbers = numbers_of(self, are_needed=True)
        if numbers is None:
            raise UnsupportedError(Diagnostic("casadi-has-no-numbers"))
        return np.asarray(numbers, dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))


class Scope:
    """One function that is being traced. What it uses of an outer one becomes a further input."""

    def __init__(self) -> None:
        self.captured: dict[int, tuple[Symbolic, MX]] = {}  # by id: the array, and its symbol here
        self.inactive: set[int] = set()  # hashes of the symbols that nothing differentiates for

    def capture(self, outer: Symbolic) -> MX:
        if id(outer) not in self.captured:
            symbol = MX.sym("captured", outer.size)
            self.captured[id(outer)] = outer, symbol
            if not is_active(outer):
                self.inactive.add(hash(symbol))
        return self.captured[id(outer)][1]


class OutermostScope(Scope):
    """It knows the integers of the call that it is traced for, and notes those that are read."""

    def __init__(self, fixes_indices: bool) -> None:
        super().__init__()
        self.fixes_indices = fixes_indices
        self.integers: dict[int, NumpyArray] = {}  # by the hash of the symbol
        self.read: set[int] = set()

    def argument(self, array: NumpyArray) -> Symbolic:
        """A derivative has symbols of its own, so none is taken for an argument itself."""
        given = symbol(array)
        self.inactive.add(hash(given.expression))
        if array.dtype.kind != "f":
            self.integers[hash(given.expression)] = array
        return given


_scopes: list[Scope] = []


@contextmanager
def tracing(scope: Scope) -> Iterator[None]:
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()


def symbol(like: Any) -> Symbolic:
    return Symbolic(MX.sym("x", like.size), like.shape, like.dtype)


def is_active(array: Symbolic) -> bool:
    """Whether it may depend on anything that is being differentiated for."""
    if array.scope is None or array.dtype.kind != "f":
        return False
    return any(hash(each) not in array.scope.inactive for each in casadi.symvar(array.expression))


def asarray(value: Any) -> Symbolic:
    if isinstance(value, Symbolic):
        return value
    if isinstance(value, list | tuple) and _holds_symbolic(value):
        rows = [asarray(each) for each in value]
        dtype = np.result_type(*(row.dtype for row in rows))
        return Symbolic(
            casadi.vcat([row.column for row in rows]), (len(rows), *rows[0].shape), dtype
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise lacking(f"the dtype {array.dtype}")
    entries = MX(casadi.DM(array.astype(float).reshape(-1, 1)))
    return Symbolic(entries, array.shape, float if array.dtype.kind == "f" else array.dtype)


def _holds_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_symbolic, value))
    return isinstance(value, Symbolic)


def numbers_of(array: Symbolic, are_needed: bool = False) -> NumpyArray | None:
    """If constants and the call's integers decide them. Then the function is for those integers.

    Unless the numbers are needed, a function that is to take any indices reads no integers.
    """
    expression = array.expression
    for scope in reversed(_scopes):
        symbols = [inner for _, inner in scope.captured.values()]
        outer = [each.expression for each, _ in scope.captured.values()]
        [expression] = casadi.substitute([expression], symbols, outer)
    symbols, values = casadi.symvar(expression), []
    if symbols:
        outermost, hashes = _scopes[0] if _scopes else None, [hash(each) for each in symbols]
        if not isinstance(outermost, OutermostScope) or not outermost.integers.keys() >= {*hashes}:
            return None
        if not (are_needed or outermost.fixes_indices):
            return None
        outermost.read.update(hashes)
        values = [outermost.integers[each].astype(float).ravel() for each in hashes]
    [result] = casadi.Function("numbers", symbols, [expression]).call(values)
    numbers: NumpyArray = result.full().reshape(array.shape).astype(array.dtype)
    return numbers
