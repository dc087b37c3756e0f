"""Copies of an array with some entries changed."""

from collections.abc import Sequence
from typing import Any, Literal

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.tensors import Tensor, broadcast_to, cast


def update_slice(x: Tensor, window: Tensor, starts: Sequence[Any]) -> Tensor:
    """With the window put at those positions, at which it must lie wholly within x.

    A loop's state that changes only in this way is changed in place.
    """
    positions = (cast(start, dtypes.INT64) for start in starts)
    return Tensor("update_slice", (x, cast(window, x.dtype), *positions), x.shape, x.dtype)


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
