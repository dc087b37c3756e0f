"""Element-wise functions of a number or a vector. The usual ones are polynomials."""

import math
from collections.abc import Sequence
from typing import Any

from numba import types

from gradmark.compiler.old.runtime.memory import _counting, _read, _spilled, _write
from gradmark.compiler.old.runtime.vectors import (
    common_type,
    dtype_of,
    lanes_of,
    primitive,
    type_of,
)

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # the first has 16 bits
# By a float's width: the integer as wide, the bits of its fraction, and its largest exponent.
_FORMATS = {32: (types.int32, 23, 127), 64: (types.int64, 52, 1023)}
_of_numbers = primitive(common_type)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    value = coefficients[-1]
    for each in coefficients[-2::-1]:
        value = x * value + each
    return value


def _on_bits(instruction: str, bits: Any, other: Any) -> Any:
    """In the integer's own width, which the operators would widen."""
    return bits.made(
        getattr(bits.builder, instruction)(bits.llvm, bits.beside(other).to(bits.type).llvm)
    )


def _from_llvm(name: str) -> Any:
    return _of_numbers(lambda x: x.made(x.call(f"llvm.{name}.{x.suffix}", x.llvm.type, x.llvm)))


def _from_the_library(name: str) -> Any:
    def function(*given: Any) -> Any:
        kind = common_type(*(each.type for each in given))
        x, *rest = (each.to(kind) for each in given)
        symbol = name + "f" * (x.dtype.bitwidth == 32)
        if not x.lanes:
            return x.made(x.call(symbol, x.llvm.type, x.llvm, *(each.llvm for each in rest)))
        blocks, lanes = [*map(_spilled, (x, *rest))], x.made(None, types.int64, 0).beside(x.lanes)
        with _counting(lanes) as lane:
            _write(blocks[0], lane, function(*(_read(each, lane, 0) for each in blocks)))
        return _read(blocks[0], lanes.beside(0), x.lanes)

    return _of_numbers(function)


sqrt, floor, ceil, trunc, rint, _fabs = map(_from_llvm, "sqrt floor ceil trunc rint fabs".split())
sin, cos, tan, sinh, cosh, erf, erfc = map(
    _from_the_library, "sin cos tan sinh cosh erf erfc".split()
)
arcsin, arccos, arctan, arctan2 = map(_from_the_library, "asin acos atan atan2".split())
arcsinh, arccosh, arctanh = map(_from_the_library, "asinh acosh atanh".split())
power, gammaln, log10, fmod = map(_from_the_library, ["pow", "lgamma", "log10", "fmod"])


@primitive(
    lambda test, a, b: type_of(dtype_of(common_type(a, b)), max(map(lanes_of, (test, a, b))))
)
def where(test: Any, a: Any, b: Any) -> Any:
    return test.where(a, b)


select = where


@primitive(lambda x: type_of(types.boolean, lanes_of(x)))
def logical_not(x: Any) -> Any:
    return x.made(x.builder.not_(x.llvm))


@primitive(lambda x, like: type_of(like, lanes_of(x)))
def to_float(x: Any, like: Any) -> Any:
    return x.to(like.dtype)


@primitive(lambda x: type_of(types.int64, lanes_of(x)))
def to_int(x: Any) -> Any:
    """As on x86, a float that does not fit becomes the least integer."""
    fitting = (absolute(x) < 2.0**63).where(x, -(2.0**63)) if x.is_float else x
    return fitting.to(types.int64)


@_of_numbers
def fma(*given: Any) -> Any:
    """a·b + c, rounded once."""
    kind = common_type(*(each.type for each in given))
    a, b, c = (each.to(kind) for each in given)
    return a.made(a.call(f"llvm.fma.{a.suffix}", a.llvm.type, a.llvm, b.llvm, c.llvm))


@_of_numbers
def to_single(x: Any) -> Any:
    return x.to(types.float32).to(x.dtype)


@primitive(lambda x: type_of(types.int64, lanes_of(x)))
def bits_of_single(x: Any) -> Any:
    return x.to(types.float32).bits_as(types.int32).to(types.int64)


@primitive(lambda x: type_of(types.int64, lanes_of(x)))
def bits_of_double(x: Any) -> Any:
    return x.to(types.float64).bits_as(types.int64)


@primitive(lambda x, like: type_of(like, lanes_of(x)))
def single_of_bits(x: Any, like: Any) -> Any:
    return x.to(types.int32).bits_as(types.float32).to(like.dtype)


@primitive(lambda x, like: type_of(like, lanes_of(x)))
def double_of_bits(x: Any, like: Any) -> Any:
    return x.to(types.int64).bits_as(types.float64).to(like.dtype)


@_of_numbers
def wrapped(x: Any, least: Any, mask: Any) -> Any:
    """Into a narrower integer's range."""
    return ((x - least) & mask) + least


@_of_numbers
def negative(x: Any) -> Any:
    """Numba can lose track of a new type's unary operator during its first compilation."""
    return -x.to(common_type(x.type))


@_of_numbers
def maximum(a: Any, b: Any) -> Any:
    return ((a > b) | (a != a)).where(a, b)


@_of_numbers
def minimum(a: Any, b: Any) -> Any:
    return ((a < b) | (a != a)).where(a, b)


@_of_numbers
def absolute(x: Any) -> Any:
    return _fabs(x) if x.is_float else (x < 0).where(-x, x)


@_of_numbers
def quotient(a: Any, b: Any) -> Any:
    """Of integers, rounded down. As in NumPy, dividing by zero gives zero."""
    is_trivial = (b == 0) | (b == -1)  # either could trap
    truncated = a / is_trivial.where(1, b)
    is_above = (truncated * b != a) & ((a < 0) != (b < 0))
    return is_trivial.where(a * b, is_above.where(truncated - 1, truncated))


def _exponential(x: Any, is_binary: bool) -> Any:
    """2ᵏ·exp(rest), to about an ulp. What would be subnormal becomes zero."""
    whole, fraction, top = _FORMATS[x.dtype.bitwidth]
    unit = 1.0 if is_binary else math.log(2)
    # Adding this rounds to the whole number k, and leaves the exponent of 2ᵏ⁻¹ in the low bits.
    shifter = 1.5 * 2.0**fraction + top - 1
    capped = (x > (top + 1.2) * unit).where((top + 1.2) * unit, x)
    shifted = capped * (1 / unit) + shifter
    k = shifted - shifter
    rest = (capped - k) * math.log(2) if is_binary else capped - k * _LN2_HIGH - k * _LN2_LOW
    series = _polynomial(rest, [2 / math.factorial(n) for n in range(8 if fraction < 32 else 14)])
    scale = _on_bits("shl", shifted.bits_as(whole), fraction).bits_as(x.dtype)
    return (x < (1.6 - top) * unit).where(0.0, series * scale)


@_of_numbers
def exp(x: Any) -> Any:
    return _exponential(x, is_binary=False)


@_of_numbers
def exp2(x: Any) -> Any:
    return _exponential(x, is_binary=True)


@_of_numbers
def expm1(x: Any) -> Any:
    terms = range(1, 9 if x.dtype.bitwidth == 32 else 15)
    return (_fabs(x) < 0.35).where(
        x * _polynomial(x, [1 / math.factorial(n) for n in terms]), exp(x) - 1.0
    )


def _logarithm(x: Any, is_binary: bool) -> Any:
    """k·log(2) + log(m), with m within √2 of 1."""
    whole, fraction, top = _FORMATS[x.dtype.bitwidth]
    is_subnormal = x < 2.0 ** (1 - top)
    bits = is_subnormal.where(x * 2.0**fraction, x).bits_as(whole)
    exponent = _on_bits("ashr", _on_bits("sub", bits, x.beside(0.5**0.5).bits_as(whole)), fraction)
    m = _on_bits("sub", bits, _on_bits("shl", exponent, fraction)).bits_as(x.dtype)
    k, s = exponent.to(types.int32).to(x.dtype), (m - 1.0) / (m + 1.0)
    series = _polynomial(s * s, [2 / (2 * n + 1) for n in range(5 if fraction < 32 else 11)])
    k = is_subnormal.where(k - fraction, k)
    value = k + s * series * (1 / math.log(2)) if is_binary else k * math.log(2) + s * series
    edge = (x == 0.0).where(-math.inf, (x < 0.0).where(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).where(value, edge)


@_of_numbers
def log(x: Any) -> Any:
    return _logarithm(x, is_binary=False)


@_of_numbers
def log2(x: Any) -> Any:
    return _logarithm(x, is_binary=True)


@_of_numbers
def log1p(x: Any) -> Any:
    """The ratio undoes the rounding of 1 + x."""
    rounded = x + 1.0
    return ((rounded == 1.0) | (x == math.inf)).where(x, log(rounded) * (x / (rounded - 1.0)))


@_of_numbers
def tanh(x: Any) -> Any:
    grown = expm1(_fabs(x) * -2.0)
    size = grown / (grown + 2.0)
    return (x == 0.0).where(x, (x < 0.0).where(size, -size))


@_of_numbers
def expit(x: Any) -> Any:
    return 1.0 / (exp(-x) + 1.0)
