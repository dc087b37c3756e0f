"""The functions of `jax.nn` that a jaxpr shows only as their parts, and others have as one kernel.

Each is known by what it computes, at its last operation. So no name is trusted, and it is found
under `vmap` too.
"""

import math
from typing import Any, NamedTuple

from gradmark.compiler.arrays import calls, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.jax import ranges
from gradmark.compiler.frontends.jax.kept import layer_norm
from gradmark.compiler.frontends.jax.kept.patterns import Places, fits, placement


def is_sum_of_exponentials(x: Tensor) -> bool:
    total, _ = placement(x)
    return total.op == "sum" and total.args[0].op == "exp"


class _Normaliser(NamedTuple):
    """A tensor that shows `sum(exp(x - peak), axes)`. What the peak is makes no difference."""

    x: Tensor
    axes: tuple[int, ...]
    weights: Tensor  # the exponentials
    peak: Tensor
    peak_places: Places  # in x
    places: dict[int, int | None]  # of the other axes of x, in the tensor


def _normaliser(shown: Tensor) -> _Normaliser | None:
    if not is_sum_of_exponentials(shown):
        return None
    total, places = placement(shown)
    [weights], axes = total.args, total.detail
    [shifted] = weights.args
    if shifted.op != "subtract" or not axes:
        return None
    x, (peak, peak_places) = shifted.args[0], placement(shifted.args[1])
    if any(axis in axes for axis in peak_places):
        return None
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return _Normaliser(x, axes, weights, peak, peak_places, dict(zip(others, places, strict=True)))


def _keeps_the_axes(found: _Normaliser, shown: Tensor) -> bool:
    is_in_place = all(place in (axis, None) for axis, place in found.places.items())
    return is_in_place and fits(shown, found.x)


def _softmax(weights: Tensor, total: Tensor) -> Tensor | None:
    found = _normaliser(total)
    if not (found and found.weights is weights and _keeps_the_axes(found, total)):
        return None
    return whole.along("softmax", found.x, found.axes)


def _log_softmax(shifted: Tensor, logarithm: Tensor, **_: Any) -> Tensor | None:
    found = _normaliser(logarithm.args[0]) if logarithm.op == "log" else None
    if not (found and found.weights.args[0] is shifted and _keeps_the_axes(found, logarithm)):
        return None
    return whole.along("log_softmax", found.x, found.axes)


def _log_sum_exp(logarithm: Tensor, added: Tensor, **_: Any) -> Tensor | None:
    found = _normaliser(logarithm.args[0]) if logarithm.op == "log" else None
    if not found or added.shape != logarithm.shape:
        return None
    peak, places = placement(added)
    expected = [None if axis is None else found.places[axis] for axis in found.peak_places]
    order = [place for place in found.places.values() if place is not None]
    if peak is not found.peak or places != expected or order != sorted(order):
        return None
    result = whole.reduction("logsumexp", found.x, found.axes, keepdims=False)
    return result.reshape(logarithm.shape) if result.size == logarithm.size else None


# A pattern is X, a number, or the name of an operation and then the patterns of its operands.
X = "the argument"
_CUBIC = ("add", X, ("multiply", 0.044715, ("cube", X)))
_BY_TANH = ("multiply", 0.5, ("add", 1, ("tanh", ("multiply", math.sqrt(2 / math.pi), _CUBIC))))
_BY_ERFC = ("erfc", ("multiply", ("negative", X), math.sqrt(0.5)))
_CUBE = calls.Call("power", (calls.Operand(0), 3), ())


def _matches(pattern: Any, y: Tensor, x: Tensor) -> bool:
    if pattern is X:
        return y is x
    if not isinstance(pattern, tuple):
        number = ranges.uniform_number(y)
        return number is not None and float(y.dtype.type(pattern)) == float(y.dtype.type(number))
    name, *operands = pattern
    if y.op != name and not (name == "cube" and y.op == "call" and y.detail[0] == _CUBE):
        return False
    return all(_matches(*pair, x) for pair in zip(operands, y.args, strict=True))


def _activation(a: Tensor, gate: Tensor) -> Tensor | None:
    if _matches(("expit", X), gate, a):
        return whole.element_wise("silu", a)
    if _matches(_BY_TANH, gate, a):
        return whole.element_wise("gelu", a, approximate=True)
    x = a.args[1] if a.op == "multiply" else a
    if _matches(("multiply", 0.5, X), a, x) and _matches(_BY_ERFC, gate, x):
        return whole.element_wise("gelu", x, approximate=False)
    return None


def _quotient(a: Tensor, b: Tensor, **_: Any) -> Tensor | None:
    found = _softmax(a, b)
    return layer_norm.from_quotient(a, b) if found is None else found


def _product(a: Tensor, b: Tensor, **_: Any) -> Tensor | None:
    found = _activation(a, b)
    return layer_norm.from_product(a, b) if found is None else found


RULES: dict[str, Any] = {
    "div": _quotient,
    "sub": _log_softmax,
    "add": _log_sum_exp,
    "mul": _product,
}
