"""The operations that sort values into bins, or combine those that fall into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import (
    calls,
    control,
    dtypes,
    indexing,
    refusals,
    tensors,
    updates,
    whole,
)
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held, masked
from gradmark.compiler.arrays.tensors import apply, broadcast_to, cast, iota
from gradmark.compiler.frontends.torch import constants
from gradmark.compiler.frontends.torch.aten.arithmetic import floor_divide
from gradmark.compiler.frontends.torch.aten.indexed import (
    counted_into,
    cut_to,
    indices_along,
    scatter,
    scatter_add,
    strict,
)
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype, promoted
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, select, where

MAX_BOUNDARIES = 64  # each is compared with each value, where PyTorch bisects
_EXTREMES = {"amax": "maximum", "amin": "minimum"}


@aten("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if reduce in _EXTREMES and x.ndim and index.ndim:
        check_same_dtype(x, values)
        indices, values = indices_along(x, dim, index), cut_to(values, index)
        return _scattered_extremes(_EXTREMES[reduce], x, indices, values, include_self)
    if reduce not in ("sum", "mean"):
        refusals.refuse(f"PyTorch's scatter_reduce with reduce={reduce!r}")
    counts = scatter(broadcast_to(0, x.shape), dim, index, 1, "add")
    start = x if include_self else select(counts > 0, cast(0, x.dtype), x)
    sums = scatter_add(start, dim, index, values)
    if reduce == "sum":
        return sums
    divisor = cast(counts + 1 if include_self else where(counts > 0, counts, 1), x.dtype)
    return sums / divisor if x.kind == "float" else floor_divide(sums, divisor)


def _scattered_extremes(
    op: str, x: Tensor, indices: Sequence[Tensor], values: Tensor, include_self: bool
) -> Tensor:
    """Ties share the gradient. An old entry that ties takes a share even if it is left out."""
    if not values.size:
        return x
    start = held(x) if include_self else updates.scatter("set", held(x), indices, held(values))
    is_whole = calls.is_keeping() and x.kind == "float"
    combined = whole.scatter_extreme if is_whole else _combined_in_turn
    result = combined(op, start, indices, held(values))
    if not (x.moves or values.moves):
        return result
    is_staying, is_winning = x == result, values == tensors.gather(result, indices)
    winners = updates.scatter("add", cast(is_staying, x.dtype), indices, is_winning)
    zeros = broadcast_to(cast(0, x.dtype), values.shape)
    old = x if include_self else updates.scatter("set", x, indices, zeros)
    total = updates.scatter("add", masked(old, is_staying), indices, masked(values, is_winning))
    return ruled(result, total / winners)


def _combined_in_turn(op: str, x: Tensor, indices: Sequence[Tensor], values: Tensor) -> Tensor:
    """A loop over the values, since a scatter can only set or add."""
    places = (tensors.gather(iota(n), [index]) for n, index in zip(x.shape, indices, strict=True))
    flat = [each.reshape(values.size) for each in (values, *places)]  # the gathers test the range

    def body(step: Tensor, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        value, *place = (indexing.take(each, step, 0) for each in flat)
        combined = apply(op, tensors.gather(states[0], place), value)
        window = broadcast_to(combined, [1 for _ in place])
        return [updates.update_slice(states[0], window, place)], []

    return control.scan(body, [x], values.size)[0][0]


@aten("bincount")
def bin_counts(index: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Any:
    """Its length is taken to be `minlength`. An index beyond that is an error, as any other is."""
    if not minlength or constants.is_constant(index):
        return NotImplemented
    places = strict(index, minlength)
    if weights is None:
        return counted_into(broadcast_to(0, [minlength]), places)
    dtype = weights.dtype if weights.dtype == dtypes.FLOAT32 else dtypes.FLOAT64
    zeros = broadcast_to(cast(0, dtype), [minlength])
    return updates.scatter("add", zeros, [places], held(weights))


@aten("searchsorted", layout="row-major")
def search_sorted(
    boundaries: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    """It counts the boundaries that come before a value. NaN comes after them all."""
    if sorter is not None or boundaries.shape[-1] > MAX_BOUNDARIES:
        return NotImplemented
    boundaries, values = promoted(boundaries, values)
    rows = boundaries if boundaries.ndim == 1 else boundaries[..., None, :]
    is_after = rows > values[..., None] if right or side == "right" else rows >= values[..., None]
    return cast(tensors.reduce("sum", ~is_after, -1), np.int32 if out_int32 else np.int64)


@aten("bucketize", layout="row-major")
def bucket(values: Any, boundaries: Tensor, **options: bool) -> Any:
    return search_sorted(boundaries, values, **options)  # type: ignore[arg-type]
