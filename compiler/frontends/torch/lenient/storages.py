"""What each of PyTorch's storages holds, as a tensor of the array program.

A view or a write in place is found from its strides, so neither needs a rule.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from gradmark.compiler.arrays import dtypes, indexing, opaque, outlines, tensors, updates
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.torch import conversions
from gradmark.compiler.frontends.torch.views import Window, reshaped


@dataclass
class _Contents:
    value: Tensor  # its entries in row-major order are those of the storage
    dtype: torch.dtype
    is_followed: bool  # it depends on the argument that is read in detail


class Storages:
    """It knows those that an argument or a random draw has a part in. All others are constants."""

    def __init__(self) -> None:
        self._contents: Any = WeakIdKeyDictionary()
        self._copies: dict[Any, Tensor] = {}  # of constants, which a loop may read many times

    def knows(self, tensor: torch.Tensor) -> bool:
        return _key(tensor) in self._contents

    def is_followed(self, tensor: torch.Tensor) -> bool:
        return self.knows(tensor) and self._contents[_key(tensor)].is_followed

    def read(self, tensor: torch.Tensor) -> Tensor:
        if not (self.knows(tensor) and tensor.numel()):
            x = _constant(tensor)
            key = x.detail, x.shape, x.dtype
            return self._copies.setdefault(key, x) if x.op == "captured" else x
        if not _has_strides(tensor):
            contents: _Contents = self._contents[tensor]
            return contents.value
        stored = self._stored(tensor)
        if _is_whole(tensor):
            order = _memory_order(tensor)
            ordered = reshaped(stored, [tensor.shape[axis] for axis in order])
            return _transposed(ordered, np.argsort(order).tolist())
        window = _window(stored.shape, tensor)
        if window:
            return window.read(stored)
        return tensors.gather(stored.flatten(), [_positions(tensor)])

    def write(self, tensor: torch.Tensor, value: Tensor, is_followed: bool) -> None:
        if not tensor.numel() or tensor.is_meta or tensor._is_zerotensor():
            return
        if _has_strides(tensor) and _is_whole(tensor):
            value = _transposed(value, _memory_order(tensor))
        elif _has_strides(tensor):
            stored, is_followed = self._stored(tensor), is_followed or self.is_followed(tensor)
            window = _window(stored.shape, tensor)
            if window and 0 not in tensor.stride():
                value = window.written(stored, value)
            else:
                value = updates.scatter("set", stored.flatten(), [_positions(tensor)], value)
        self._contents[_key(tensor)] = _Contents(value, tensor.dtype, is_followed)

    def _stored(self, tensor: torch.Tensor) -> Tensor:
        """All of its storage, as entries of its own dtype."""
        count, contents = _stored_count(tensor), self._contents.get(_key(tensor))
        if contents is None:
            return _constant(tensor.detach().as_strided([count], [1], 0))
        stored: Tensor = contents.value
        if contents.dtype == tensor.dtype and stored.size == count:
            return stored
        common = math.gcd(count, stored.size) if contents.dtype != tensor.dtype else 1
        runs = outlines.along([1], stored.reshape(common, -1))
        result = (common, count // common), dtype_of(tensor.dtype)
        return opaque.opaque("view", [stored], [result], [runs])[0].flatten()


def dtype_of(dtype: torch.dtype) -> DType:
    """float32 stands in for any that the array program lacks."""
    return conversions.AS_NUMPY.get(dtype, dtypes.FLOAT32)


def _has_strides(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor._is_zerotensor())


def _constant(tensor: torch.Tensor) -> Tensor:
    """A copy of its numbers. Of a complex one, it matters only whether it is zero."""
    shape, dtype = tuple(tensor.shape), dtype_of(tensor.dtype)
    if tensor._is_zerotensor() or not tensor.numel():
        return tensors.broadcast_to(tensors.cast(0, dtype), shape)
    if not _has_strides(tensor) or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return opaque.unknown("tensor", shape, dtype)
    if tensor.is_complex():
        tensor = tensor != 0
    if dtype == dtypes.FLOAT32:
        tensor = tensor.float()
    return tensors.as_tensor(tensor.numpy(force=True))


def _key(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if _has_strides(tensor) else tensor


def _stored_count(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes, from the longest stride to the shortest."""
    if tensor.is_contiguous():
        return list(range(tensor.ndim))
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def _transposed(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else indexing.transpose(x, order)


def _is_whole(tensor: torch.Tensor) -> bool:
    """Whether it shows each entry of its storage just once."""
    size = 1
    for axis in reversed(_memory_order(tensor)):
        if tensor.shape[axis] > 1 and tensor.stride(axis) != size:
            return False
        size *= tensor.shape[axis]
    return size == _stored_count(tensor)


def _window(stored: tuple[int, ...], tensor: torch.Tensor) -> Window | None:
    """If each of its axes runs along another of the stored ones, or is broadcast."""
    starts = [int(each) for each in np.unravel_index(int(tensor.storage_offset()), stored)]
    strides = [math.prod(stored[axis + 1 :]) for axis in range(len(stored))]
    cuts: list[tensors.Cut] = [(None, start, 1) for start in starts]
    for own, (length, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if length == 1 or stride == 0:
            continue
        axis = next(axis for axis, each in enumerate(strides) if each <= stride)
        step, rest = divmod(stride, strides[axis])
        if rest or cuts[axis][0] is not None or starts[axis] + step * (length - 1) >= stored[axis]:
            return None
        cuts[axis] = own, starts[axis], step
    return Window(tuple(tensor.shape), tuple(cuts))


def _positions(tensor: torch.Tensor) -> Tensor:
    """Of each of its entries, in its storage."""
    positions = tensors.as_tensor(tensor.storage_offset())
    for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
        positions = positions[..., None] + tensors.iota(length if stride else 1) * stride
    return tensors.broadcast_to(positions, tuple(tensor.shape))
