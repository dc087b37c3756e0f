"""`xp`'s functions that are made of several of the graph's operations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.fused import special, tensors
from gradmark.backends.fused.indexing import transpose
from gradmark.backends.fused.tensors import Tensor, apply, as_tensor, convert, reduce

MAX_MULTIPLIED_POWER = 16
where = partial(apply, "where")


def power(base: Any, exponent: Any) -> Any:
    x, y = as_tensor(base), as_tensor(exponent)
    n = y.detail[0] if y.op == "constant" else math.nan
    x = convert(x, "float") if y.kind == "float" else x
    if not (abs(n) <= MAX_MULTIPLIED_POWER and n % 1 == 0) and abs(n) != 0.5:
        return apply("power", x, y)
    if n < 0:
        return 1 / power(x, -n)
    if n <= 1:
        return x if n == 1 else apply("sqrt", x) if n else where(x == x, 1, convert(1, x.kind))
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def sign(x: Any) -> Tensor:
    return where(x > 0, 1, where(x < 0, -1, apply("stop_gradient", x) if x.kind == "float" else x))


def floor_divide(a: Any, b: Any) -> Tensor:
    if "float" in (as_tensor(a).kind, as_tensor(b).kind):
        return apply("floor", apply("divide", a, b))
    return apply("quotient", a, b)


def logaddexp(a: Any, b: Any) -> Any:
    gap = apply("subtract", a, b)
    rest = apply("log1p", apply("exp", -abs(gap)))
    return apply("maximum", a, b) + where(gap == gap, rest, 0)  # equal infinities have no gap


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


def _count(x: Tensor, axis: Any) -> int:
    return int(math.prod(x.shape[at] for at in tensors.axes_of(axis, x.ndim)))


def mean(a: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    return reduce("sum", convert(a, "float"), axis, keepdims) / _count(a, axis)


def var(
    a: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False, correction: int = 0
) -> Any:
    squares = power(a - mean(a, axis, keepdims=True), 2)
    return reduce("sum", squares, axis, keepdims) / (_count(a, axis) - ddof - correction)


def prod(a: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    for at in sorted(tensors.axes_of(axis, a.ndim), reverse=True):
        rows = tensors.unstack(a, at)
        a = math.prod(rows[1:], start=rows[0])
        a = expand_dims(a, at) if keepdims else a
    return a


def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord in (None, "fro"):
        return apply("sqrt", reduce("sum", x * x, axis, keepdims))
    if len(tensors.axes_of(axis, x.ndim)) != 1:
        tensors.refuse(f"the matrix norm of order {ord}")
    if ord in (math.inf, -math.inf):
        return reduce("max" if ord > 0 else "min", abs(x), axis, keepdims)
    return power(reduce("sum", power(abs(x), ord), axis, keepdims), 1 / ord)


def arg_extreme(op: str, a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    x = a.flatten() if axis is None else a
    [along] = tensors.axes_of(axis or 0, x.ndim)
    places = tensors.placed(tensors.iota(x.shape[along]), x.shape, [along])
    is_winner = (x == reduce(op, x, along, keepdims=True)) | (x != x)
    return reduce("min", where(is_winner, places, x.shape[along] - 1), along, keepdims)


def clip(a: Any, min: Any = None, max: Any = None) -> Any:
    a = a if min is None else apply("maximum", a, min)
    return a if max is None else apply("minimum", a, max)


def expand_dims(a: Any, axis: Any) -> Tensor:
    return tensors.reshape(
        a, np.expand_dims(np.broadcast_to(False, as_tensor(a).shape), axis).shape
    )


def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    # NumPy moves the axes of an empty array whose lengths are the axes' numbers.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


def _along(a: Tensor, axis: int, part: slice) -> Tensor:
    return a[(*[slice(None)] * (axis % a.ndim), part)]


def flip(m: Tensor, axis: Any = None) -> Tensor:
    for at in tensors.axes_of(axis, m.ndim):
        m = _along(m, at, slice(None, None, -1))
    return m


def roll(a: Tensor, shift: int, axis: int | None = None) -> Tensor:
    if axis is None and a.ndim != 1:
        return roll(a.flatten(), shift).reshape(a.shape)
    cut = -shift % (a.shape[axis or 0] or 1)
    return tensors.concatenate(
        [_along(a, axis or 0, it) for it in (slice(cut, None), slice(cut))], axis or 0
    )


def diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    for _ in range(n):
        a = _along(a, axis, slice(1, None)) - _along(a, axis, slice(-1))
    return a


def above_diagonal(rows: int, columns: int) -> Any:
    """By how far each entry of a matrix is."""
    return tensors.iota(columns) - tensors.iota(rows)[:, None]


def _on_booleans(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*values: Any) -> Any:
        if any(as_tensor(each).kind != "bool" for each in values):
            tensors.refuse("bitwise operations on integers")
        return function(*values)

    return checked


COMPOSED: dict[str, Callable[..., Any]] = {
    **{
        each.__name__: each
        for each in (
            power,
            sign,
            floor_divide,
            logaddexp,
            logsumexp,
            softmax,
            log_softmax,
            mean,
            var,
            prod,
            clip,
            expand_dims,
            moveaxis,
            flip,
            roll,
            diff,
        )
    },
    **{op: partial(reduce, op) for op in ("sum", "max", "min")},
    **dict.fromkeys(["positive", "real", "conj"], as_tensor),
    "abs": partial(apply, "absolute"),
    "round": lambda x, decimals=0: apply("rint", x * 10.0**decimals) / 10.0**decimals,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "exp2": lambda x: apply("exp", x * math.log(2)),
    "log2": lambda x: apply("log", x) * (1 / math.log(2)),
    "log10": lambda x: apply("log", x) * (1 / math.log(10)),
    "logit": lambda x: apply("log", x / (1 - x)),
    "digamma": partial(special.digamma, apply),
    "remainder": lambda a, b: a - b * floor_divide(a, b),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "bitwise_and": _on_booleans(partial(apply, "logical_and")),
    "bitwise_or": _on_booleans(partial(apply, "logical_or")),
    "bitwise_xor": _on_booleans(partial(apply, "not_equal")),
    "invert": _on_booleans(partial(apply, "logical_not")),
    "std": lambda *args, **kwargs: apply("sqrt", var(*args, **kwargs)),
    "any": lambda a, axis=None, keepdims=False: reduce("sum", a != 0, axis, keepdims) > 0,
    "all": lambda a, axis=None, keepdims=False: reduce("sum", a == 0, axis, keepdims) == 0,
    "argmax": partial(arg_extreme, "max"),
    "argmin": partial(arg_extreme, "min"),
    "linalg.norm": norm,
    "ravel": lambda a: a.flatten(),
    "squeeze": lambda a, axis=None: a.reshape(np.broadcast_to(False, a.shape).squeeze(axis).shape),
    "swapaxes": lambda a, axis1, axis2: transpose(
        a, np.empty(range(a.ndim)).swapaxes(axis1, axis2).shape
    ),
    "stack": lambda arrays, axis=0: tensors.concatenate(
        [expand_dims(x, axis) for x in arrays], axis
    ),
    "outer": lambda a, b: tensors.reshape(a, (-1, 1)) * tensors.reshape(b, -1),
    "tril": lambda m, k=0: where(above_diagonal(*m.shape[-2:]) <= k, m, convert(0, m.kind)),
    "triu": lambda m, k=0: where(above_diagonal(*m.shape[-2:]) >= k, m, convert(0, m.kind)),
    "astype": tensors.astype,
}
