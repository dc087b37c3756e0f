"""Exponentials, and the functions made of one. Each writes exp(x) as 2ᵏ·(1 + expm1(rest))."""

import math
from collections.abc import Callable

from gradmark.compiler.runtime.mathematics.calling import library_function, mended_if
from gradmark.compiler.runtime.mathematics.coefficients import EXPM1_FIT
from gradmark.compiler.runtime.mathematics.polynomials import (
    FLOAT_FORMATS,
    LN2_HIGH,
    LN2_LOW,
    at_least,
    at_most,
    multiply_add,
    polynomial,
    sum_and_error,
    with_sign_of,
)
from gradmark.compiler.runtime.values import Value

_LN2 = math.log(2)


def _nearest_exponent(x: Value, factor: float, bias: int) -> tuple[Value, Value]:
    """The whole number k nearest to x·factor, and an integer whose lowest bits hold k + bias."""
    form = FLOAT_FORMATS[x.width]
    shifted = multiply_add(x, factor, form.shifter + bias)
    return shifted - (form.shifter + bias), shifted.bits_as(form.bits)


def _power_of_two(biased: Value) -> Value:
    return (biased << FLOAT_FORMATS[biased.width].fraction_bits).bits_as(f"float{biased.width}")


def _less_ln2(x: Value, times: Value) -> Value:
    return multiply_add(times, -LN2_LOW, multiply_add(times, -LN2_HIGH, x))


def _small_expm1(rest: Value, width: int) -> Value:
    """For |rest| ≤ log(2)/2, and as accurate as a float of that width."""
    fit = EXPM1_FIT[width]
    pairs = [multiply_add(rest, fit[at + 1], fit[at]) for at in range(0, len(fit) - 1, 2)]
    unpaired = fit[-1:] if len(fit) % 2 else ()
    return polynomial(rest * rest, [rest, *pairs, *unpaired])


def _scaled(times: Callable[[Value], Value], biased: Value, x: Value, unit: float) -> Value:
    """`times` multiplies a number near 1 by its argument, which is to be 2ᵏ. x/unit is about k."""
    form = FLOAT_FORMATS[x.width]

    def mend() -> list[Value]:
        # 2ᵏ may itself be subnormal or too large, so it comes as two factors.
        twice_biased = biased + form.bias
        half = twice_biased >> 1
        value = times(_power_of_two(half)) * _power_of_two(twice_biased - half)
        value = (x < -(form.bias + form.fraction_bits + 1) * unit).where(0.0, value)
        return [(x > (form.bias + 2) * unit).where(math.inf, value)]

    is_rare = abs(x) > (form.bias - 2) * unit
    return mended_if(is_rare, [times(_power_of_two(biased))], mend)[0]


@library_function
def exp(x: Value) -> Value:
    k, biased = _nearest_exponent(x, 1 / _LN2, FLOAT_FORMATS[x.width].bias)
    small = _small_expm1(_less_ln2(x, k), x.width)
    return _scaled(lambda scale: multiply_add(small, scale, scale), biased, x, _LN2)


@library_function
def exp2(x: Value) -> Value:
    k, biased = _nearest_exponent(x, 1.0, FLOAT_FORMATS[x.width].bias)
    small = _small_expm1((x - k) * _LN2, x.width)
    return _scaled(lambda scale: multiply_add(small, scale, scale), biased, x, 1.0)


@library_function
def exp_of_negative(x: Value) -> Value:
    """`exp` for x ≤ 0, with no branch. What would be subnormal, and so slow to use, is zero."""
    bias = FLOAT_FORMATS[x.width].bias
    k, biased = _nearest_exponent(x, 1 / _LN2, bias)
    scale = _power_of_two(biased)
    value = multiply_add(_small_expm1(_less_ln2(x, k), x.width), scale, scale)
    return (x < (1.001 - bias) * _LN2).where(0.0, value)


def exp_of_sum(x: Value, correction: Value) -> Value:
    """Nearly always the nearest float. The correction is about an ulp of x."""
    k, biased = _nearest_exponent(x, 1 / _LN2, FLOAT_FORMATS[x.width].bias)
    high, low = multiply_add(k, -LN2_HIGH, x), multiply_add(k, -LN2_LOW, correction)
    rest, rest_error = sum_and_error(high, low)
    linear, linear_error = sum_and_error(1.0, rest)
    errors = multiply_add(rest_error, linear, linear_error)
    series = linear + multiply_add(rest * rest, polynomial(rest, EXPM1_FIT[x.width]), errors)
    return _scaled(lambda scale: series * scale, biased, x, _LN2)


def single_exp(x: Value) -> Value:
    """Of a float64, as a float32."""
    clipped = at_least(at_most(x, 120.0), -120.0)
    k, biased = _nearest_exponent(clipped, 1 / _LN2, FLOAT_FORMATS[64].bias)
    scale = _power_of_two(biased)
    small = _small_expm1(multiply_add(k, -_LN2, clipped), 32)
    return multiply_add(small, scale, scale).to("float32")


def _quarter_of_exp(x: Value) -> tuple[Value, Value]:
    """exp(x)/4 is scale·(1 + small), for x ≥ -40. The scale stays finite beyond any overflow."""
    bias = FLOAT_FORMATS[x.width].bias
    capped = at_most(x, (bias + 2.25) * _LN2)
    k, biased = _nearest_exponent(capped, 1 / _LN2, bias - 2)
    return _power_of_two(biased), _small_expm1(_less_ln2(capped, k), x.width)


def _unless_tiny(x: Value, value: Value) -> Value:
    """For a function that is x near zero, where a quarter of x could lose bits or its sign."""
    return (abs(x) < 1e-20).where(x, value)


@library_function
def expm1(x: Value) -> Value:
    scale, small = _quarter_of_exp(at_least(x, -40.0))
    return _unless_tiny(x, multiply_add(small, scale, scale - 0.25) * 4.0)


@library_function
def sinh(x: Value) -> Value:
    scale, small = _quarter_of_exp(abs(x))
    grown = multiply_add(small, scale, scale - 0.25)
    size = multiply_add(grown / (grown + 0.25), 0.5, grown + grown)
    return _unless_tiny(x, with_sign_of(size, x))


@library_function
def cosh(x: Value) -> Value:
    scale, small = _quarter_of_exp(abs(x))
    quarter = multiply_add(small, scale, scale)
    return multiply_add(quarter, 2.0, 0.125 / quarter)


def moderate_expm1(x: Value) -> Value:
    """For |x| ≤ 40, where a large result need not be accurate: log(2) has only one part."""
    k, biased = _nearest_exponent(x, 1 / _LN2, FLOAT_FORMATS[x.width].bias)
    scale = _power_of_two(biased)
    return multiply_add(_small_expm1(multiply_add(k, -_LN2, x), x.width), scale, scale - 1.0)


@library_function
def tanh(x: Value) -> Value:
    size = at_most(abs(x), 20.0)
    grown = moderate_expm1(size + size)
    return with_sign_of(grown / (grown + 2.0), x)


@library_function
def expit(x: Value) -> Value:
    decay = exp(-abs(x))
    return (x < 0.0).where(decay, 1.0) / (decay + 1.0)
