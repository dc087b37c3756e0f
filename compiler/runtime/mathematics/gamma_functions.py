"""log |Γ| and its first two derivatives.

Each is a ratio of polynomials up to 8, and a fitted form of Stirling's series from there on.
Negative arguments are rare. They are reflected, one lane at a time.
"""

import math

from gradmark.compiler.runtime.mathematics.arithmetic import rint
from gradmark.compiler.runtime.mathematics.calling import library_function, slowly_where
from gradmark.compiler.runtime.mathematics.coefficients import (
    DIGAMMA_FIT,
    FAR_DIGAMMA_FIT,
    FAR_GAMMALN_FIT,
    FAR_TRIGAMMA_FIT,
    GAMMALN_FIT,
    TRIGAMMA_FIT,
)
from gradmark.compiler.runtime.mathematics.logarithms import log
from gradmark.compiler.runtime.mathematics.polynomials import multiply_add, polynomial, rational
from gradmark.compiler.runtime.mathematics.trigonometry import sin, tan
from gradmark.compiler.runtime.values import Value

_STIRLING_FROM = 8.0
# By a float's width: the positive root of digamma, as a sum of two floats.
_DIGAMMA_ROOT = {
    32: (1.4616321325302124, 1.243815006546356e-08),
    64: (1.4616321449683622, 9.549995429965697e-17),
}


def _gammaln_of_positive(x: Value) -> Value:
    """Below 1, it is log Γ(x + 1) − log(x)."""
    logarithm, inverse, is_small = log(x), 1.0 / x, x < 1.0
    y = is_small.where(x, x - 1.0)
    roots = y * (y - 1.0)
    near = multiply_add(roots, rational(y, GAMMALN_FIT[x.width]), is_small.where(-logarithm, 0.0))
    series = polynomial(inverse * inverse, FAR_GAMMALN_FIT[x.width])
    rest = multiply_add(inverse, series, (math.log(2 * math.pi) - 1) / 2)
    return (x < _STIRLING_FROM).where(near, multiply_add(x - 0.5, logarithm - 1.0, rest))


def _reflected_gammaln(x: Value) -> Value:
    sine = sin(abs(x - rint(x)) * math.pi) / math.pi
    return (x == rint(x)).where(math.inf, -log(sine) - _gammaln_of_positive(1.0 - x))


@library_function
def gammaln(x: Value) -> Value:
    return slowly_where(x < 0.0, _gammaln_of_positive(x), _reflected_gammaln, x)


def _digamma_of_positive(x: Value) -> Value:
    high, low = _DIGAMMA_ROOT[x.width]
    near = ((x - high) - low) * rational(x, DIGAMMA_FIT[x.width]) / x
    inverse = 1.0 / x
    series = multiply_add(inverse, polynomial(inverse * inverse, FAR_DIGAMMA_FIT[x.width]), 0.5)
    return (x < _STIRLING_FROM).where(near, multiply_add(-inverse, series, log(x)))


def _reflected_digamma(x: Value) -> Value:
    """A pole has no sign, so it gives NaN."""
    pole = math.pi / tan((x - rint(x)) * math.pi)
    return (x == rint(x)).where(math.nan, _digamma_of_positive(1.0 - x) - pole)


@library_function
def digamma(x: Value) -> Value:
    return slowly_where(x < 0.0, _digamma_of_positive(x), _reflected_digamma, x)


def _trigamma_of_positive(x: Value) -> Value:
    inverse = 1.0 / x
    square = inverse * inverse
    series = multiply_add(inverse, polynomial(square, FAR_TRIGAMMA_FIT[x.width]), 0.5)
    near = multiply_add(inverse, inverse, rational(x, TRIGAMMA_FIT[x.width]))
    return (x < _STIRLING_FROM).where(near, multiply_add(square, series, inverse))


def _reflected_trigamma(x: Value) -> Value:
    pole = math.pi / sin((x - rint(x)) * math.pi)
    return multiply_add(pole, pole, -_trigamma_of_positive(1.0 - x))


@library_function
def trigamma(x: Value) -> Value:
    return slowly_where(x < 0.0, _trigamma_of_positive(x), _reflected_trigamma, x)
