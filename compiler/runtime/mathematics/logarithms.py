"""Logarithms, and the inverse hyperbolic functions.

With x = 2ᵏ·m and s = (m − 1)/(m + 1), log(x) is k·log(2) + 2·artanh(s).
"""

import math

from gradmark.compiler.runtime.mathematics.arithmetic import fma, sqrt
from gradmark.compiler.runtime.mathematics.calling import library_function, mended_if
from gradmark.compiler.runtime.mathematics.coefficients import LOG_FIT, LONG_LOG_FIT
from gradmark.compiler.runtime.mathematics.polynomials import (
    FLOAT_FORMATS,
    LN2_HIGH,
    LN2_LOW,
    multiply_add,
    polynomial,
    sum_and_error,
    with_sign_of,
)
from gradmark.compiler.runtime.values import Value

_LOG10_OF_2_HIGH, _LOG10_OF_2_LOW = 0.301025390625, 4.6050389811952137e-06  # the first has 12 bits
_HUGE_FOR_A_SQUARE = 2.0**60  # from here on, adding 1 changes nothing


def _exponent_and_mantissa(x: Value) -> tuple[Value, Value]:
    """k and m, which is within a factor of √2 of 1. If log(x) is not finite, then k is log(x)."""
    form = FLOAT_FORMATS[x.width]
    least_normal, offset = 2.0 ** (1 - form.bias), 2.0**form.fraction_bits

    def bits(number: float) -> int:
        return int(x.dtype.type(number).view(form.bits))

    def mend() -> list[Value]:
        is_small = x < least_normal
        edge = (x == 0.0).where(math.inf, (x > 0.0).where(-x, math.nan))
        zero = is_small.where(usual_zero + form.fraction_bits, usual_zero)
        return [is_small.where(x * offset, x), ((x > 0.0) & (x < math.inf)).where(zero, edge)]

    usual_zero = x.beside(offset + form.bias)
    is_rare = x.bits_as(form.bits) - bits(least_normal) >= bits(math.inf) - bits(least_normal)
    normal, zero = mended_if(is_rare, [x, usual_zero], mend)
    moved = normal.bits_as(form.bits) + (bits(1.0) - bits(0.5**0.5))
    # Set into the fraction of `offset`, the biased exponent becomes a float with no conversion.
    exponent = ((moved >> form.fraction_bits) | bits(offset)).bits_as(x.dtype) - zero
    mantissa = (moved & (2**form.fraction_bits - 1)) + bits(0.5**0.5)
    return exponent, mantissa.bits_as(x.dtype)


def _log_of_mantissa(m: Value, k: Value | None = None) -> Value:
    """Plus k·log(2). 2s is written as f − f·s, so that the rounding of s hardly counts."""
    f = m - 1.0
    s = f / (m + 1.0)
    lack = polynomial(s * s, [-f, *LOG_FIT[m.width]])
    return multiply_add(s, lack, f if k is None else multiply_add(k, math.log(2), f))


@library_function
def log(x: Value) -> Value:
    k, m = _exponent_and_mantissa(x)
    return _log_of_mantissa(m, k)


@library_function
def log2(x: Value) -> Value:
    k, m = _exponent_and_mantissa(x)
    return multiply_add(_log_of_mantissa(m), 1 / math.log(2), k)


@library_function
def log10(x: Value) -> Value:
    k, m = _exponent_and_mantissa(x)
    small = multiply_add(_log_of_mantissa(m), math.log10(math.e), k * _LOG10_OF_2_LOW)
    return multiply_add(k, _LOG10_OF_2_HIGH, small)


@library_function
def log1p(x: Value) -> Value:
    rounded = x + 1.0
    lost = x - (rounded - 1.0)
    correction = (abs(lost) > 0.0).where(lost / rounded, 0.0)  # never 0/0, or made of infinities
    return with_sign_of(log(rounded) + correction, x)


def long_log(x: Value) -> tuple[Value, Value]:
    """Of a float64, as a sum of two, to about 64 bits."""
    k, m = _exponent_and_mantissa(x)
    f, denominator = m - 1.0, m + 1.0
    inverse = 1.0 / denominator
    s = f * inverse
    s_error = fma(-s, m - (denominator - 1.0), fma(-s, denominator, f)) * inverse
    square = s * s
    cube = square * s
    cube_error = fma(fma(s, s, -square), s, fma(square, s, -cube))
    cubic = cube * (2 / 3)
    cubic_error = fma(cube_error, 2 / 3, fma(cube, 2.0**-53 / 3, fma(cube, 2 / 3, -cubic)))
    small = fma(s_error, polynomial(square, [2.0, 2.0, 2.0]), fma(k, LN2_LOW, cubic_error))
    small = fma(cube * square, polynomial(square, LONG_LOG_FIT[64]), small)
    high, first_error = sum_and_error(k * LN2_HIGH, s + s)
    high, second_error = sum_and_error(high, cubic)
    high, low = sum_and_error(high, first_error + second_error + small)
    return (abs(k) < math.inf).where(high, k), low


def long_log_of_single(x: Value) -> Value:
    """Of a float32, as a float64 that is good to about 35 bits."""
    k, m = (each.to("float64") for each in _exponent_and_mantissa(x))
    s = (m - 1.0) / (m + 1.0)
    return multiply_add(s, polynomial(s * s, [2.0, 2 / 3, *LONG_LOG_FIT[32]]), k * math.log(2))


def _log1p_or_of_twice(x: Value, excess: Value) -> Value:
    """log1p(excess), where the excess tends to 2x and overflows before x does."""
    is_huge = x > _HUGE_FOR_A_SQUARE
    return log1p(is_huge.where(x, excess)) + is_huge.where(x.beside(math.log(2)), 0.0)


@library_function
def arcsinh(x: Value) -> Value:
    size = abs(x)
    excess = multiply_add(size, size / (sqrt(multiply_add(x, x, 1.0)) + 1.0), size)
    return with_sign_of(_log1p_or_of_twice(size, excess), x)


@library_function
def arccosh(x: Value) -> Value:
    above = (x < 1.0).where(math.nan, x - 1.0)
    return _log1p_or_of_twice(x, above + sqrt(multiply_add(above, above, above + above)))


@library_function
def arctanh(x: Value) -> Value:
    size = abs(x)
    return with_sign_of(log1p((size + size) / (1.0 - size)) * 0.5, x)
