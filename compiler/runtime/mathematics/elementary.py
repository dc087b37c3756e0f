"""Exponentials and logarithms as polynomials, and other functions from the C library."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.runtime.values import Value, alike, call_function

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # the first has 16 bits
# By a float's width: the integer as wide, the bits of its fraction, and its largest exponent.
_FORMATS = {32: (np.int32, 23, 127), 64: (np.int64, 52, 1023)}


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    value = x.beside(coefficients[-1])
    for each in coefficients[-2::-1]:
        value = x.intrinsic("fmuladd", value, each)
    return value


def _from_the_library(name: str) -> Callable[..., Value]:
    def function(*given: Any) -> Value:
        x, *rest = alike(*given)
        if not x.lanes:
            symbol = f"{name}f" if x.width == 32 else name
            operands = [each.llvm for each in (x, *rest)]
            return x.made(call_function(x.builder, symbol, x.llvm.type, *operands))
        for lane in range(x.lanes):
            x = x.with_lane(lane, function(*(each.lane(lane) for each in (x, *rest))))
        return x

    return function


sin, cos, tan, sinh, cosh, erf, erfc = map(
    _from_the_library, "sin cos tan sinh cosh erf erfc".split()
)
arcsin, arccos, arctan, arctan2 = map(_from_the_library, "asin acos atan atan2".split())
arcsinh, arccosh, arctanh = map(_from_the_library, "asinh acosh atanh".split())
power, gammaln, log10, fmod = map(_from_the_library, ["pow", "lgamma", "log10", "fmod"])


def _exponential(x: Value, is_binary: bool) -> Value:
    """2ᵏ·exp(rest), to about an ulp. What would be subnormal becomes zero."""
    whole, fraction, top = _FORMATS[x.width]
    unit = 1.0 if is_binary else math.log(2)
    # Adding this rounds to the whole number k, and leaves the exponent of 2ᵏ⁻¹ in the low bits.
    shifter = 1.5 * 2.0**fraction + top - 1
    capped = (x > (top + 1.2) * unit).where((top + 1.2) * unit, x)
    shifted = capped * (1 / unit) + shifter
    k = shifted - shifter
    rest = (capped - k) * math.log(2) if is_binary else capped - k * _LN2_HIGH - k * _LN2_LOW
    series = _polynomial(rest, [2 / math.factorial(n) for n in range(8 if fraction < 32 else 14)])
    scale = (shifted.bits_as(whole) << fraction).bits_as(x.dtype)
    return (x < (1.6 - top) * unit).where(0.0, series * scale)


def exp(x: Value) -> Value:
    return _exponential(x, is_binary=False)


def exp2(x: Value) -> Value:
    return _exponential(x, is_binary=True)


def expm1(x: Value) -> Value:
    terms = range(1, 9 if x.width == 32 else 15)
    near_zero = x * _polynomial(x, [1 / math.factorial(n) for n in terms])
    return (abs(x) < 0.35).where(near_zero, exp(x) - 1.0)


def _logarithm(x: Value, is_binary: bool) -> Value:
    """k·log(2) + log(m), with m within √2 of 1."""
    whole, fraction, top = _FORMATS[x.width]
    is_subnormal = x < 2.0 ** (1 - top)
    bits = is_subnormal.where(x * 2.0**fraction, x).bits_as(whole)
    exponent = (bits - x.beside(0.5**0.5).bits_as(whole)) >> fraction
    m = (bits - (exponent << fraction)).bits_as(x.dtype)
    k, s = exponent.to(np.int32).to(x.dtype), (m - 1.0) / (m + 1.0)
    series = _polynomial(s * s, [2 / (2 * n + 1) for n in range(5 if fraction < 32 else 11)])
    k = is_subnormal.where(k - fraction, k)
    value = k + s * series * (1 / math.log(2)) if is_binary else k * math.log(2) + s * series
    edge = (x == 0.0).where(-math.inf, (x < 0.0).where(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).where(value, edge)


def log(x: Value) -> Value:
    return _logarithm(x, is_binary=False)


def log2(x: Value) -> Value:
    return _logarithm(x, is_binary=True)


def log1p(x: Value) -> Value:
    """The ratio undoes the rounding of 1 + x."""
    rounded = x + 1.0
    return ((rounded == 1.0) | (x == math.inf)).where(x, log(rounded) * (x / (rounded - 1.0)))


def tanh(x: Value) -> Value:
    grown = expm1(abs(x) * -2.0)
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def expit(x: Value) -> Value:
    return 1.0 / (exp(-x) + 1.0)
