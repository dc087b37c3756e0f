"""JAX's primitives on integers and on bits, those of floats included."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, indexing, refusals, rules, tensors
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.jax import ranges

_BIT_CASTS = {
    ("float32", "int32"): "bits_of_single",
    ("float64", "int64"): "bits_of_double",
    ("int32", "float32"): "single_of_bits",
    ("int64", "float64"): "double_of_bits",
}
_POWERS_OF_TWO = np.left_shift(1, np.arange(64, dtype=np.int64))  # the last wraps to -2**63


def _wide(x: Tensor) -> Tensor:
    """The reader casts each result back to its dtype, which wraps it."""
    return cast(x, dtypes.INT64)


def quotient(a: Tensor, b: Tensor) -> Tensor:
    """It rounds towards zero, and is -1 for a divisor of zero."""
    a, b = _wide(a), _wide(b)
    below = a // b
    return where(b == 0, -1, below + ((below * b != a) & ((a < 0) != (b < 0))))


def remainder(a: Tensor, b: Tensor) -> Tensor:
    return _wide(a) - _wide(b) * quotient(a, b)


def _common_bits(a: Tensor, b: Any) -> Tensor:
    return apply("masked", _wide(a), _wide(b))


def _and(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    return a & b if a.kind == "bool" else _common_bits(a, b)


def _or(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    return a | b if a.kind == "bool" else _wide(a) + (_wide(b) - _common_bits(a, b))


def _xor(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    return a ^ b if a.kind == "bool" else _or(a, b) - _common_bits(a, b)


def _not(x: Tensor, **_: Any) -> Tensor:
    return ~x if x.kind == "bool" else -1 - _wide(x)


def _power_of_two(count: Tensor, most: int) -> Tensor:
    """For a count that is clamped."""
    known = ranges.uniform_number(count)
    if known is not None:
        return tensors.as_tensor(_POWERS_OF_TWO[min(max(known, 0), most)])
    clamped = apply("minimum", apply("maximum", _wide(count), 0), most)
    return indexing.take(_POWERS_OF_TWO, clamped, 0)


def _is_shifted_out(count: Tensor) -> Tensor:
    return (count < 0) | (count >= 8 * count.dtype.itemsize)


def _shift_left(x: Tensor, count: Tensor, **_: Any) -> Tensor:
    return where(_is_shifted_out(count), 0, _wide(x) * _power_of_two(count, 63))


def _shift_right_arithmetic(x: Tensor, count: Tensor, **_: Any) -> Tensor:
    signed = _wide(cast(x, f"i{x.dtype.itemsize}"))
    only_the_sign = where(signed < 0, -1, 0)
    is_gone = _is_shifted_out(count) | (count == 63)
    return where(is_gone, only_the_sign, signed // _power_of_two(count, 62))


def _shift_right_logical(x: Tensor, count: Tensor, **_: Any) -> Tensor:
    if x.dtype.itemsize < 8:
        shifted = _wide(cast(x, f"u{x.dtype.itemsize}")) // _power_of_two(count, 62)
    else:  # the copies of the sign are masked off
        mask = _power_of_two(64 - count, 63) - 1
        shifted = where(count == 0, x, _common_bits(_shift_right_arithmetic(x, count), mask))
    return where(_is_shifted_out(count), 0, shifted)


def _reinterpret(x: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    """An unsigned integer goes by way of the signed one of its width."""
    given, wanted = x.dtype, refusals.checked(out_dtype)
    if given.itemsize != wanted.itemsize:
        refusals.refuse(f"JAX's bitcast_convert_type from {given} to {wanted}")
    if dtypes.kind_of(given) == dtypes.kind_of(wanted):
        return cast(rules.held(x), wanted)
    signed = np.dtype(f"i{given.itemsize}")
    source, result = (given, signed) if x.kind == "float" else (signed, wanted)
    return Tensor(_BIT_CASTS[source.name, result.name], (cast(x, source),), x.shape, result)


def _bits(x: Tensor) -> Tensor:
    return _reinterpret(x, np.dtype(f"i{x.dtype.itemsize}"))


def in_total_order(x: Tensor) -> Tensor:
    """Integers that compare as the floats do, with -0.0 before 0.0 and a NaN beyond infinity."""
    if x.kind != "float":
        return x
    bits = _bits(x)
    return where(bits < 0, -1 - _common_bits(bits, np.iinfo(bits.dtype).max), _wide(bits))


def _next_after(x: Tensor, goal: Tensor, **_: Any) -> Tensor:
    size = _bits(abs(x))
    is_growing = (x == 0) | ((goal > x) == (x > 0))
    following = _reinterpret(cast(size + where(is_growing, 1, -1), size.dtype), x.dtype)
    signed = where(where(x == 0, goal, x) < 0, -following, following)
    value = where((x < goal) | (x > goal), signed, where(x == goal, goal, x + goal))
    return rules.ruled(value, x) if x.moves else value


def _total_comparison(op: str) -> Callable[..., Tensor]:
    return lambda a, b, **_: apply(op, in_total_order(a), in_total_order(b))


RULES: dict[str, Callable[..., Any]] = {
    "and": _and,
    "or": _or,
    "xor": _xor,
    "not": _not,
    "shift_left": _shift_left,
    "shift_right_arithmetic": _shift_right_arithmetic,
    "shift_right_logical": _shift_right_logical,
    "bitcast_convert_type": _reinterpret,
    "nextafter": _next_after,
    "lt_to": _total_comparison("less"),
    "le_to": _total_comparison("less_equal"),
}
