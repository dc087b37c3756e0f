"""The error function, its complement and its inverse."""

import math

from gradmark.compiler.runtime.mathematics.arithmetic import fma, sqrt
from gradmark.compiler.runtime.mathematics.calling import library_function
from gradmark.compiler.runtime.mathematics.coefficients import ERF_FIT, ERF_INV_FIT, ERFC_FIT
from gradmark.compiler.runtime.mathematics.exponentials import exp, moderate_expm1
from gradmark.compiler.runtime.mathematics.logarithms import log
from gradmark.compiler.runtime.mathematics.polynomials import (
    at_most,
    multiply_add,
    polynomial,
    rational,
    with_sign_of,
)
from gradmark.compiler.runtime.values import Value

# By a float's width: where erf rounds to 1, and where erfc rounds to 0.
_ERF_IS_ONE = {32: 4.0, 64: 6.0}
_ERFC_IS_ZERO = {32: 10.2, 64: 27.5}


@library_function
def erf(x: Value) -> Value:
    """As −expm1(log(erfc(x))), which needs one polynomial for the whole range."""
    size = at_most(abs(x), _ERF_IS_ONE[x.width])
    first, *others = ERF_FIT[x.width]
    slope = multiply_add(size, polynomial(size, others), first)
    return with_sign_of(moderate_expm1(multiply_add(size, slope, -size)), x)


@library_function
def erfc(x: Value) -> Value:
    size = at_most(abs(x), _ERFC_IS_ZERO[x.width])
    w = size / (size + 4.0)
    factor = multiply_add(w, polynomial(w - 0.5, ERFC_FIT[x.width]), 1.0)
    factor = factor / multiply_add(size, 2.0, 1.0)
    square = size * size
    # The exponential would magnify the square's rounding, so the factor makes up for it.
    tail = exp(-square) * multiply_add(fma(-size, size, square), factor, factor)
    return (x < 0.0).where(2.0 - tail, tail)


@library_function
def erf_inv(x: Value) -> Value:
    t = sqrt(1.0 - log((1.0 - x) * (x + 1.0))) - 1.0
    return x * (abs(x) == 1.0).where(math.inf, t + rational(t - 1.0, ERF_INV_FIT[x.width]))
