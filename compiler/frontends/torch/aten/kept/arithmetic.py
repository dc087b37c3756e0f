"""Element-wise operations, in forms whose own gradient is PyTorch's."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import rules, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.torch.aten import extremes
from gradmark.compiler.frontends.torch.aten.arithmetic import scaled
from gradmark.compiler.frontends.torch.aten.promotion import as_float, as_floats, promoted
from gradmark.compiler.frontends.torch.aten.registry import kept
from gradmark.compiler.frontends.torch.aten.slopes import select


@kept("div")
def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return NotImplemented if rounding_mode else apply("divide", *as_floats(a, b))


@kept("reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / as_float(x)


@kept("rsqrt")
def reciprocal_root(x: Tensor) -> Tensor:
    return 1 / apply("sqrt", as_float(x))


@kept("pow")
def power(base: Any, exponent: Any) -> Any:
    x, y = promoted(base, exponent)
    if x.kind != "float":
        return NotImplemented
    return whole.power(x, exponent) if isinstance(exponent, int | float) else apply("power", x, y)


@kept("remainder")
def remainder(a: Any, b: Any) -> Any:
    a, b = promoted(a, b)
    return whole.element_wise("remainder", a, b) if a.kind == "float" else NotImplemented


@kept("nan_to_num")
def finite(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if x.kind != "float":
        return x
    largest = float(np.finfo(x.dtype).max)
    value = select(x == math.inf, largest if posinf is None else posinf, x)
    value = select(x == -math.inf, -largest if neginf is None else neginf, value)
    return select(x != x, nan or 0.0, value)


@kept("lerp")
def interpolate(start: Any, end: Any, weight: Any) -> Tensor:
    start, end, weight = promoted(start, end, weight)
    return apply("add", start, weight * (end - start))


@kept("addcdiv")
def add_quotient(x: Any, a: Any, b: Any, value: Any = 1) -> Tensor:
    x, a, b = as_floats(x, a, b)
    return apply("add", x, scaled(a, value) / b)


def _extreme(op: str, a: Any, b: Any) -> Tensor:
    return apply(op, *promoted(a, b))


def _of_two_floats(function: str, a: Any, b: Any) -> Tensor:
    return whole.element_wise(function, *as_floats(a, b))


for _name in ("maximum", "minimum"):
    kept(_name)(partial(_extreme, _name))
for _name in ("hypot", "logaddexp", "copysign"):
    kept(_name)(partial(_of_two_floats, _name))


@kept("atan2")
def angle_of(a: Any, b: Any) -> Tensor:
    """At the origin its slopes are zero."""
    a, b = as_floats(a, b)
    is_origin = (a == 0) & (b == 0)
    return apply("arctan2", *(select(is_origin, whole.held(x), x) for x in (a, b)))


@kept("lgamma")
def log_gamma(x: Tensor) -> Tensor:
    return apply("gammaln", as_float(x))


@kept("xlogy")
def x_log_y(x: Any, y: Any) -> Tensor:
    return whole.x_log_y(*as_floats(x, y))


@kept("special_xlog1py")
def x_log_one_plus_y(x: Any, y: Any) -> Tensor:
    return whole.x_log_one_plus_y(*as_floats(x, y))


@kept("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = as_float(x)
    if eps is not None and eps >= 0:
        x = clamped(x, eps, 1 - eps, has_slope_at_ends=True)
    return whole.element_wise("logit", x)


def clamped(x: Tensor, low: Any, high: Any, has_slope_at_ends: bool) -> Tensor:
    """Either end may be None."""
    is_beyond = "less" if has_slope_at_ends else "less_equal"
    if low is not None:
        x = select(apply(is_beyond, x, low), cast(low, x.dtype), x)
    if high is not None:
        x = select(apply(is_beyond, high, x), cast(high, x.dtype), x)
    return x


@kept("clamp", "clamp_min")
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Any:
    """Which operand gets the gradient at an end depends on PyTorch's version."""
    ends = [each for each in (low, high) if each is not None]
    if x.kind != "float" or promoted(x, *ends)[0].dtype != x.dtype:
        return NotImplemented
    if any(map(rules.moves, [x, *ends])):
        if not extremes.shares_ties_of_a_clamp():
            return clamped(x, low, high, has_slope_at_ends=True)
        if not any(isinstance(each, Tensor) for each in ends):
            return clamped(x, low, high, has_slope_at_ends=False)
    x = x if low is None else apply("maximum", x, cast(low, x.dtype))
    return x if high is None else apply("minimum", x, cast(high, x.dtype))


@kept("clamp_max")
def clamp_max(x: Tensor, high: Any) -> Any:
    return clamp(x, None, high)
