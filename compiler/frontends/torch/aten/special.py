"""Element-wise transcendental functions."""

import math
from functools import partial
from typing import Any

from gradmark.compiler.arrays import functions
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply
from gradmark.compiler.frontends.torch.aten.promotion import as_float, as_floats
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, select, sloped, where

# These have PyTorch's derivative as they are.
_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc".split()
_RENAMED = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "sigmoid": "expit",
    "erfinv": "erf_inv",
}


def _of_a_float(op: str, x: Tensor) -> Tensor:
    return apply(op, as_float(x))


for _name in [*_SAME_NAME, *_RENAMED]:
    aten(_name)(partial(_of_a_float, _RENAMED.get(_name, _name)))


@aten("tanh_backward")
def tanh_backward(g: Tensor, y: Tensor) -> Tensor:
    return g * (1 - y * y)


@aten("sigmoid_backward")
def sigmoid_backward(g: Tensor, y: Tensor) -> Tensor:
    return g * ((1 - y) * y)


@aten("deg2rad")
def radians(x: Tensor) -> Tensor:
    return as_float(x) * (math.pi / 180)


@aten("rad2deg")
def degrees(x: Tensor) -> Tensor:
    return as_float(x) * (180 / math.pi)


@aten("sinc")
def sinc(x: Tensor) -> Tensor:
    angle = as_float(x) * math.pi
    sine, cosine = apply("sin", angle), apply("cos", angle)
    slope = (angle * cosine - sine) / (angle * as_float(x))
    return sloped(where(x == 0, 1, sine / angle), (x, where(angle * x == 0, 0, slope)))


@aten("atan2")
def angle_of(a: Any, b: Any) -> Tensor:
    """At the origin its slopes are zero."""
    a, b = as_floats(a, b)
    square = a * a + b * b
    inverse = where(square == 0, 0, 1 / square)
    return sloped(apply("arctan2", a, b), (a, b * inverse), (b, -a * inverse))


@aten("hypot")
def hypotenuse(a: Any, b: Any) -> Tensor:
    a, b = as_floats(a, b)
    long, short = apply("maximum", abs(a), abs(b)), apply("minimum", abs(a), abs(b))
    ratio = where(long == 0, 0, short / long)  # the squares themselves could overflow
    is_infinite = (abs(a) == math.inf) | (abs(b) == math.inf)
    value = where(is_infinite, math.inf, long * apply("sqrt", 1 + ratio * ratio))
    return sloped(value, (a, a / value), (b, b / value))


@aten("logaddexp")
def log_add_exp(a: Any, b: Any) -> Tensor:
    a, b = as_floats(a, b)
    value = functions.logaddexp(a, b)
    return sloped(value, (a, apply("expit", a - b)), (b, apply("expit", b - a)))


@aten("logaddexp2")
def log_add_exp2(a: Any, b: Any) -> Tensor:
    a, b = as_floats(a, b)
    gap = (a - b) * math.log(2)
    rest = apply("log1p", apply("exp", -abs(gap))) / math.log(2)
    value = apply("maximum", a, b) + where(gap == gap, rest, 0)
    return sloped(value, (a, apply("expit", gap)), (b, apply("expit", -gap)))


def _times_logarithm(x: Tensor, y: Tensor, logarithm: Tensor, operand: Tensor) -> Tensor:
    """`logarithm` is that of `operand`, which is y or 1 + y."""
    value = where((x == 0) & (y == y), 0, x * logarithm)
    for_x = where((x == 0) & (operand <= 0), 0, logarithm)
    return sloped(value, (x, for_x), (logarithm, x))


@aten("xlogy")
def x_log_y(x: Any, y: Any) -> Tensor:
    x, y = as_floats(x, y)
    return _times_logarithm(x, y, apply("log", y), y)


@aten("special_xlog1py")
def x_log_one_plus_y(x: Any, y: Any) -> Tensor:
    x, y = as_floats(x, y)
    return _times_logarithm(x, y, apply("log1p", y), 1 + y)


@aten("special_entr")
def entropy(x: Tensor) -> Tensor:
    x = as_float(x)
    logarithm = apply("log", x)
    value = where(x == 0, 0, where(x < 0, -math.inf, -x * logarithm))
    return sloped(value, (x, -(1 + logarithm)))


@aten("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = as_float(x)
    slope = 1 / (x * (1 - x))
    if eps is None or eps < 0:
        return sloped(apply("log", x / (1 - x)), (x, where((x < 0) | (x > 1), math.nan, slope)))
    inside = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    is_outside = ~((x >= eps) & (x <= 1 - eps))
    value = apply("log", inside / (1 - inside))
    return sloped(value, (select(is_outside, 0, x), where(is_outside, 0, slope)))


@aten("lgamma")
def log_gamma(x: Tensor) -> Tensor:
    value = apply("gammaln", as_float(x))
    return ruled(where(x == -math.inf, math.inf, value), value)


@aten("digamma")
def digamma(x: Tensor) -> Tensor:
    return apply("digamma", as_float(x))


@aten("polygamma")
def polygamma(order: int, x: Tensor) -> Any:
    if order > 1 or (order == 1 and x.moves):
        return NotImplemented
    return apply("trigamma", as_float(x)) if order else digamma(x)


@aten("mvlgamma")
def multivariate_log_gamma(x: Tensor, p: int) -> Tensor:
    terms = [apply("gammaln", as_float(x) - at / 2) for at in range(p)]
    return sum(terms[1:], terms[0]) + p * (p - 1) * math.log(math.pi) / 4
