"""The operations that take a few instructions: choices, rounding, integers and conversions."""

from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.values import Value, alike


def where(test: Value, chosen: Any, other: Any) -> Value:
    return test.where(chosen, other)


def maximum(first: Any, second: Any) -> Value:
    """NaN if either is."""
    a, b = alike(first, second)
    larger = (a > b).where(a, b)
    return (a != a).where(a, larger) if a.is_float else larger


def minimum(first: Any, second: Any) -> Value:
    """NaN if either is."""
    a, b = alike(first, second)
    smaller = (a < b).where(a, b)
    return (a != a).where(a, smaller) if a.is_float else smaller


def fma(a: Any, b: Any, c: Any) -> Value:
    """a·b + c, rounded once."""
    first, *others = alike(a, b, c)
    return first.intrinsic("fma", *others)


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


def floor(x: Value) -> Value:
    return x.intrinsic("floor")


def ceil(x: Value) -> Value:
    return x.intrinsic("ceil")


def trunc(x: Value) -> Value:
    return x.intrinsic("trunc")


def rint(x: Value) -> Value:
    return x.intrinsic("rint")


def _known_integer(x: Value) -> int:
    """The constant in every lane, or else 0."""
    if not isinstance(x.llvm, ir.Constant):
        return 0
    numbers = {each.constant for each in x.llvm.constant} if x.lanes else {x.llvm.constant}
    return int(numbers.pop()) if len(numbers) == 1 else 0


def quotient(first: Any, second: Any) -> Value:
    """Of integers, rounded down. As in NumPy, dividing by zero gives zero."""
    a, b = alike(first, second)
    divisor = _known_integer(b)
    if divisor > 0 and divisor.bit_count() == 1:
        return a >> (divisor.bit_length() - 1)
    if divisor > 0:
        signs = a >> (a.width - 1)  # ~(~a // b) is a // b, and ~a is not negative if a is
        return ((a ^ signs).to(np.uint64) / b.to(np.uint64)).to(a.dtype) ^ signs
    is_trivial = (b == 0) | (b == -1)  # either could trap
    truncated = a / is_trivial.where(1, b)
    is_above = (truncated * b != a) & ((a < 0) != (b < 0))
    return is_trivial.where(a * b, is_above.where(truncated - 1, truncated))


def wrapped(x: Value, least: Value | int, mask: Value | int) -> Value:
    """Into a narrower integer's range."""
    return ((x - least) & mask) + least


def to_int(x: Value) -> Value:
    """As on x86, a float that does not fit becomes the least integer."""
    fitting = (abs(x) < 2.0**63).where(x, -(2.0**63)) if x.is_float else x
    return fitting.to(np.int64)


def to_single(x: Value) -> Value:
    return x.to(np.float32).to(x.dtype)


def bits_of_single(x: Value) -> Value:
    return x.to(np.float32).bits_as(np.int32).to(np.int64)


def bits_of_double(x: Value) -> Value:
    return x.to(np.float64).bits_as(np.int64)


def single_of_bits(x: Value) -> Value:
    return x.to(np.int32).bits_as(np.float32)


def double_of_bits(x: Value) -> Value:
    return x.to(np.int64).bits_as(np.float64)
