"""The power and the remainder, with C's results at zero, infinity and NaN."""

import math

from gradmark.compiler.runtime.mathematics.arithmetic import fma, trunc
from gradmark.compiler.runtime.mathematics.calling import (
    c_function,
    library_function,
    mended_if,
    slowly_where,
)
from gradmark.compiler.runtime.mathematics.exponentials import exp_of_sum, single_exp
from gradmark.compiler.runtime.mathematics.logarithms import long_log, long_log_of_single
from gradmark.compiler.runtime.mathematics.polynomials import FLOAT_FORMATS, with_sign_of
from gradmark.compiler.runtime.values import Value


def _power_of_positive(base: Value, exponent: Value) -> Value:
    """The logarithm needs extra bits, since the exponential magnifies its error."""
    if base.width == 32:
        return single_exp(long_log_of_single(base) * exponent.to("float64"))
    high, low = long_log(base)
    product = high * exponent
    return exp_of_sum(product, fma(low, exponent, fma(high, exponent, -product)))


@library_function
def power(base: Value, exponent: Value) -> Value:
    size = _power_of_positive(abs(base), exponent)

    def mend() -> list[Value]:
        is_infinite = abs(exponent) == math.inf
        is_one = (exponent == 0.0) | (base == 1.0) | ((base == -1.0) & is_infinite)
        is_whole, half = trunc(exponent) == exponent, exponent * 0.5
        is_odd = is_whole & (trunc(half) != half)
        is_complex = (base < 0.0) & (base > -math.inf) & ~is_whole
        signed = is_odd.where(with_sign_of(size, base), size)
        return [is_one.where(1.0, is_complex.where(math.nan, signed))]

    return mended_if(~(base > 0.0) | (size != size), [size], mend)[0]


@library_function
def fmod(a: Value, b: Value) -> Value:
    """Exact. While the quotient fits a float's fraction, it is right or one too large."""
    size, step = abs(a), abs(b)
    times = trunc(size / step)
    rest = fma(-times, step, size)
    rest = (size < step).where(size, (rest < 0.0).where(rest + step, rest))
    is_rare = times >= 2.0 ** FLOAT_FORMATS[a.width].fraction_bits
    return slowly_where(is_rare, with_sign_of(rest, a), c_function("fmod"), a, b)
