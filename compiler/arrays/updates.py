"""Copies of an array with some entries changed."""

from collections.abc import Sequence
from typing import Any, Literal

from gradmark.compiler.arrays import dtypes, refusals
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import as_tensor, broadcast_to, cast, iota, placed

MAX_COPIED = 64  # numbers; a state so small is copied in each step, and may stay in registers


def origin_of(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The array of which it is an updated copy, and the updated slices in their order."""
    chain: list[Tensor] = []
    while x.op == "update_slice":
        chain.append(x)
        x = x.args[0]
    return x, chain[::-1]


def update_slice(x: Tensor, window: Tensor, starts: Sequence[Any]) -> Tensor:
    """With the window put at those positions, at which it must lie wholly within x.

    A loop's state that changes only in this way is changed in place.
    """
    positions = (cast(start, dtypes.INT64) for start in starts)
    return Tensor("update_slice", (x, cast(window, x.dtype), *positions), x.shape, x.dtype)


def window_indices(shape: Sequence[Any], starts: Sequence[Any]) -> list[Tensor]:
    """Where each entry of a window of that shape lies, as a gather or a scatter takes it."""
    return [placed(iota(shape[at]), shape, [at]) + start for at, start in enumerate(starts)]


def scatter(
    how: Literal["add", "set"],
    x: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    is_kept: Any = True,
) -> Tensor:
    """There is an index for each axis of x, of the shape of the values and read as a gather's.

    A value is dropped where `is_kept` is false, but its indices must still be in range. Of the
    values that are set at one place, the last in row-major order stays, and gets the gradient.
    """
    kept = broadcast_to(cast(is_kept, dtypes.BOOL), values.shape)
    return Tensor(f"scatter_{how}", (x, cast(values, x.dtype), kept, *indices), x.shape, x.dtype)


def scatter_rows(
    how: Literal["add", "set"], target: Any, index: Any, values: Any, is_kept: Any = True
) -> Tensor:
    """At `target[index]`, to which the values are broadcast. `is_kept` has the index's shape."""
    x, rows = as_tensor(target), as_tensor(index)
    if rows.kind != "int":
        refusals.refuse("an index that is not of integers, such as a mask")
    shape, leading = (*rows.shape, *x.shape[1:]), range(rows.ndim)
    within = [placed(iota(shape[at]), shape, [at]) for at in range(rows.ndim, len(shape))]
    kept = placed(broadcast_to(is_kept, rows.shape), shape, leading)
    indices = [placed(rows, shape, leading), *within]
    return scatter(how, x, indices, broadcast_to(values, shape), kept)


def segment_sum(values: Tensor, ids: Tensor, count: Any, is_kept: Any = True) -> Tensor:
    """For each of `count` segments, the sum of the rows that have its id."""
    zeros = broadcast_to(cast(0, values.dtype), (count, *values.shape[ids.ndim :]))
    return scatter_rows("add", zeros, ids, values, is_kept)
