"""NumPy's functions that make arrays, or split, repeat and join their entries."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, functions, indexing, symbolic, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import as_tensor, cast


def asarray(value: Any, dtype: Any = None) -> Tensor:
    x = as_tensor(value)
    return cast(x, x.dtype if dtype is None else dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return tensors.broadcast_to(asarray(fill_value, dtype), shape)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    x = as_tensor(a)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def arange(*span: Any, dtype: Any = None) -> Tensor:
    start, stop, step = (0, *span, 1) if len(span) == 1 else (*span, 1)[:3]
    is_whole = all(isinstance(symbolic.value_of(it), int) for it in (start, stop, step))
    count = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
    return asarray(tensors.iota(count) * step + start, dtype)


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    is_one = functions.above_diagonal(N, N if M is None else M) == k
    return cast(is_one, dtypes.default_for("float") if dtype is None else dtype)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = as_tensor(a)
    axis1, axis2 = tensors.axes_of((axis1, axis2), x.ndim)
    starts = {axis1: max(-offset, 0), axis2: max(offset, 0)}
    length = max(min(x.shape[axis] - start for axis, start in starts.items()), 0)
    others = [axis for axis in range(x.ndim) if axis not in starts]
    cuts = [
        (len(others), starts[axis], 1) if axis in starts else (others.index(axis), 0, 1)
        for axis in range(x.ndim)
    ]
    return tensors.view(x, [*(x.shape[axis] for axis in others), length], cuts)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return tensors.reduce("sum", diagonal(a, offset, axis1, axis2), -1)


def diag(v: Any, k: int = 0) -> Tensor:
    x = as_tensor(v)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, and not the shape {x.shape}")
    by_row = tensors.padded(x, 0, 0, max(-k, 0), max(k, 0))
    [length] = by_row.shape
    is_on = functions.above_diagonal(length, length) == k
    return functions.where(is_on, by_row[:, None], cast(0, x.dtype))


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, cuts = as_tensor(ary), indices_or_sections
    if isinstance(cuts, int | np.integer):
        if x.shape[axis] % cuts:
            raise ValueError("array split does not result in an equal division")
        cuts = [x.shape[axis] // cuts * at for at in range(1, cuts)]
    return [tensors.along(x, axis, slice(*it)) for it in itertools.pairwise([0, *cuts, None])]


def hstack(tup: Sequence[Any]) -> Tensor:
    parts = [_with_axes(each, 1) for each in tup]
    return tensors.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup: Sequence[Any]) -> Tensor:
    return tensors.concatenate([_with_axes(each, 2) for each in tup])


def tile(A: Any, reps: Any) -> Tensor:
    return kron(full(reps, 1, as_tensor(A).dtype), A)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x = tensors.reshape(a, -1) if axis is None else as_tensor(a)
    [at] = tensors.axes_of(axis or 0, x.ndim)
    if np.ndim(symbolic.value_of(repeats)):
        return indexing.take(x, np.repeat(np.arange(x.shape[at]), repeats), at)
    before, length, after = x.shape[:at], x.shape[at], x.shape[at + 1 :]
    copies = tensors.broadcast_to(tensors.with_axis(x, at + 1), (*before, length, repeats, *after))
    return copies.reshape(*before, length * repeats, *after)


def kron(a: Any, b: Any) -> Tensor:
    ndim = max(as_tensor(a).ndim, as_tensor(b).ndim)
    outer, inner = _with_axes(a, ndim), _with_axes(b, ndim)
    pairs = [*zip(outer.shape, inner.shape, strict=True)]
    shape = [length for pair in pairs for length in pair]
    factors = (
        tensors.placed(x, shape, range(first, 2 * ndim, 2))
        for first, x in enumerate([outer, inner])
    )
    return tensors.reshape(tensors.apply("multiply", *factors), [*map(math.prod, pairs)])


def pad_axis(x: Tensor, value: Any, axis: int, before: Any, after: Any, between: Any = 0) -> Tensor:
    """`between` goes between each two entries. A negative amount at an end cuts entries off."""
    if between and x.shape[axis] > 1:
        followed = tensors.padded(functions.expand_dims(x, axis + 1), value, axis + 1, 0, between)
        length = x.shape[axis] * (between + 1)
        merged = followed.reshape(*x.shape[:axis], length, *x.shape[axis + 1 :])
        x = tensors.along(merged, axis, slice(length - between))
    x = tensors.padded(x, value, axis, max(before, 0), max(after, 0))
    if before < 0 or after < 0:
        x = tensors.along(x, axis, slice(-min(before, 0), x.shape[axis] + min(after, 0)))
    return x


def _with_axes(value: Any, ndim: int) -> Tensor:
    """With leading axes of length one, if it has fewer."""
    x = as_tensor(value)
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)
