"""JAX's reductions, cumulative functions and sorts: all that combine the entries along an axis."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import (
    calls,
    cumulative,
    dtypes,
    functions,
    indexing,
    refusals,
    tensors,
    updates,
)
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.sorting import sorting_order
from gradmark.compiler.arrays.symbolic import value_of
from gradmark.compiler.arrays.tensors import apply, cast, iota, placed, reduce
from gradmark.compiler.frontends.jax import elementwise, integers

MAX_VISITS = 400  # of a row's entries by `top_k`, beyond which XLA's own is quicker

Combine = Callable[[Tensor, Tensor], Tensor]


def _extreme(op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Over an empty axis, which `initial=` allows, it is what every number would beat."""
    if not any(x.shape[axis] == 0 for axis in axes):
        return reduce(op, x, axes)
    least: Any
    most: Any
    if x.kind == "int":
        least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        least, most = (False, True) if x.kind == "bool" else (-np.inf, np.inf)
    shape = [length for axis, length in enumerate(x.shape) if axis not in axes]
    return tensors.broadcast_to(tensors.cast(least if op == "max" else most, x.dtype), shape)


def _count(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.kind != "bool":
        refusals.refuse("a bitwise reduction of integers")
    return reduce("sum", x, axes)


def _running(function: Callable[..., Tensor], combine: Combine | None = None) -> Callable[..., Any]:
    """JAX differentiates a tree of `combine`, whose shape decides on ties and on infinities."""

    def running(x: Tensor, axis: int, reverse: bool, **_: Any) -> Tensor:
        if combine is None or not x.moves:
            return function(x, axis, reverse)
        rows = functions.moveaxis(x, axis, 0)
        results = _by_pairs(combine, rows[::-1])[::-1] if reverse else _by_pairs(combine, rows)
        return functions.moveaxis(results, 0, axis)

    return running


@calls.kept_as(functions.logaddexp)
def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """JAX's rule takes a positive infinity for zero."""
    value = functions.logaddexp(a, b)
    total, *terms = (where(each == math.inf, 0, each) for each in (value, a, b))
    slopes = (apply("exp", term - total) for term in terms)
    return elementwise.with_slopes(value, *zip((a, b), slopes, strict=True))


def _by_pairs(combine: Combine, x: Tensor) -> Tensor:
    """The running results along the first axis, from those of its neighbouring pairs."""
    if len(x) < 2:
        return x
    pairs = combine(x[:-1:2], x[1::2])
    # Each level is stored, or else one entry's expression would hold the whole tree.
    zeros = tensors.broadcast_to(cast(0, x.dtype), pairs.shape)
    odd = _by_pairs(combine, _with_rows(zeros, iota(len(pairs)), pairs))
    even = combine(odd[: (len(x) - 1) // 2], x[2::2])
    return _with_rows(_with_rows(x, 2 * iota(len(odd)) + 1, odd), 2 * iota(len(even)) + 2, even)


def _with_rows(x: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    if not len(rows):
        return x
    others = [placed(iota(rows.shape[axis]), rows.shape, [axis]) for axis in range(1, x.ndim)]
    return updates.scatter("set", x, [placed(positions, rows.shape, [0]), *others], rows)


def _sort_key(x: Tensor) -> Tensor:
    """Both zeros are equal, and all NaNs come last."""
    if x.kind != "float":
        return x
    return integers.in_total_order(where(x == 0, 0.0, where(x == x, x, math.nan)))


def _sort(*arrays: Tensor, dimension: int, num_keys: int, **_: Any) -> list[Tensor]:
    keys = [functions.moveaxis(_sort_key(x), dimension, -1) for x in arrays[:num_keys]]
    order = functions.moveaxis(sorting_order(keys), -1, dimension)
    return [indexing.take_along_axis(x, order, dimension) for x in arrays]


def _top_k(x: Tensor, k: Any, axis: int = -1, **_: Any) -> list[Tensor]:
    """Each is found in a pass over the entries that rank below the one before."""
    if k == 0 or k * x.shape[axis] > MAX_VISITS:
        refusals.refuse(f"JAX's top_k of {value_of(k):,} among {value_of(x.shape[axis]):,} entries")
    key = cast(integers.in_total_order(functions.moveaxis(x, axis, -1)), dtypes.INT64)
    positions, is_left, picked = iota(key.shape[-1]), tensors.as_tensor(True), []
    for _rank in range(k):
        best = reduce("max", where(is_left, key, -(2**63)), -1, keepdims=True)
        candidates = where(is_left & (key == best), positions, key.shape[-1] - 1)
        picked.append(reduce("min", candidates, -1, keepdims=True))
        is_left = (key < best) | ((key == best) & (positions > picked[-1]))
    order = functions.moveaxis(tensors.concatenate(picked, -1), -1, axis)
    return [indexing.take_along_axis(x, order, axis), order]


RULES: dict[str, Callable[..., Any]] = {
    "reduce_sum": lambda x, axes, **_: reduce("sum", x, axes),
    "reduce_prod": lambda x, axes, **_: functions.prod(x, axes),
    "reduce_max": lambda x, axes, **_: _extreme("max", x, axes),
    "reduce_min": lambda x, axes, **_: _extreme("min", x, axes),
    "reduce_or": lambda x, axes, **_: _count(x, axes) > 0,
    "reduce_and": lambda x, axes, **_: _count(x == 0 if x.kind == "bool" else x, axes) == 0,
    "reduce_xor": lambda x, axes, **_: _count(x, axes) % 2 == 1,
    "argmax": lambda x, axes, **_: functions.arg_extreme("max", x, *axes),
    "argmin": lambda x, axes, **_: functions.arg_extreme("min", x, *axes),
    "cumsum": _running(cumulative.cumsum),
    "cumprod": _running(cumulative.cumprod),
    "cumlogsumexp": _running(cumulative.cumlogsumexp, _log_add_exp),
    "cummax": _running(cumulative.cummax, elementwise.maximum),
    "cummin": _running(cumulative.cummin, elementwise.minimum),
    "sort": _sort,
    "top_k": _top_k,
}
