"""NumPy's subscripts, `take` and transposes, as views and gathers of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import symbolic, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import Length
from gradmark.compiler.arrays.tensors import Cut, as_tensor, iota, placed


def subscript(value: Any, key: Any) -> Tensor:
    x, keys = as_tensor(value), [*key] if isinstance(key, tuple) else [key]
    is_advanced = [not (each is None or each is ... or isinstance(each, slice)) for each in keys]
    at = [place for place, advanced in enumerate(is_advanced) if advanced]
    are_adjacent = not at or at[-1] - at[0] + 1 == len(at)
    if not any(each is ... for each in keys):
        keys.append(...)
    spare = x.ndim - sum(each is not None and each is not ... for each in keys)
    if spare < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    dots = next(place for place, each in enumerate(keys) if each is ...)
    keys[dots : dots + 1] = [slice(None)] * spare

    shape, cuts, arrays, first = list[int](), list[Cut](), dict[int, Tensor](), None
    for each in keys:
        if each is None:
            shape.append(1)
            continue
        length = x.shape[len(cuts)]
        if isinstance(each, slice):
            start, step, count = symbolic.span(each, length)
            cuts.append((len(shape), start, step))
            shape.append(count)
            continue
        first = len(shape) if first is None else first
        if isinstance(each, int | np.integer | Length) and not isinstance(each, bool):
            index = symbolic.as_index(each)
            if not -length <= index < length:
                raise IndexError(f"the index {index} is out of range for a length of {length}")
            cuts.append((None, index + length if index < 0 else index, 1))
        else:
            arrays[len(shape)] = as_tensor(each)
            cuts.append((len(shape), 0, 1))
            shape.append(length)
    cut = tensors.view(x, shape, cuts)
    return _gathered(cut, arrays, first if first and are_adjacent else 0) if arrays else cut


def _gathered(x: Tensor, arrays: dict[int, Tensor], first: int) -> Tensor:
    """The indices' common shape goes before the `first` of the other axes."""
    common = symbolic.broadcast_shapes(*(each.shape for each in arrays.values()))
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    lengths = [x.shape[axis] for axis in others]
    shape, end = (*lengths[:first], *common, *lengths[first:]), first + len(common)
    indices = {at: placed(it, shape, range(end - it.ndim, end)) for at, it in arrays.items()}
    for place, axis in enumerate(others):
        target = place + len(common) if place >= first else place
        indices[axis] = placed(iota(x.shape[axis]), shape, [target])
    return tensors.gather(x, [indices[axis] for axis in range(x.ndim)])


def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    x = tensors.reshape(a, -1) if axis is None else as_tensor(a)
    [along] = tensors.axes_of(axis or 0, x.ndim)
    return _gathered(x, {along: as_tensor(indices)}, along)


def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Tensor:
    x, index = as_tensor(arr), as_tensor(indices)
    [along] = tensors.axes_of(axis, x.ndim)
    shape = symbolic.broadcast_shapes(index.shape, (*x.shape[:along], 1, *x.shape[along + 1 :]))
    all_ = [
        placed(iota(length), shape, [at]) if at != along else tensors.broadcast_to(index, shape)
        for at, length in enumerate(x.shape)
    ]
    return tensors.gather(x, all_)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    x = as_tensor(a)
    order = tensors.axes_of(range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    return placed(x, [x.shape[at] for at in order], [*map(order.index, range(x.ndim))])


def matrix_transpose(x: Any) -> Tensor:
    ndim = as_tensor(x).ndim
    return transpose(x, [*range(ndim - 2), ndim - 1, ndim - 2])
