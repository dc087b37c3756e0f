"""`xp`'s functions that are made of several of the graph's operations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import calls, control, refusals, rules, tensors, whole
from gradmark.compiler.arrays.indexing import transpose
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import value_of
from gradmark.compiler.arrays.tensors import along, apply, as_tensor, cast, convert, reduce

MAX_MULTIPLIED_POWER = 16
where = partial(apply, "where")


def power(base: Any, exponent: Any) -> Any:
    x, y = as_tensor(base), as_tensor(exponent)
    n = math.nan if tensors.number_in(y) is None else y.detail[0]
    x = cast(x, tensors.common_dtype(x, y))
    if x.kind != "float" and not n >= 0:
        refusals.refuse("an integer to a negative or varying integer power, unless one is a float")
    is_multiplied = abs(n) <= MAX_MULTIPLIED_POWER and n % 1 == 0
    if x.kind == "float" and not is_multiplied and abs(n) != 0.5:
        return apply("power", x, y)
    if n == -0.5:
        return 1 / apply("sqrt", x)
    if n < 0:
        return power(1 / x, -n)  # the positive power could overflow where this does not
    if n == 0:
        return tensors.broadcast_to(cast(1, x.dtype), x.shape)
    if n <= 1:
        return x if n == 1 else apply("sqrt", x)
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def sign(x: Any) -> Tensor:
    x = as_tensor(x)
    rest = apply("stop_gradient", x) if x.kind == "float" else x
    if x.dtype.kind == "u":
        return where(x > 0, 1, rest)
    return where(x > 0, 1, where(x < 0, -1, rest))


def _truncated_remainder(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """C's, which is exact, and whether it has another sign than the divisor."""
    rest = apply("fmod", a, b)
    return rest, (rest != 0) & ((rest < 0) != apply("less", b, 0))


def floor_divide(a: Any, b: Any) -> Tensor:
    if tensors.common_dtype(a, b).kind != "f":
        return apply("quotient", a, b)
    rest, is_over = _truncated_remainder(a, b)
    nearly_whole, plain = (a - rest) / b, apply("floor", apply("divide", a, b))
    exact = apply("rint", where(is_over, nearly_whole - 1, nearly_whole))
    return where(apply("equal", b, 0) | ((plain == 0) & (exact == 0)), plain, exact)


def remainder(a: Any, b: Any) -> Tensor:
    if tensors.common_dtype(a, b).kind != "f":
        return where(apply("equal", b, 0), 0, a - b * floor_divide(a, b))
    rest, is_over = _truncated_remainder(a, b)
    zero = where(apply("less", b, 0), cast(-0.0, rest.dtype), 0.0)
    value = where(rest == 0, zero, where(is_over, rest + b, rest))
    return rules.ruled(value, a - b * floor_divide(a, b))


def to_whole(op: str, x: Any) -> Tensor:
    return apply(op, x) if as_tensor(x).kind == "float" else as_tensor(x)


def rounded(x: Any, decimals: int = 0) -> Any:
    if decimals >= 0 and as_tensor(x).kind != "float":
        return x
    scale = 10.0 ** abs(decimals)
    if decimals >= 0:
        return apply("rint", x * scale) / scale
    return cast(apply("rint", x / scale) * scale, as_tensor(x).dtype)


def reciprocal(x: Any) -> Any:
    if as_tensor(x).kind != "float":
        refusals.refuse("the reciprocal of integers")
    return 1 / x


def logit(x: Any) -> Any:
    """Near a half, the ratio would lose the digits of a small result."""
    ratio = apply("log", x / (1 - x))
    is_central = abs(x - 0.5) < 0.2
    value = where(is_central, apply("log1p", (2 * x - 1) / (1 - x)), ratio)
    return rules.ruled(value, x / rules.held(x * (1 - x)))


def xlogy(x: Any, y: Any) -> Any:
    product = x * apply("log", where(apply("equal", x, 0) & apply("equal", y, 0), 1.0, y))
    return rules.ruled(where(apply("equal", x, 0) & apply("equal", y, y), 0, product), product)


@calls.kept_as(partial(whole.element_wise, "logaddexp"))
def logaddexp(a: Any, b: Any) -> Any:
    """A tie takes one side whole. With `maximum` and `abs`, it would have no curvature."""
    gap = apply("subtract", a, b)
    is_ahead = gap > 0
    value = where(is_ahead, a, b) + apply("log1p", apply("exp", where(is_ahead, -gap, gap)))
    return where(gap == gap, value, apply("add", a, b) / 2)  # equal infinities have no gap


def _shifted(x: Any, axis: Any) -> tuple[Tensor, Tensor]:
    peak = apply("stop_gradient", reduce("max", convert(x, "float"), axis, keepdims=True))
    peak = where(abs(peak) < math.inf, peak, 0)
    return x - peak, peak


def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    shifted, peak = _shifted(a, axis)
    total = reduce("sum", apply("exp", shifted), axis, keepdims)
    return apply("log", total) + tensors.reshape(peak, total.shape)


def softmax(x: Any, axis: Any = None) -> Any:
    weights = apply("exp", _shifted(x, axis)[0])
    return weights * (1 / reduce("sum", weights, axis, keepdims=True))


def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted, _ = _shifted(x, axis)
    return shifted - apply("log", reduce("sum", apply("exp", shifted), axis, keepdims=True))


def _count(x: Tensor, axis: Any) -> Any:
    return math.prod(x.shape[at] for at in tensors.axes_of(axis, x.ndim))


def mean(a: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    return reduce("sum", convert(a, "float"), axis, keepdims) / _count(a, axis)


def var(
    a: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False, correction: int = 0
) -> Any:
    squares = power(a - mean(a, axis, keepdims=True), 2)
    return reduce("sum", squares, axis, keepdims) / max(_count(a, axis) - ddof - correction, 0)


def prod(a: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """It divides by nothing, so its gradient is right at zeros."""
    x = tensors.widened(as_tensor(a))
    for at in sorted(tensors.axes_of(axis, x.ndim), reverse=True):
        x = _product_of_rows(moveaxis(x, at, 0))
        x = tensors.with_axis(x, at) if keepdims else x
    return x


def _product_of_rows(x: Tensor) -> Tensor:
    one = tensors.broadcast_to(cast(1, x.dtype), x.shape[1:])
    if value_of(x.shape[0]) <= control.MAX_WRITTEN_OUT:
        return math.prod(tensors.unstack(x), start=one)
    [product], _ = control.scan(lambda step, so_far: ([so_far[0] * x[step]], []), [one], x.shape[0])
    return product


def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = convert(x, "float")
    if ord in (None, "fro"):
        return apply("sqrt", reduce("sum", x * x, axis, keepdims))
    if len(tensors.axes_of(axis, x.ndim)) != 1:
        refusals.refuse(f"the matrix norm of order {ord}")
    if ord in (math.inf, -math.inf):
        return reduce("max" if ord > 0 else "min", abs(x), axis, keepdims)
    if ord == 0:
        return reduce("sum", cast(x != 0, x.dtype), axis, keepdims)
    return power(reduce("sum", power(abs(x), ord), axis, keepdims), 1 / ord)


@calls.kept_as(whole.position)
def arg_extreme(op: str, a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    x = a.flatten() if axis is None else a
    [at] = tensors.axes_of(axis or 0, x.ndim)
    places = tensors.placed(tensors.iota(x.shape[at]), x.shape, [at])
    is_winner = (x == reduce(op, x, at, keepdims=True)) | (x != x)
    found = reduce("min", where(is_winner, places, x.shape[at] - 1), at, keepdims)
    return found.reshape([1] * a.ndim) if keepdims and axis is None else found


def clip(a: Any, min: Any = None, max: Any = None) -> Any:
    a = a if min is None else apply("maximum", a, min)
    return a if max is None else apply("minimum", a, max)


def expand_dims(a: Any, axis: Any) -> Tensor:
    x = as_tensor(a)
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    new, lengths = tensors.axes_of(axis, ndim), iter(x.shape)
    return x.reshape([1 if at in new else next(lengths) for at in range(ndim)])


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    gone = [at for at in tensors.axes_of(axis, a.ndim) if axis is not None or a.shape[at] == 1]
    return a.reshape([length for at, length in enumerate(a.shape) if at not in gone])


def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    if isinstance(source, int) and source == destination and -a.ndim <= source < a.ndim:
        return a
    # NumPy moves the axes of an empty array whose lengths are the axes' numbers.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


def flip(m: Tensor, axis: Any = None) -> Tensor:
    for at in tensors.axes_of(axis, m.ndim):
        m = along(m, at, slice(None, None, -1))
    return m


def roll(a: Tensor, shift: int, axis: int | None = None) -> Tensor:
    if axis is None and a.ndim != 1:
        return roll(a.flatten(), shift).reshape(a.shape)
    cut = -shift % (a.shape[axis or 0] or 1)
    return tensors.concatenate(
        [along(a, axis or 0, it) for it in (slice(cut, None), slice(cut))], axis or 0
    )


def diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    gap = "not_equal" if a.kind == "bool" else "subtract"
    for _ in range(n):
        a = apply(gap, along(a, axis, slice(1, None)), along(a, axis, slice(-1)))
    return a


def above_diagonal(rows: int, columns: int) -> Any:
    """By how far each entry of a matrix is."""
    return tensors.iota(columns) - tensors.iota(rows)[:, None]
