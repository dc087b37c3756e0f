"""What each of JAX's primitives means, in tensors."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import dtypes, functions, indexing, rules, tensors
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.tensors import Tensor, apply, as_tensor, cast, iota, placed
from gradmark.compiler.frontends.jax import ranges, slicing

_SAME_NAME = """
    add sign exp exp2 expm1 log log2 log1p sqrt square tanh floor ceil sin cos tan sinh cosh asin
    acos atan atan2 asinh acosh atanh erf erfc digamma stop_gradient
""".split()
_RENAMED = {
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negative",
    "add_any": "add",
    "max": "maximum",
    "min": "minimum",
    "logistic": "expit",
    "lgamma": "gammaln",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "is_finite": "isfinite",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "not": "invert",
    **dict.fromkeys(["copy", "copy_p", "name", "real", "conj"], "positive"),
}
_BIT_CASTS = {
    ("float32", "int32"): "bits_of_single",
    ("float64", "int64"): "bits_of_double",
    ("int32", "float32"): "single_of_bits",
    ("int64", "float64"): "double_of_bits",
}
_REDUCTIONS = {"sum": "sum", "max": "max", "min": "min", "prod": "prod", "and": "all", "or": "any"}


def translate(name: str, args: Sequence[Tensor], options: Mapping[str, Any]) -> Any:
    """`options` are the equation's parameters, with its result's `out` shape and `out_dtype`."""
    if name in _SAME_NAME or name in _RENAMED:
        if name == "mul":  # which may be asked for a wider result
            args = [cast(each, options["out_dtype"]) for each in args]
        return getattr(XP, _RENAMED.get(name, name))(*args)
    if name.startswith("reduce_") and (reduction := _REDUCTIONS.get(name.removeprefix("reduce_"))):
        if reduction in ("all", "any") and args[0].kind != "bool":
            tensors.refuse("bitwise operations on integers")
        return getattr(XP, reduction)(*args, options["axes"])
    if name not in _RULES:
        tensors.refuse(f"JAX's {name}")
    return _RULES[name](*args, **options)


def _convert(x: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    """A float saturates as an integer, and a NaN becomes zero."""
    dtype = tensors.checked(out_dtype)
    if x.kind != "float" or dtype.kind not in "iu":
        return cast(x, dtype)
    limits, whole = np.iinfo(dtype), cast(where(x == x, x, 0), dtypes.INT64)
    saturated = where(x >= float(limits.max + 1), limits.max, whole)
    return cast(where(x <= float(limits.min), limits.min, saturated), dtype)


def _reinterpret(x: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    """Newer JAX splits a float in two by its bits, as in `ndtr`."""
    if (op := _BIT_CASTS.get((x.dtype.name, out_dtype.name))) is None:
        tensors.refuse(f"JAX's bitcast_convert_type from {x.dtype} to {out_dtype}")
    return Tensor(op, (x,), x.shape, out_dtype)


def _absolute(x: Any, **_: Any) -> Tensor:
    """JAX takes the slope 1 at zero."""
    return rules.ruled(abs(x), where(x >= 0, x, -x)) if x.moves else abs(x)


def _clamp(low: Any, x: Any, high: Any, **_: Any) -> Tensor:
    """Unlike a maximum and a minimum, it passes no gradient on at a tie."""
    value: Tensor = functions.clip(x, low, high)
    below = where((low > x) & (low < high), low, 0)
    linear = where((x > low) & (x < high), x, below) + where(high < x, high, 0)
    return rules.ruled(value, linear) if value.moves else value


def _power(x: Any, y: Any, **_: Any) -> Any:
    return functions.power(x, y if y.kind == "float" else cast(y, x.dtype))


def _polynomial(x: Any, *coefficients: Any, out: Any, **_: Any) -> Any:
    value = functools.reduce(lambda total, each: total * x + each, reversed(coefficients))
    return tensors.broadcast_to(value, out)


def _one_minus_square(x: Any, **_: Any) -> Any:
    """The product keeps its digits near one, and the square's slope does near zero."""
    value = (1 + x) * (1 - x)
    return rules.ruled(value, -(x * x)) if x.moves else value


def _platform(platforms: Any, **_: Any) -> Tensor:
    return as_tensor(next(at for at, it in enumerate(platforms) if it is None or "cpu" in it))


def _divide(a: Any, b: Any, **_: Any) -> Any:
    """Of integers, it rounds towards zero, and gives -1 for a divisor of zero."""
    if a.kind == "float":
        return a / b
    a, b = cast(a, dtypes.INT64), cast(b, dtypes.INT64)
    below = a // b
    return where(b == 0, -1, below + ((below * b != a) & ((a < 0) != (b < 0))))


def _remainder(a: Any, b: Any, **_: Any) -> Any:
    return apply("fmod", a, b) if a.kind == "float" else a - b * _divide(a, b)


def _less(a: Tensor, b: Tensor, out: Any, **_: Any) -> Tensor:
    """JAX asks whether each index is negative, which is often known."""
    known = ranges.is_less(a, b)
    return apply("less", a, b) if known is None else tensors.broadcast_to(known, out)


def _select(which: Any, *cases: Tensor, **_: Any) -> Any:
    known = ranges.uniform_number(which)
    if known is not None and not any(case.moves for case in cases):
        return cases[min(max(int(known), 0), len(cases) - 1)]
    result = cases[0]
    for at, case in enumerate(cases[1:], 1):
        result = XP.where(which if which.kind == "bool" else which == at, case, result)
    return result


def _round(x: Any, rounding_method: Any, **_: Any) -> Any:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return XP.round(x)
    whole = XP.trunc(x)
    return where(abs(x - whole) >= 0.5, whole + XP.sign(x), whole)


def _dot(a: Tensor, b: Tensor, dimension_numbers: Any, out_dtype: Any, **_: Any) -> Tensor:
    (summed, their_summed), (batch, their_batch) = dimension_numbers
    same = dict(zip([*their_summed, *their_batch], [*summed, *batch], strict=True))
    labels = [[*range(a.ndim)], [same.get(at, a.ndim + at) for at in range(b.ndim)]]
    kept = [*batch, *(it for own in labels for it in own if it not in same.values())]
    return indexing.contract([cast(a, out_dtype), cast(b, out_dtype)], labels, kept)


def _pad(x: Tensor, value: Tensor, padding_config: Any, **_: Any) -> Tensor:
    for axis, (before, after, between) in enumerate(padding_config):
        if between or before < 0 or after < 0:
            tensors.refuse("JAX's pad, other than at the edges")
        x = tensors.padded(x, value, axis, before, after)
    return x


def _split(x: Tensor, sizes: Any, axis: int, **_: Any) -> Any:
    return XP.split(x, [sum(sizes[:at]) for at in range(1, len(sizes))], axis)


def _reshape(x: Tensor, out: Any, dimensions: Any = None, **_: Any) -> Tensor:
    return (x if dimensions is None else indexing.transpose(x, dimensions)).reshape(out)


_RULES: dict[str, Callable[..., Any]] = {
    "lt": _less,
    "div": _divide,
    "platform_index": _platform,
    "rem": _remainder,
    "abs": _absolute,
    "pow": _power,
    "dim_as_value": lambda dim, **_: as_tensor(dim),
    "polynomial": _polynomial,
    "fma": lambda a, b, c, **_: apply("fma", a, b, c),
    "fmuladd": lambda a, b, c, **_: a * b + c,
    "one_minus_square": _one_minus_square,
    "log2p1": lambda x, **_: XP.log1p(x) / math.log(2),
    "exp2m1": lambda x, **_: XP.expm1(x * math.log(2)),
    "rsqrt": lambda x, **_: x**-0.5,
    "integer_pow": lambda x, y, **_: x**y,
    "round": _round,
    "select_n": _select,
    "clamp": _clamp,
    "convert_element_type": _convert,
    "bitcast_convert_type": _reinterpret,
    "and": lambda a, b, **_: apply("logical_and" if a.kind == "bool" else "masked", a, b),
    "argmax": lambda x, axes, **_: XP.argmax(x, *axes),
    "argmin": lambda x, axes, **_: XP.argmin(x, *axes),
    "iota": lambda dtype, dimension, out, **_: XP.astype(
        placed(iota(out[dimension]), out, [dimension]), dtype
    ),
    "broadcast_in_dim": lambda x, broadcast_dimensions, out, **_: placed(
        x, out, broadcast_dimensions
    ),
    "reshape": _reshape,
    "squeeze": lambda x, out, **_: x.reshape(out),
    "transpose": lambda x, permutation, **_: indexing.transpose(x, permutation),
    "rev": lambda x, dimensions, **_: functions.flip(x, dimensions),
    **slicing.RULES,
    "concatenate": lambda *parts, dimension, **_: tensors.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: XP.stack(parts, axis),
    "unstack": lambda x, axis, **_: tensors.unstack(x, axis),
    "split": _split,
    "pad": _pad,
    "dot_general": _dot,
}
