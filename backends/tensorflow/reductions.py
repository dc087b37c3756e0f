"""`xp`'s functions that work along axes, on tensors."""

import math
from typing import Any

import tensorflow as tf

from gradmark.backends.tensorflow.indexing import getitem
from gradmark.backends.tensorflow.promotion import Tensor, asarray, counted, floating, promoted
from gradmark.backends.tensorflow.shapes import along, axes_of, moveaxis, ravel, reshape
from gradmark.problems.definition import Function


def _as_floats(a: Any) -> Tensor:
    return floating(a)[0]


def _as_booleans(a: Any) -> Tensor:
    return asarray(a, bool)


def _reducing(reduce: Function, convert: Function) -> Function:
    def reduced(a: Any, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
        a = convert(a) if dtype is None else asarray(a, dtype)
        return reduce(a, axes_of(axis, a.shape.rank), keepdims)

    return reduced


def _extreme(of_numbers: Function, of_booleans: Function) -> Function:
    def reduce(a: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        return (of_booleans if a.dtype.is_bool else of_numbers)(a, axes, keepdims)

    return _reducing(reduce, asarray)


def var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    a = _as_floats(a)
    axes = axes_of(axis, a.shape.rank)
    count, variance = (
        math.prod(a.shape[at] for at in axes),
        tf.math.reduce_variance(a, axes, keepdims),
    )
    return variance * (count / (count - ddof)) if ddof else variance


def _position(find: Function) -> Function:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        a = counted(a)
        found, axes = find(*along(a, axis)), axes_of(axis, a.shape.rank)
        if not keepdims:
            return found
        return reshape(found, [1 if at in axes else length for at, length in enumerate(a.shape)])

    return position


def _normalising(of_last_axis: Function) -> Function:
    def normalised(x: Any, axis: Any = None) -> Tensor:
        x = _as_floats(x)
        axes = axes_of(axis, x.shape.rank)
        last = range(-len(axes), 0)
        moved = moveaxis(x, axes, last)
        rows = reshape(moved, (*moved.shape[: -len(axes)], math.prod(x.shape[at] for at in axes)))
        return moveaxis(reshape(of_last_axis(rows), moved.shape.as_list()), last, axes)

    return normalised


def argsort(a: Any, axis: int | None = -1) -> Tensor:
    a, axis = along(counted(a), axis)
    return tf.cast(tf.argsort(a, axis, stable=True), tf.int64)


def sort(a: Any, axis: int | None = -1) -> Tensor:
    return tf.sort(*along(a, axis))


def searchsorted(a: Any, v: Any, side: str = "left") -> Tensor:
    a, v = promoted(a, v)
    return reshape(tf.searchsorted(a, ravel(v), side, tf.int64), v.shape.as_list())


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    a, axis = along(a, axis)
    before = [slice(None)] * axis
    for _ in range(n):
        a = getitem(a, (*before, slice(1, None))) - getitem(a, (*before, slice(-1)))
    return a


MEMBERS: dict[str, Function] = {
    "sum": _reducing(tf.reduce_sum, counted),
    "prod": _reducing(tf.reduce_prod, counted),
    "mean": _reducing(tf.reduce_mean, _as_floats),
    "logsumexp": _reducing(tf.reduce_logsumexp, _as_floats),
    "all": _reducing(tf.reduce_all, _as_booleans),
    "any": _reducing(tf.reduce_any, _as_booleans),
    "max": _extreme(tf.reduce_max, tf.reduce_any),
    "min": _extreme(tf.reduce_min, tf.reduce_all),
    "std": lambda *args, **kwargs: tf.sqrt(var(*args, **kwargs)),
    "argmax": _position(tf.argmax),
    "argmin": _position(tf.argmin),
    "softmax": _normalising(tf.nn.softmax),
    "log_softmax": _normalising(tf.nn.log_softmax),
    # `cumprod` is left to be derived, since the gradient of TensorFlow's is wrong at a zero.
    "cumsum": lambda a, axis=None: tf.cumsum(*along(counted(a), axis)),
    **{function.__name__: function for function in (var, argsort, sort, searchsorted, diff)},
}
