"""`xp`'s functions that make arrays and rearrange them, on tensors whose shapes are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradmark.backends.tensorflow.promotion import Tensor, asarray, dtype_of, floating, promoted
from gradmark.problems.definition import Function


def integers(shape: Any) -> list[int]:
    return [int(each) for each in np.atleast_1d(shape)]


def axes_of(axis: Any, ndim: int) -> list[int]:
    """Counted from the start. None stands for them all."""
    if axis is None:
        return list(range(ndim))
    return [range(ndim)[each] for each in integers(axis)]


def reshape(a: Any, shape: Any) -> Tensor:
    a, shape = asarray(a), integers(shape)
    return a if a.shape.as_list() == shape else tf.reshape(a, shape)


def ravel(a: Any) -> Tensor:
    return reshape(a, a.shape.num_elements() if tf.is_tensor(a) else -1)


def along(a: Any, axis: int | None) -> tuple[Tensor, int]:
    """For a function that takes an axis of None to mean the flattened array."""
    a = asarray(a)
    return (ravel(a), 0) if axis is None else (a, range(a.shape.rank)[axis])


def transpose(a: Any, axes: Any = None) -> Tensor:
    a = asarray(a)
    unmoved = axes_of(None, a.shape.rank)
    order = unmoved[::-1] if axes is None else axes_of(axes, a.shape.rank)
    return a if order == unmoved else tf.transpose(a, order)


def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    order = axes_of(None, a.shape.rank)
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    source, destination = axes_of(source, a.shape.rank), axes_of(destination, a.shape.rank)
    order = [axis for axis in range(a.shape.rank) if axis not in source]
    for place, axis in sorted(zip(destination, source, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


def _reshaping_as(function: Function) -> Function:
    """NumPy's function works the new shape out, on an array that takes no memory."""

    def reshaped(a: Any, axis: Any = None) -> Tensor:
        a = asarray(a)
        return reshape(a, function(np.broadcast_to(0, tuple(a.shape)), axis).shape)

    return reshaped


def broadcast_to(array: Any, shape: Any) -> Tensor:
    array, shape = asarray(array), integers(shape)
    return array if array.shape.as_list() == shape else tf.broadcast_to(array, shape)


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    if axis is None:
        arrays, axis = [ravel(each) for each in arrays], 0
    return tf.concat(promoted(*arrays), axis)


def _at_least(ndim: int, a: Any) -> Tensor:
    a = asarray(a)
    return reshape(a, [1] * (ndim - a.shape.rank) + list(a.shape))


def hstack(tup: Sequence[Any]) -> Tensor:
    arrays = [_at_least(1, each) for each in promoted(*tup)]
    return tf.concat(arrays, 0 if arrays[0].shape.rank == 1 else 1)


def roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape.as_list())
    shifts, axes = np.broadcast_arrays(integers(shift), axes_of(axis, a.shape.rank))
    return tf.roll(a, shifts.tolist(), axes.tolist())


def tile(A: Any, reps: Any) -> Tensor:
    reps = integers(reps)
    A = _at_least(len(reps), A)
    return tf.tile(A, [1] * (A.shape.rank - len(reps)) + reps)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    a, axis = along(a, axis)
    if np.ndim(repeats):
        return tf.gather(a, np.repeat(np.arange(a.shape[axis]), repeats), axis=axis)
    copies, shape = [1] * (a.shape.rank + 1), a.shape.as_list()
    copies[axis + 1] = repeats
    shape[axis] *= repeats
    return reshape(tf.tile(tf.expand_dims(a, axis + 1), copies), shape)


def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return tf.linalg.diag_part(moveaxis(a, (axis1, axis2), (-2, -1)), k=offset)


def diag(v: Any, k: int = 0) -> Tensor:
    v = asarray(v)
    return tf.linalg.diag(v, k=k) if v.shape.rank == 1 else diagonal(v, k)


def _diagonal_numbers(rows: int, columns: int) -> Tensor:
    """Of each entry of a matrix. They are computed, as a large constant would bloat the graph."""
    return tf.range(columns) - tf.range(rows)[:, None]


def tril(m: Tensor, k: int = 0) -> Tensor:
    return tf.where(_diagonal_numbers(*m.shape[-2:]) <= k, m, tf.zeros((), m.dtype))


def triu(m: Tensor, k: int = 0) -> Tensor:
    return tf.where(_diagonal_numbers(*m.shape[-2:]) >= k, m, tf.zeros((), m.dtype))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    return asarray(tf.equal(_diagonal_numbers(N, N if M is None else M), k), dtype or float)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return broadcast_to(asarray(fill_value, dtype), shape)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return full(asarray(a).shape.as_list(), fill_value, dtype_of(a) if dtype is None else dtype)


def arange(*span: Any, dtype: Any = None) -> Tensor:
    return asarray(np.arange(*span), dtype)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> Tensor:
    if not (tf.is_tensor(start) or tf.is_tensor(stop)):
        return asarray(np.linspace(start, stop, num, endpoint), dtype)
    start, stop = floating(start, stop)
    shares = asarray(np.linspace(0, 1, num, endpoint), dtype_of(start))
    return asarray(start + tf.tensordot(shares, stop - start, 0), dtype)


_WRITTEN_OUT: list[Function] = [
    *(asarray, reshape, ravel, transpose, swapaxes, moveaxis, broadcast_to, concatenate, hstack),
    *(roll, tile, repeat, diagonal, diag, tril, triu, eye, full, full_like, arange, linspace),
]
MEMBERS: dict[str, Function] = {
    **{function.__name__: function for function in _WRITTEN_OUT},
    "array": asarray,
    "astype": asarray,
    "zeros": lambda shape, dtype=None: full(shape, 0.0, dtype),
    "ones": lambda shape, dtype=None: full(shape, 1.0, dtype),
    "zeros_like": lambda a, dtype=None: full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: full_like(a, 1, dtype),
    "expand_dims": _reshaping_as(np.expand_dims),
    "squeeze": _reshaping_as(np.squeeze),
    "stack": lambda arrays, axis=0: tf.stack(promoted(*arrays), axis),
    "vstack": lambda tup: tf.concat([_at_least(2, each) for each in promoted(*tup)], 0),
    "unstack": lambda x, axis=0: tuple(tf.unstack(x, axis=axis)),
    "flip": lambda m, axis=None: tf.reverse(m, axes_of(axis, m.shape.rank)),
}
