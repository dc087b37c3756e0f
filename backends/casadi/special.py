"""Special functions that CasADi lacks, in its own operations, to about 13 digits."""

import math
import sys

import casadi
from casadi import MX

LARGEST = sys.float_info.max
MAX_EXPONENT = 700.0  # its exponential is still finite
BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
STIRLING_SHIFT = 10  # the asymptotic series are taken so much further out
ERFC_TAIL, ERFC_TERMS = 2.0, 50


def shift_for_exp(peak: MX) -> MX:
    """A finite number just below `peak`. It is rounded so that it has no derivative to compute."""
    return casadi.floor(casadi.fmin(casadi.fmax(peak, -LARGEST), LARGEST))


def logaddexp(x: MX, y: MX) -> MX:
    is_x_larger = x > y
    larger, smaller = casadi.if_else(is_x_larger, x, y), casadi.if_else(is_x_larger, y, x)
    gap = casadi.if_else(casadi.fabs(larger) == math.inf, -math.inf, smaller - larger)
    return larger + casadi.log1p(casadi.exp(gap))


def expit(x: MX) -> MX:
    return 1 / (1 + casadi.exp(casadi.if_else(x < -MAX_EXPONENT, MAX_EXPONENT, -x)))


def erfc(x: MX) -> MX:
    """In the tail, where 1 − erf has lost its digits, by Laplace's continued fraction."""
    far = casadi.fmax(x, ERFC_TAIL / 2)
    fraction = far
    for term in range(ERFC_TERMS, 0, -1):
        fraction = far + term / 2 / fraction
    tail = casadi.exp(-far * far) / (math.sqrt(math.pi) * fraction)
    return casadi.if_else(x > ERFC_TAIL, tail, 1 - casadi.erf(x))


def _polynomial(coefficients: list[float], x: MX) -> MX:
    """The highest power's comes first."""
    value = MX(0)
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def _reflected(x: MX) -> tuple[MX, MX]:
    """A positive argument, and the angle of the reflection formula, which is harmless if unused."""
    return casadi.if_else(x <= 0, 1 - x, x), math.pi * casadi.if_else(
        x <= 0, casadi.fmod(x, 1), 0.5
    )


def gammaln(x: MX) -> MX:
    positive, angle = _reflected(x)
    z = positive + STIRLING_SHIFT
    series = _polynomial([b / (n * (n - 1)) for n, b in reversed(BERNOULLI.items())], 1 / (z * z))
    steps = math.prod((positive + step) / z for step in range(STIRLING_SHIFT))
    value = (positive - 0.5) * casadi.log(z) - z + math.log(math.tau) / 2 + series / z
    value -= casadi.log(steps)
    mirrored = casadi.log(math.pi / casadi.fabs(casadi.sin(angle))) - value
    return casadi.if_else(x <= 0, mirrored, value)


def digamma(x: MX) -> MX:
    positive, angle = _reflected(x)
    z = positive + STIRLING_SHIFT
    series = _polynomial([b / n for n, b in reversed(BERNOULLI.items())], 1 / (z * z))
    steps = sum(1 / (positive + step) for step in range(STIRLING_SHIFT))
    value = casadi.log(z) - 0.5 / z - series / (z * z) - steps
    return casadi.if_else(x <= 0, value - math.pi * casadi.cos(angle) / casadi.sin(angle), value)
