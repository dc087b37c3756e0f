"""A layer norm, as Flax, Equinox or a user writes it out. It is known by what it computes."""

from typing import Any

from gradmark.compiler.arrays import calls, functions, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.jax.kept.patterns import Places, fits, number_in, placement

# A pattern is X, a number, EPSILON, or the name of an operation and the patterns of its operands.
X, EPSILON = "the argument", "any number"
_MEAN = ("mean", X)
_CENTRED = ("subtract", X, _MEAN)
_PLAIN_VARIANCES = [
    ("mean", ("square", _CENTRED)),
    ("subtract", ("mean", ("square", X)), ("square", _MEAN)),
]
_VARIANCES = [*_PLAIN_VARIANCES, *(("maximum", 0, each) for each in _PLAIN_VARIANCES)]
_DEVIATIONS = [("sqrt", ("add", each, EPSILON)) for each in _VARIANCES]
_SQUARE = calls.Call("power", (calls.Operand(0), 2), ())


class _Match:
    """Of tensors that have the shape of x, or are broadcast to it."""

    def __init__(self, x: Tensor) -> None:
        self.x, self.epsilon = x, 0.0
        self.axis: int | None = None  # that of the first mean, and so of all

    def holds(self, pattern: Any, y: Tensor, outer: Places | None = None) -> bool:
        """`outer` tells where the axes of y lie in x, unless they are its own."""
        if pattern is EPSILON:
            self.epsilon = number_in(y)
            return self.epsilon is not None
        if isinstance(pattern, int):
            return bool(number_in(y) == pattern)
        y, places = placement(y, outer)
        if pattern is X:
            source, own = placement(self.x)
            return y is source and places == own
        if y.op == "select" and number_in(y.args[0]):  # as `jnp.var` asks whether it has entries
            return self.holds(pattern, y.args[1], places)
        name, operands = pattern[0], pattern[1:]
        if name == "mean":
            return y.op == "divide" and self._is_mean(operands[0], y, places)
        if name == "square":
            is_product = y.op == "multiply" and y.args[0] is y.args[1]
            is_power = y.op == "call" and y.detail[0] == _SQUARE
            return (is_product or is_power) and self.holds(operands[0], y.args[0], places)
        pairs = zip(operands, y.args, strict=False)
        return y.op == name and all(self.holds(*pair, places) for pair in pairs)

    def _is_mean(self, pattern: Any, quotient: Tensor, outer: Places) -> bool:
        total, places = placement(quotient.args[0], outer)
        if total.op != "sum" or len(total.detail) != 1 or total.args[0].shape != self.x.shape:
            return False
        [axis], shape = total.detail, self.x.shape
        self.axis = axis if self.axis is None else self.axis
        others = [None if n == 1 else at for at, n in enumerate(shape) if at != self.axis]
        is_whole = axis == self.axis and number_in(quotient.args[1]) == shape[axis]
        return is_whole and places == others and self.holds(pattern, total.args[0])


def _standardised(centred: Tensor, factor: Tensor, patterns: list[Any]) -> Tensor | None:
    """None unless `centred` is x less its mean, and `factor` has one of the patterns."""
    if centred.op != "subtract" or centred.kind != "float" or not fits(factor, centred):
        return None
    match = _Match(centred.args[0])
    if not (match.holds(_CENTRED, centred) and any(match.holds(it, factor) for it in patterns)):
        return None
    rows = functions.moveaxis(match.x, match.axis, -1)
    result = calls.call("layer_norm", calls.like(rows), rows, epsilon=match.epsilon)
    return functions.moveaxis(result, -1, match.axis)


def from_quotient(centred: Tensor, deviation: Tensor) -> Tensor | None:
    return _standardised(centred, deviation, _DEVIATIONS)


def from_product(centred: Tensor, factor: Tensor) -> Tensor | None:
    """Flax multiplies the factor by its weights first."""
    reciprocals = [("divide", 1, each) for each in _DEVIATIONS]
    found = _standardised(centred, factor, reciprocals)
    if found is None and factor.op == "multiply":
        found = _standardised(centred, factor.args[0], reciprocals)
        return None if found is None else tensors.apply("multiply", found, factor.args[1])
    return found
