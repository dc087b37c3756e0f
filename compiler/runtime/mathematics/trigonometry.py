"""The circular functions and their inverses."""

import math
from collections.abc import Sequence

from gradmark.compiler.runtime.mathematics.arithmetic import fma, sqrt
from gradmark.compiler.runtime.mathematics.calling import c_function, library_function, slowly_where
from gradmark.compiler.runtime.mathematics.coefficients import (
    ARCSIN_FIT,
    ARCTAN_FIT,
    COS_FIT,
    SIN_FIT,
)
from gradmark.compiler.runtime.mathematics.polynomials import (
    FLOAT_FORMATS,
    multiply_add,
    polynomial,
    with_sign_of,
)
from gradmark.compiler.runtime.values import Value

# By a float's width: π/2 as a sum of three floats, and the largest angle for which that is enough.
_RIGHT_ANGLE = {
    32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_MAX_REDUCED_ANGLE = {32: 2.0**18, 64: 2.0**40}


def _odd_series(x: Value, square: Value, fit: Sequence[float]) -> Value:
    return multiply_add(x * square, polynomial(square, fit), x)


def _sine_and_cosine(size: Value) -> tuple[Value, Value, Value]:
    """Of what is left after the nearest number of right angles, and that number's lowest bits."""
    form = FLOAT_FORMATS[size.width]
    shifted = multiply_add(size, 2 / math.pi, form.shifter)
    turns, rest = shifted - form.shifter, size
    for part in _RIGHT_ANGLE[size.width]:
        rest = fma(turns, -part, rest)
    square = rest * rest
    cosine = multiply_add(square, polynomial(square, [-0.5, *COS_FIT[size.width]]), 1.0)
    return _odd_series(rest, square, SIN_FIT[size.width]), cosine, shifted.bits_as(form.bits)


def _negated_by(value: Value, bits: Value) -> Value:
    """Where the highest of the bits is set."""
    return (value.bits_as(bits.dtype) ^ (bits & (1 << (bits.width - 1)))).bits_as(value.dtype)


def _is_odd(turns: Value) -> Value:
    return (turns << (turns.width - 1)).bits_as(f"int{turns.width}") < 0


def _unless_huge(name: str, x: Value, value: Value) -> Value:
    return slowly_where(abs(x) > _MAX_REDUCED_ANGLE[x.width], value, c_function(name), x)


@library_function
def sin(x: Value) -> Value:
    sine, cosine, turns = _sine_and_cosine(abs(x))
    signs = (turns << (x.width - 2)) ^ x.bits_as(turns.dtype)
    return _unless_huge("sin", x, _negated_by(_is_odd(turns).where(cosine, sine), signs))


@library_function
def cos(x: Value) -> Value:
    sine, cosine, turns = _sine_and_cosine(abs(x))
    signs = (turns + 1) << (x.width - 2)
    return _unless_huge("cos", x, _negated_by(_is_odd(turns).where(sine, cosine), signs))


@library_function
def tan(x: Value) -> Value:
    sine, cosine, turns = _sine_and_cosine(abs(x))
    is_odd = _is_odd(turns)
    ratio = is_odd.where(-cosine, sine) / is_odd.where(sine, cosine)
    return _unless_huge("tan", x, _negated_by(ratio, x.bits_as(turns.dtype)))


def _plus_right_angles(angle: Value, count: Value) -> Value:
    high, low, _ = _RIGHT_ANGLE[angle.width]
    return multiply_add(count, high, multiply_add(count, low, angle))


def _small_arcsine(size: Value) -> tuple[Value, Value]:
    """Whether the size is over ½, and then its arccosine, or else its arcsine."""
    is_large = size > 0.5
    square = is_large.where(multiply_add(size, -0.5, 0.5), size * size)
    leading = is_large.where(sqrt(square * 4.0), size)
    return is_large, _odd_series(leading, square, ARCSIN_FIT[size.width])


@library_function
def arcsin(x: Value) -> Value:
    is_large, angle = _small_arcsine(abs(x))
    return with_sign_of(is_large.where(_plus_right_angles(-angle, x.beside(1.0)), angle), x)


@library_function
def arccos(x: Value) -> Value:
    is_large, angle = _small_arcsine(abs(x))
    signed = with_sign_of(angle, x)
    count = is_large.where((x < 0.0).where(x.beside(2.0), 0.0), 1.0)
    return _plus_right_angles(is_large.where(signed, -signed), count)


def _first_quadrant_angle(y: Value, x: Value) -> tuple[Value, Value]:
    """As an angle within π/8 of zero, and a number of right angles, which may be a half."""
    slope = math.sqrt(2) - 1
    is_steep, is_flat = x < y * slope, y <= x * slope
    numerator = is_flat.where(y, is_steep.where(-x, y - x))
    ratio = numerator / is_flat.where(x, is_steep.where(y, y + x))
    count = is_flat.where(0.0, is_steep.where(x.beside(1.0), 0.5))
    return _odd_series(ratio, ratio * ratio, ARCTAN_FIT[x.width]), count


@library_function
def arctan(x: Value) -> Value:
    return with_sign_of(_plus_right_angles(*_first_quadrant_angle(abs(x), x.beside(1.0))), x)


@library_function
def arctan2(y: Value, x: Value) -> Value:
    form = FLOAT_FORMATS[x.width]
    angle, count = _first_quadrant_angle(abs(y), abs(x))
    is_behind = x.bits_as(f"int{x.width}") < 0
    size = _plus_right_angles(is_behind.where(-angle, angle), is_behind.where(2.0 - count, count))
    # Near the origin the products with the slope are too coarse, and far from it sums overflow.
    distance = abs(x) + abs(y)
    is_rare = (distance < 2.0 ** (1 - form.bias)) | (distance == math.inf)
    return slowly_where(is_rare, with_sign_of(size, y), c_function("atan2"), y, x)
