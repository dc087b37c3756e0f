"""Stable sorts of short axes. Every entry is compared with every other, so there is no branch."""

from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays import indexing, refusals, tensors
from gradmark.compiler.arrays.functions import moveaxis, where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import value_of
from gradmark.compiler.arrays.tensors import as_tensor, iota, reduce

MAX_SORTED = 64


def sorting_order(keys: Sequence[Tensor]) -> Tensor:
    """Along the last axis. A later key decides only a tie, and no key may hold a NaN."""
    length = keys[0].shape[-1]
    if length > MAX_SORTED:
        refusals.refuse(f"a sort of {value_of(length):,} entries (the most is {MAX_SORTED})")
    positions = iota(length)
    comes_before = positions < positions[:, None]
    for key in reversed(keys):
        other, own = key[..., None, :], key[..., :, None]
        comes_before = (other < own) | ((other == own) & comes_before)
    ranks = reduce("sum", comes_before, -1)
    return reduce("sum", where(ranks[..., None, :] == positions[:, None], positions, 0), -1)


def argsort(a: Any, axis: int | None = -1, *, stable: bool | None = None) -> Tensor:
    """NaNs come last."""
    if axis is None:
        return argsort(tensors.reshape(a, -1))
    x = moveaxis(as_tensor(a), axis, -1)
    keys = [x != x, where(x == x, x, 0)] if x.kind == "float" else [x]
    return moveaxis(sorting_order(keys), -1, axis)


def sort(a: Any, axis: int | None = -1, *, stable: bool | None = None) -> Tensor:
    if axis is None:
        return sort(tensors.reshape(a, -1))
    return indexing.take_along_axis(a, argsort(a, axis), axis)
