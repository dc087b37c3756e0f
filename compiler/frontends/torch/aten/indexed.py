"""Reads and writes at the positions that a tensor holds.

An index that is out of range is an error. A negative one counts from the end in subscripts, `take`
and `index_fill`, and is out of range elsewhere.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import calls, dtypes, indexing, refusals, symbolic, tensors, updates
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import broadcast_to, cast, iota, placed
from gradmark.compiler.frontends.torch import constants
from gradmark.compiler.frontends.torch.aten.arithmetic import scaled
from gradmark.compiler.frontends.torch.aten.axes import axis_of, with_length
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, select, where

Keys = Sequence[Tensor | None]  # None leaves an axis whole


def strict(index: Tensor, length: Any) -> Tensor:
    """It does not count from the end."""
    if index.kind != "int":
        raise RuntimeError(f"an index must be of integers, and not of {index.dtype}")
    return tensors.strict_index(index, length)


def _is_mask(key: Tensor | None) -> bool:
    return key is not None and key.dtype in (np.bool_, np.uint8)


def _without_masks(x: Tensor, keys: Keys) -> list[Tensor | None]:
    found = list[Tensor | None]()
    for key in keys:
        if key is None or not _is_mask(key):
            found.append(key)
            continue
        mask = constants.numbers(key, "a subscript by a mask, whose shape depends on its numbers")
        _check_mask(x, key, len(found))
        found += map(tensors.as_tensor, np.nonzero(mask))
    return found


def _check_mask(x: Tensor, mask: Tensor, axis: int) -> None:
    if not symbolic.shapes_agree(mask.shape, x.shape[axis : axis + mask.ndim]):
        raise IndexError(f"a mask of shape {mask.shape} does not fit a tensor of shape {x.shape}")


@aten("index")
def subscript(x: Tensor, keys: Keys) -> Tensor:
    parts = (slice(None) if key is None else key for key in _without_masks(x, keys))
    return indexing.subscript(x, tuple(parts))


@aten("index_put", "_index_put_impl")
def put(
    x: Tensor, keys: Keys, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    check_same_dtype(x, values)
    given = [(axis, key) for axis, key in enumerate(keys) if key is not None]
    axis, mask = given[0]
    if len(given) == 1 and _is_mask(mask) and values.ndim <= x.ndim - axis - mask.ndim:
        _check_mask(x, mask, axis)  # every chosen place gets the same values
        is_chosen = placed(cast(mask, dtypes.BOOL), x.shape, range(axis, axis + mask.ndim))
        return select(is_chosen, x + values if accumulate else values, x)
    picked = subscript(x, keys)
    while values.ndim > picked.ndim and values.shape[0] == 1:
        values = values[0]
    return _written(x, picked.args[1:], broadcast_to(values, picked.shape), accumulate)


def _written(x: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool) -> Tensor:
    """Of the values that are set at one place, the last stays, but all get its gradient."""
    if accumulate:
        return updates.scatter("add", x, indices, values)
    value = updates.scatter("set", x, indices, values)
    if not values.moves or _are_distinct(indices):
        return value
    cleared = updates.scatter("set", x, indices, broadcast_to(cast(0, x.dtype), values.shape))
    return ruled(value, updates.scatter("add", cleared, indices, values))


@calls.kept_as(lambda indices: True)  # PyTorch leaves open which of two writes to one place stays
def _are_distinct(indices: Sequence[Tensor]) -> bool:
    """Whether each axis of the values has an index that counts along it."""
    counted = {
        index.detail[0][0]
        for index in indices
        if index.op == "view" and index.args[0].op == "iota" and index.detail[0][2]
    }
    return all(at in counted or symbolic.agree(n, 1) for at, n in enumerate(indices[0].shape))


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


def indices_along(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """For `gather` and `scatter`: the index along that axis, and a count along each other one."""
    x, index = _with_an_axis(x), _with_an_axis(index)
    axis = axis_of(dim, x.ndim)
    pairs = [*enumerate(zip(index.shape, x.shape, strict=True))]
    if any(at != axis and ours > theirs for at, (ours, theirs) in pairs):
        raise RuntimeError(f"an index of shape {index.shape} is too large for the shape {x.shape}")
    return [
        strict(index, length) if at == axis else placed(iota(count), index.shape, [at])
        for at, (count, length) in pairs
    ]


def _rows(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """The indices of whole rows of x, whose positions along that axis are in a vector."""
    x, index = _with_an_axis(x), _with_an_axis(index)
    axis = axis_of(dim, x.ndim)
    [count] = index.shape
    shape = with_length(x.shape, axis, count)
    return [placed(index if at == axis else iota(n), shape, [at]) for at, n in enumerate(x.shape)]


def _strict_rows(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    return _rows(x, dim, strict(index, _with_an_axis(x).shape[dim]))


@aten("gather", layout="row-major")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    found = tensors.gather(_with_an_axis(x), indices_along(x, dim, index))
    return found if index.ndim else found[0]


@aten("index_select", layout="row-major")
def select_rows(x: Tensor, dim: int, index: Tensor) -> Tensor:
    found = tensors.gather(_with_an_axis(x), _strict_rows(x, dim, index))
    return found if x.ndim else found.reshape(())


@aten("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return indexing.take(x, index)


@aten("embedding", layout="row-major")
def embedding(
    table: Tensor,
    index: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if scale_grad_by_freq:
        refusals.refuse("an embedding with scale_grad_by_freq")
    rows = indexing.take(table, strict(index, table.shape[0]), 0)
    if padding_idx < 0:
        return rows
    return ruled(rows, where((index == padding_idx)[..., None], 0, rows))


def _updated(x: Tensor, indices: Sequence[Tensor], values: Any, accumulate: bool) -> Tensor:
    spread = broadcast_to(cast(values, x.dtype), indices[0].shape)
    found = _written(_with_an_axis(x), indices, spread, accumulate)
    return found if x.ndim else found[0]


@aten("index_add")
def add_rows(x: Tensor, dim: int, index: Tensor, rows: Tensor, alpha: Any = 1) -> Tensor:
    check_same_dtype(x, rows)
    return _updated(x, _strict_rows(x, dim, index), scaled(rows, alpha), accumulate=True)


@aten("index_copy")
def set_rows(x: Tensor, dim: int, index: Tensor, rows: Tensor) -> Tensor:
    check_same_dtype(x, rows)
    return _updated(x, _strict_rows(x, dim, index), rows, accumulate=False)


@aten("index_fill")
def fill_rows(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    length = _with_an_axis(x).shape[dim]
    counts = counted_into(broadcast_to(0, [length]), _with_an_axis(index))
    is_chosen = placed(counts > 0, x.shape, [axis_of(dim, x.ndim)]) if x.ndim else counts[0] > 0
    return select(is_chosen, cast(value, x.dtype), x)


def counted_into(start: Tensor, index: Tensor) -> Tensor:
    return updates.scatter("add", start, [index], broadcast_to(1, index.shape))


def cut_to(values: Any, index: Tensor) -> Any:
    """Of a scatter's values, only so many count as there are indices."""
    if not isinstance(values, Tensor) or symbolic.shapes_agree(values.shape, index.shape):
        return values
    return _with_an_axis(values)[tuple(slice(n) for n in index.shape)]


@aten("scatter")
def scatter(x: Tensor, dim: int, index: Tensor, values: Any, reduce: str | None = None) -> Tensor:
    if reduce not in (None, "add"):
        refusals.refuse(f"PyTorch's scatter with reduce={reduce!r}")
    return _updated(
        x, indices_along(x, dim, index), cut_to(values, index), accumulate=reduce == "add"
    )


@aten("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    check_same_dtype(x, values)
    return scatter(x, dim, index, values, "add")
