"""The members of `xp` that only translations call, where a framework gives none of its own.

They are operations that most frameworks have whole, although NumPy does not. Each takes xp first.
"""

import math
from functools import partial
from typing import Any, NoReturn

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.xp.transforms import CustomVjp
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace


def relu(xp: Namespace, x: Array) -> Array:
    """Its slope at zero is zero."""
    return xp.where(x <= 0, 0.0, x)


def silu(xp: Namespace, x: Array) -> Array:
    return x * xp.expit(x)


def gelu(xp: Namespace, x: Array, approximate: bool) -> Array:
    if not approximate:
        return x * xp.ndtr(x)
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def stable_argsort(xp: Namespace, a: Array, axis: int) -> Array:
    return xp.argsort(a, axis)


def top_positions(xp: Namespace, x: Array, count: int) -> Array:
    """Of the greatest entries along the last axis, in their order. The first of a tie wins."""
    return xp.stable_argsort(-x, axis=x.ndim - 1)[..., :count]


def scatter_max(xp: Namespace, target: Array, index: Array, values: Array) -> Array:
    """Of three vectors that have no gradient. No index is negative."""
    order = xp.stable_argsort(values, axis=0)
    order = xp.take(order, xp.stable_argsort(xp.take(index, order, 0), axis=0), 0)
    places = xp.arange(target.shape[0])
    ends = xp.searchsorted(xp.take(index, order, 0), places, side="right")
    best = xp.take(order, xp.maximum(ends - 1, 0), 0)
    is_named = xp.take(index, best, 0) == places
    return xp.where(is_named, xp.maximum(target, xp.take(values, best, 0)), target)


def layer_norm(xp: Namespace, x: Array, epsilon: float) -> Array:
    """Along the last axis, with no weights."""
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + epsilon)


def solve_triangular(xp: Namespace, a: Array, b: Array, lower: bool) -> Array:
    """The matrices x of `a @ x == b`, from one triangle of a. The two have equal stacks."""
    return xp.linalg.solve(xp.tril(a) if lower else xp.triu(a), b)


def with_rule(
    xp: Namespace, fun: Function, fwd: Function, bwd: Function, jvp: Function | None = None
) -> Any:
    """An `xp.custom_vjp` function. `jvp(arguments, tangents)` gives the tangents of its results."""
    function = xp.custom_vjp(fun)
    function.defvjp(fwd, bwd)
    if isinstance(function, CustomVjp):
        function.jvp = jvp
    return function


def _lacking(function: str, xp: Namespace, *args: Any, **kwargs: Any) -> NoReturn:
    fault = Diagnostic("framework-lacks-function", framework=xp._title, function=function)
    raise UnsupportedError(fault)


EXTRAS: dict[str, Function] = {
    **{function.__name__: function for function in (relu, silu, gelu, layer_norm, scatter_max)},
    **{function.__name__: function for function in (stable_argsort, top_positions, with_rule)},
    "linalg.solve_triangular": solve_triangular,
    "nextafter": partial(_lacking, "nextafter"),
    # `windows.py` makes these of slices, which would be far slower than a framework's own.
    "convolve": partial(_lacking, "convolutions"),
    "max_pool": partial(_lacking, "pooling"),
    "average_pool": partial(_lacking, "pooling"),
}
