"""What the functions are made of: a float's format, polynomials, and sums without error."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.runtime.values import Value, alike

LN2_HIGH, LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # the first has 16 bits


class FloatFormat(NamedTuple):
    bits: type[np.unsignedinteger[Any]]  # the integer that is as wide
    fraction_bits: int
    bias: int  # of the exponent, and also the largest exponent

    @property
    def shifter(self) -> float:
        """Adding this rounds to a whole number, and leaves that number in the lowest bits."""
        return 1.5 * 2.0**self.fraction_bits


FLOAT_FORMATS = {32: FloatFormat(np.uint32, 23, 127), 64: FloatFormat(np.uint64, 52, 1023)}


def multiply_add(a: Any, b: Any, c: Any) -> Value:
    """Rounded once where the processor can. Unlike `fma`, it stays quick on one that cannot."""
    first, *others = alike(a, b, c)
    return first.intrinsic("fmuladd", *others)


def with_sign_of(size: Value, x: Value) -> Value:
    return size.intrinsic("copysign", x)


def at_most(x: Value, limit: float) -> Value:
    """In one instruction, and a NaN stays."""
    return (x > limit).where(limit, x)


def at_least(x: Value, limit: float) -> Value:
    return (x < limit).where(limit, x)


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """The constant term comes first. Estrin's scheme has a shorter delay than Horner's."""
    terms = [x.beside(each) for each in coefficients]
    while True:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [*(multiply_add(high, x, low) for low, high in pairs), *unpaired]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def rational(x: Value, fit: Sequence[Sequence[float]]) -> Value:
    numerator, denominator = fit
    return polynomial(x, numerator) / polynomial(x, denominator)


def sum_and_error(larger: Any, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum, and what it lacks. `larger` may also be zero."""
    rounded = smaller + larger
    return rounded, (larger - rounded) + smaller
