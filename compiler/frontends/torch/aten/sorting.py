"""Sorts of short axes. There is no `topk`, because PyTorch leaves open which of a tie it picks."""

from typing import Any

from gradmark.compiler.arrays import dtypes, functions, indexing, refusals, sorting
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import cast
from gradmark.compiler.frontends.torch import constants
from gradmark.compiler.frontends.torch.aten.axes import axis_of
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import where

MAX_UNSTABLE = 16  # PyTorch sorts so many entries by insertion, which keeps ties in order


@aten("sort", layout="other")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """Ties keep their order in either direction, and NaN is the greatest."""
    axis = axis_of(dim, x.ndim)
    if not x.ndim:
        return x, cast(0, dtypes.INT64)
    if constants.is_constant(x):
        return NotImplemented
    if not stable and x.shape[axis] > MAX_UNSTABLE:
        refusals.refuse(f"a sort of over {MAX_UNSTABLE} entries, unless it has stable=True")
    rows = functions.moveaxis(held(x), axis, -1)
    if x.kind == "float":
        keys = [cast(rows != rows, x.dtype), where(rows == rows, rows, 0)]
        keys = [-key for key in keys] if descending else keys
    else:
        wide = cast(rows, dtypes.INT64)
        keys = [-1 - wide if descending else wide]  # the least integer has no negative
    positions = functions.moveaxis(sorting.sorting_order(keys), -1, axis)
    return indexing.take_along_axis(x, positions, axis), positions
