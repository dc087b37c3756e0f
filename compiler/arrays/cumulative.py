"""Running sums, products and extremes along an axis, or along the flattened array."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from gradmark.compiler.arrays import control, functions, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import agree, value_of
from gradmark.compiler.arrays.tensors import apply, as_tensor, cast, convert


def cumsum(a: Any, axis: int | None = None, reverse: bool = False) -> Tensor:
    return _running(partial(apply, "add"), -0.0, tensors.widened(as_tensor(a)), axis, reverse)


def cumprod(a: Any, axis: int | None = None, reverse: bool = False) -> Tensor:
    return _running(partial(apply, "multiply"), 1, tensors.widened(as_tensor(a)), axis, reverse)


def cummax(a: Any, axis: int | None = None, reverse: bool = False) -> Tensor:
    """An entry that ties with the maximum so far shares the gradient equally with it."""
    return _running(partial(apply, "maximum"), None, as_tensor(a), axis, reverse)


def cummin(a: Any, axis: int | None = None, reverse: bool = False) -> Tensor:
    return _running(partial(apply, "minimum"), None, as_tensor(a), axis, reverse)


def cumlogsumexp(a: Any, axis: int | None = None, reverse: bool = False) -> Tensor:
    return _running(functions.logaddexp, -math.inf, convert(a, "float"), axis, reverse)


def _running(
    combine: Callable[[Tensor, Tensor], Tensor],
    identity: float | None,
    x: Tensor,
    axis: int | None,
    reverse: bool,
) -> Tensor:
    """With no identity, it starts from the first row, which `combine` must then leave as it is."""
    if axis is None or not x.ndim:
        x, axis = x.flatten(), 0
    if reverse:
        return functions.flip(
            _running(combine, identity, functions.flip(x, axis), axis, False), axis
        )
    rows = functions.moveaxis(x, axis, 0)
    length = rows.shape[0]
    if agree(length, 0):
        return x
    if value_of(length) <= control.MAX_WRITTEN_OUT:
        return tensors.stack([*itertools.accumulate(tensors.unstack(rows), combine)], axis)

    def body(step: Tensor, states: control.Tensors) -> tuple[list[Tensor], list[Tensor]]:
        total = combine(states[0], rows[step])
        return [total], [total]

    first = rows[0] if identity is None else cast(identity, x.dtype)
    _, [totals] = control.scan(body, [tensors.broadcast_to(first, rows.shape[1:])], length)
    return functions.moveaxis(totals, 0, axis)
