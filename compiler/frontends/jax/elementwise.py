"""JAX's element-wise primitives on floats, with JAX's own slopes at kinks, ties and poles.

JAX multiplies a cotangent by a slope even where that is zero, so an infinite one becomes a NaN.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gradmark.compiler.arrays import calls, dtypes, functions, refusals, rules, tensors
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import shapes_agree
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.jax import integers, ranges

_SAME_NAME = """
    add exp exp2 expm1 log log2 log1p sqrt tanh floor ceil sin cos tan sinh cosh erf erfc fma
""".split()
_OPERATIONS = {
    **{name: name for name in _SAME_NAME},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    "add_any": "add",
    "sub": "subtract",
    "neg": "negative",
    "logistic": "expit",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
}


def _operation(op: str) -> Callable[..., Tensor]:
    return lambda *args, **_: apply(op, *args)


def with_slopes(value: Tensor, *slopes: tuple[Tensor, Any]) -> Tensor:
    """Each pair is an argument, and the value's derivative with respect to it."""
    terms = [x * rules.held(cast(slope, x.dtype)) for x, slope in slopes if x.moves]
    return rules.ruled(value, sum(terms[1:], terms[0])) if terms else value


def _with_gates(value: Tensor, *gates: tuple[Tensor, Tensor]) -> Tensor:
    """Each pair is an argument, and where it gets the value's cotangent. Elsewhere it gets zero."""
    terms = [apply("select", is_open, x, 0) for x, is_open in gates if x.moves]
    return rules.ruled(value, sum(terms[1:], terms[0])) if terms else value


def _multiply(a: Tensor, b: Tensor, out: Any, out_dtype: Any, **_: Any) -> Tensor:
    """It may be asked for a wider result."""
    a, b = cast(a, out_dtype), cast(b, out_dtype)
    for mask, x in ((a, b), (b, a)):
        is_mask = mask.op == "to_float" and mask.args[0].kind == "bool"
        if is_mask and shapes_agree(mask.shape, out):
            # XLA makes a choice of this product, so a NaN that is masked out gives zero.
            return apply("select", mask.args[0], x, 0)
    return a * b


def _divide(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    return a / b if a.kind == "float" else integers.quotient(a, b)


def _remainder(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    return apply("fmod", a, b) if a.kind == "float" else integers.remainder(a, b)


def _share(winner: Tensor, loser: Tensor) -> Tensor:
    """A tie is shared equally, and a NaN gives neither any."""
    return where(winner > loser, 1.0, where(apply("equal", winner, loser), 0.5, 0.0))


@calls.kept_as(_operation("maximum"))
def maximum(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    value = apply("maximum", a, b)
    return with_slopes(value, (a, _share(a, b)), (b, _share(b, a))) if value.moves else value


@calls.kept_as(_operation("minimum"))
def minimum(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    value = apply("minimum", a, b)
    return with_slopes(value, (a, _share(b, a)), (b, _share(a, b))) if value.moves else value


def _absolute(x: Tensor, **_: Any) -> Tensor:
    """The slope at zero is 1."""
    return with_slopes(abs(x), (x, where(x >= 0, 1.0, -1.0))) if x.moves else abs(x)


def _clamp(low: Tensor, x: Tensor, high: Tensor, **_: Any) -> Tensor:
    """Unlike a maximum and a minimum, it passes no gradient on at a tie."""
    return _with_gates(
        functions.clip(x, low, high),
        (low, (low > x) & (low < high)),
        (x, (x > low) & (x < high)),
        (high, high < x),
    )


def _integer_power(x: Tensor, y: int, **_: Any) -> Tensor:
    value: Tensor = functions.power(x, y)
    if y in (0, 1, 2) or not x.moves:
        return value
    return with_slopes(value, (x, y * functions.power(x, y - 1)))


def _power(x: Tensor, y: Tensor, out: Any, **_: Any) -> Tensor:
    number = ranges.uniform_number(y)
    exponent = cast(y, x.dtype) if number is None else float(number)
    x = tensors.broadcast_to(x, out)
    value, slope = _raised(x, exponent), exponent * _raised(x, exponent - 1)
    if y.kind != "float":
        return with_slopes(value, (x, where(y == 0, 0, slope)))
    return with_slopes(value, (x, slope), (y, value * apply("log", where(x == 0, 1, x))))


def _raised(x: Tensor, exponent: Any) -> Any:
    """As C's `pow`. Small multiples of a half need only products and a root."""
    is_small = isinstance(exponent, float) and abs(exponent) <= functions.MAX_MULTIPLIED_POWER
    if not (is_small and exponent % 1 == 0.5):
        return functions.power(x, exponent)
    root = where(x == -math.inf, math.inf, abs(apply("sqrt", x)))
    value = functions.power(abs(x), abs(exponent) - 0.5) * root
    return value if exponent > 0 else 1 / value


def _reciprocal_root(x: Tensor, **_: Any) -> Tensor:
    value = 1 / apply("sqrt", x)
    return with_slopes(value, (x, -0.5 * (value / x)))


def _cube_root(x: Tensor, **_: Any) -> Tensor:
    """A third is rounded as an exponent, which one of Newton's steps makes up for."""
    rough = apply("power", abs(x), 1 / 3)
    refined = rough - (rough - abs(x) / (rough * rough)) / 3
    is_ordinary = (x != 0) & (abs(x) < math.inf)
    value = where(is_ordinary, where(x < 0, -refined, refined), x)
    return with_slopes(value, (x, 1 / (3 * value * value)))


def _polynomial(x: Tensor, *coefficients: Tensor, out: Any, **_: Any) -> Tensor:
    value = functools.reduce(lambda total, each: total * x + each, reversed(coefficients))
    return tensors.broadcast_to(value, out)


def _one_minus_square(x: Tensor, **_: Any) -> Tensor:
    """The product keeps its digits near one, and the square's slope does near zero."""
    return with_slopes((1 + x) * (1 - x), (x, -2 * x))


def _round(x: Tensor, rounding_method: Any, **_: Any) -> Tensor:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return apply("rint", x)
    whole = apply("trunc", x)
    return where(abs(x - whole) >= 0.5, whole + functions.sign(x), whole)


def _less(a: Tensor, b: Tensor, out: Any, **_: Any) -> Tensor:
    """JAX asks whether each index is negative, which is often known."""
    known = ranges.is_negative(a) if ranges.uniform_number(b) == 0 else None
    return a < b if known is None else tensors.broadcast_to(known, out)


def _select(which: Tensor, *cases: Tensor, **_: Any) -> Tensor:
    known = ranges.uniform_number(which)
    if known is not None and 0 <= known < len(cases):
        chosen = cases[int(known)]
        if not any(case.moves for case in cases if case is not chosen):
            return chosen
    op = "select" if cases[0].kind == "float" else "where"
    if which.kind == "bool":
        return apply(op, which, cases[-1], cases[0])
    # An index that is out of range picks the nearest case, which gets no gradient.
    value = cases[0]
    for at, case in enumerate(cases[1:], 1):
        value = where(which >= at, case, value)
    return _with_gates(value, *((case, which == at) for at, case in enumerate(cases)))


def _convert(x: Tensor, out_dtype: Any, **_: Any) -> Tensor:
    """A float saturates as an integer, and a NaN becomes zero."""
    dtype = refusals.checked(out_dtype)
    if x.kind != "float" or dtype.kind not in "iu":
        return cast(x, dtype)
    limits, whole = np.iinfo(dtype), cast(where(x == x, x, 0), dtypes.INT64)
    saturated = where(x >= float(limits.max + 1), limits.max, whole)
    return cast(where(x <= float(limits.min), limits.min, saturated), dtype)


def _reduce_precision(x: Tensor, exponent_bits: int, mantissa_bits: int, **_: Any) -> Tensor:
    """`jax.checkpoint` uses it to keep a value in the precision that it has."""
    own = np.finfo(x.dtype)
    if exponent_bits < own.nexp or mantissa_bits < own.nmant:
        refusals.refuse("JAX's reduce_precision")
    return x


RULES: dict[str, Callable[..., Any]] = {
    **{name: _operation(op) for name, op in _OPERATIONS.items()},
    "mul": _multiply,
    "div": _divide,
    "rem": _remainder,
    "max": maximum,
    "min": minimum,
    "abs": _absolute,
    "sign": lambda x, **_: functions.sign(x),
    "clamp": _clamp,
    "square": lambda x, **_: x * x,
    "integer_pow": _integer_power,
    "pow": _power,
    "rsqrt": _reciprocal_root,
    "cbrt": _cube_root,
    "polynomial": _polynomial,
    "fmuladd": lambda a, b, c, **_: a * b + c,
    "one_minus_square": _one_minus_square,
    "log2p1": lambda x, **_: apply("log1p", x) / math.log(2),
    "exp2m1": lambda x, **_: apply("expm1", x * math.log(2)),
    "round": _round,
    "lt": _less,
    "gt": lambda a, b, **_: a > b,
    "ge": lambda a, b, **_: a >= b,
    "is_finite": lambda x, **_: abs(x) < math.inf,
    "select_n": _select,
    "convert_element_type": _convert,
    "reduce_precision": _reduce_precision,
    "stop_gradient": lambda x, **_: apply("stop_gradient", x) if x.kind == "float" else x,
}
