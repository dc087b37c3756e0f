"""autograd's functions for the members of `xp` that only translations call."""

from functools import partial
from typing import Any

import autograd.numpy as anp
from autograd.extend import defjvp, defvjp, primitive

from gradmark.backends.numpy import extras as on_numpy
from gradmark.problems.types import Array

# Its own has no forward rule, and takes no stacks.
_solve = primitive(on_numpy.solve_triangular)


def _transposed(a: Array) -> Array:
    return anp.swapaxes(a, -1, -2)


def _triangle(a: Array, lower: bool) -> Array:
    return anp.tril(a) if lower else anp.triu(a)


def _for_right_side(x: Array, a: Array, b: Array, lower: bool) -> Any:
    return lambda g: _solve(_transposed(a), g, not lower)


def _for_matrix(x: Array, a: Array, b: Array, lower: bool) -> Any:
    return lambda g: -_triangle(_solve(_transposed(a), g, not lower) @ _transposed(x), lower)


defvjp(_solve, _for_matrix, _for_right_side)
defjvp(
    _solve,
    lambda g, x, a, b, lower: -_solve(a, _triangle(g, lower) @ x, lower),
    lambda g, x, a, b, lower: _solve(a, g, lower),
)

_relu = primitive(on_numpy.MEMBERS["relu"])
defvjp(_relu, lambda y, x: lambda g: g * (y > 0))
defjvp(_relu, lambda g, y, x: g * (y > 0))

MEMBERS: dict[str, Any] = {
    "nextafter": anp.nextafter,
    "relu": _relu,
    "scatter_max": on_numpy.scatter_max,
    "stable_argsort": partial(anp.argsort, kind="stable"),
    "linalg.solve_triangular": lambda a, b, lower: _solve(a, b, lower),
}
