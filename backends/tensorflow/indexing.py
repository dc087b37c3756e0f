"""NumPy's indexing, on tensors. TensorFlow's own takes no arrays, and its gathers no negatives."""

import math
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.tensorflow.promotion import Tensor, asarray, dtype_of
from gradmark.backends.tensorflow.shapes import along, broadcast_to, moveaxis, reshape
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function

# Whoever writes TensorFlow knows which indices are never negative, and does not wrap those round.
_nonnegative: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_KEEPS_SIGNS = "Reshape StridedSlice GatherV2 Unpack Transpose BroadcastTo Identity".split()


def mark_nonnegative(tensor: Tensor) -> None:
    _nonnegative[id(tensor)] = tensor


def is_nonnegative(tensor: Tensor) -> bool:
    """Whether that is known without its values."""
    while tf.is_symbolic_tensor(tensor) and tensor.op.type in _KEEPS_SIGNS:
        tensor = tensor.op.inputs[0]
    return id(tensor) in _nonnegative


def _from_start(index: Any, length: int) -> Tensor:
    index = asarray(index)
    if index.dtype not in (tf.int32, tf.int64):
        if not index.dtype.is_integer and index.shape.num_elements():
            raise IndexError(f"an index must be of integers, and not of {index.dtype.name}")
        index = tf.cast(index, tf.int64)
    if is_nonnegative(index):
        return index
    known = tf.get_static_value(index)
    if known is not None:
        return tf.constant(np.where(known < 0, known + length, known))
    return tf.where(index < 0, index + length, index)


def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    a, axis = along(a, axis)
    return tf.gather(a, _from_start(indices, a.shape[axis]), axis=axis)


def take_along_axis(arr: Tensor, indices: Any, axis: int | None = -1) -> Tensor:
    arr, axis = along(arr, axis)
    indices = moveaxis(_from_start(indices, arr.shape[axis]), axis, -1)
    arr = moveaxis(arr, axis, -1)
    batch = np.broadcast_shapes(tuple(arr.shape[:-1]), tuple(indices.shape[:-1]))
    arr, indices = (broadcast_to(each, (*batch, each.shape[-1])) for each in (arr, indices))
    return moveaxis(tf.gather(arr, indices, axis=len(batch), batch_dims=len(batch)), -1, axis)


def scatter_add(target: Tensor, index: Any, values: Any) -> Tensor:
    index = _from_start(index, target.shape[0])
    values = broadcast_to(asarray(values, dtype_of(target)), (*index.shape, *target.shape[1:]))
    return target + tf.math.unsorted_segment_sum(values, index, target.shape[0])


def getitem(a: Tensor, key: Any) -> Tensor:
    parts = _one_for_each_axis(key if isinstance(key, tuple) else (key,), a.shape.rank)
    if not any(map(_is_array, parts)):
        return a[tuple(parts)]
    # Beside an array, an integer counts as one.
    places = [at for at, part in enumerate(parts) if _is_array(part) or isinstance(part, int)]
    slices = [slice(None) if at in places else part for at, part in enumerate(parts)]
    if any(part != slice(None) for part in slices):
        a = a[tuple(slices)]
    if len(places) == 1:
        return take(a, parts[places[0]], places[0])

    count = len(places)
    a = moveaxis(a, places, range(count))
    position = asarray(0)
    for length, at in zip(a.shape[:count], places, strict=True):
        position = position * length + tf.cast(_from_start(parts[at], length), tf.int64)
    taken = tf.gather(reshape(a, (math.prod(a.shape[:count]), *a.shape[count:])), position)
    if places[-1] - places[0] >= count:  # they are not side by side, so their axes come first
        return taken
    picked = np.arange(position.shape.rank)
    return moveaxis(taken, picked, picked + places[0])


def _is_array(part: Any) -> bool:
    return tf.is_tensor(part) or isinstance(part, np.ndarray | list | tuple | range)


def _one_for_each_axis(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """With no mask and no ellipsis, and with Python's integers for NumPy's."""
    parts: list[Any] = []
    for part in key:
        if _is_array(part) and dtype_of(part).kind == "b":
            parts += np.nonzero(_known_mask(part))
        elif isinstance(part, slice):
            bounds = part.start, part.stop, part.step
            parts.append(slice(*(None if each is None else int(each) for each in bounds)))
        else:
            parts.append(int(part) if isinstance(part, np.integer) else part)
    named = sum(part is not None and part is not Ellipsis for part in parts)
    at = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[at : at + 1] = [slice(None)] * (ndim - named)
    return parts


def _known_mask(mask: Any) -> Any:
    known = tf.get_static_value(asarray(mask))
    if known is None:
        raise UnsupportedError(Diagnostic("tensorflow-needs-numbers"))
    return known


MEMBERS: dict[str, Function] = {
    "take": take,
    "take_along_axis": take_along_axis,
    "scatter_add": scatter_add,
}
