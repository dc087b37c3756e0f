"""Element-wise arithmetic and rounding."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import calls, dtypes, functions, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.torch.aten.promotion import as_float, as_floats, promoted
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import select, sign, sloped, where
from gradmark.compiler.frontends.torch.requirements import require


def scaled(x: Tensor, factor: Any) -> Tensor:
    return x if factor == 1 else x * cast(factor, x.dtype)


@aten("add")
def add(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    a, b = promoted(a, b)
    return apply("add", a, scaled(b, alpha))


@aten("sub")
def subtract(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    a, b = promoted(a, b)
    return apply("subtract", a, scaled(b, alpha))


@aten("rsub")
def subtract_from(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return subtract(b, a, alpha)


@aten("mul")
def multiply(a: Any, b: Any) -> Tensor:
    return apply("multiply", *promoted(a, b))


@aten("neg")
def negative(x: Tensor) -> Tensor:
    return -x


@aten("div")
def divide(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _quotient(*as_floats(a, b))
    if rounding_mode == "floor":
        return floor_divide(a, b)
    a, b = promoted(a, b)
    if a.kind == "float":
        return _whole("trunc", a / b)
    below = floor_divide(a, b)
    return below + cast((below * b != a) & ((a < 0) != (b < 0)), a.dtype)


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    value = apply("divide", a, b)
    return sloped(value, (a / held(b), 1), (b, -(value / b))) if b.moves else value


@aten("floor_divide")
def floor_divide(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    _require_a_divisor(b)
    return cast(held(functions.floor_divide(a, b)), a.dtype)


@aten("remainder")
def remainder(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    _require_a_divisor(b)
    if a.kind != "float":
        return cast(functions.remainder(a, b), a.dtype)
    rest = apply("fmod", a, b)
    value = where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
    return sloped(value, (a, 1), (b, -floor_divide(a, b)))


@aten("fmod")
def truncated_remainder(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    return apply("fmod", a, b) if a.kind == "float" else a - b * divide(a, b, "trunc")


def _require_a_divisor(b: Tensor) -> None:
    if b.kind != "float" and not tensors.number_in(b):
        require(b != 0, "an integer is divided by zero")


@aten("reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    value = 1 / as_float(x)
    return sloped(value, (x, -(value * value)))


@aten("rsqrt")
def reciprocal_root(x: Tensor) -> Tensor:
    value = 1 / apply("sqrt", as_float(x))
    return sloped(value, (x, -0.5 * (value * value * value)))


@aten("pow")
def power(base: Any, exponent: Any) -> Tensor:
    x, y = promoted(base, exponent)
    if isinstance(exponent, int | float):
        return raised(x, exponent)
    if x.kind != "float":
        return cast(functions.power(x, y), x.dtype)
    value = apply("power", x, y)
    for_exponent = where((x == 0) & (y >= 0), 0, value * apply("log", x))
    for_base = y * apply("power", x, y - 1)
    return sloped(value, (select(y == 0, 0, x), where(y == 0, 0, for_base)), (y, for_exponent))


def raised(x: Tensor, exponent: float) -> Tensor:
    value: Tensor = functions.power(x, exponent)
    if exponent in (0, 1, 2) or not x.moves:
        return value
    return sloped(value, (x, exponent * functions.power(x, exponent - 1)))


@aten("abs")
@calls.kept_as(abs)
def absolute(x: Tensor) -> Tensor:
    return sloped(abs(x), (x, sign(x))) if x.moves else abs(x)


@aten("sign", "sgn")
def signum(x: Tensor) -> Tensor:
    return x if x.kind == "bool" else sign(x)


@aten("copysign")
def copy_sign(a: Any, b: Any) -> Tensor:
    a, b = as_floats(a, b)
    value = where(sign_bit(b), -abs(a), abs(a))
    return sloped(value, (a, where(a == 0, 0, value / a)))


@aten("signbit")
def sign_bit(x: Tensor) -> Tensor:
    if x.kind != "float":
        return apply("less", x, 0)
    op, dtype = ("bits_of_single", "i4") if x.dtype == dtypes.FLOAT32 else ("bits_of_double", "i8")
    return apply("less", Tensor(op, (x,), x.shape, np.dtype(dtype)), 0)


def _whole(op: str, x: Tensor) -> Tensor:
    return apply(op, held(x)) if x.kind == "float" else x


for _name in ("floor", "ceil", "trunc"):
    aten(_name)(partial(_whole, _name))


@aten("round")
def rounded(x: Tensor, decimals: int = 0) -> Tensor:
    if not decimals:
        return _whole("rint", x)
    scale = 10.0 ** abs(decimals)
    return _whole("rint", x * scale) / scale if decimals > 0 else _whole("rint", x / scale) * scale


@aten("frac")
def fraction(x: Tensor) -> Tensor:
    return x - _whole("trunc", x)


@aten("nan_to_num")
def finite(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if x.kind != "float":
        return x
    largest = float(np.finfo(x.dtype).max)
    value = where(x == math.inf, largest if posinf is None else posinf, x)
    value = where(x == -math.inf, -largest if neginf is None else neginf, value)
    return sloped(where(x != x, nan or 0.0, value), (x, cast(abs(x) < math.inf, x.dtype)))


@aten("lerp")
def interpolate(start: Any, end: Any, weight: Any) -> Tensor:
    start, end, weight = promoted(start, end, weight)
    gap = end - start
    value = where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))
    return sloped(value, (start, 1 - weight), (end, weight), (weight, gap))


@aten("addcmul")
def add_product(x: Any, a: Any, b: Any, value: Any = 1) -> Tensor:
    x, a, b = promoted(x, a, b)
    return apply("add", x, scaled(a, value) * b)


@aten("addcdiv")
def add_quotient(x: Any, a: Any, b: Any, value: Any = 1) -> Tensor:
    x, a, b = as_floats(x, a, b)
    top = scaled(a, value)
    return sloped(x + top / b, (x, 1), (a, value / b), (b, -(top / (b * b))))
