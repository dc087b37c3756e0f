"""Follows a seed through PyTorch's operations as they run.

Labels are kept for each storage, so views and writes in place need no rules.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor
from torch._decomp import core_aten_decompositions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.sparsity.dependence import (
    CONSTANT,
    STATE_IT,
    VARYING,
    Dependence,
    Labels,
    Traced,
    depends_on_values,
    filled,
)
from gradmark.backends.torch.sparsity_rules import Call, rule_for
from gradmark.backends.types import Arrays
from gradmark.problems.inputs import trees

_IGNORE_VALUES = """
    empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones
    new_full _new_zeros_with_same_feature_meta zero _has_same_storage_numel is_same_size
""".split()
_ASK_ABOUT_VALUES = """
    _local_scalar_dense is_nonzero equal allclose nonzero masked_select repeat_interleave bincount
""".split()
_LEAVING = Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__
_FROM_LISTS = torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new


def follow(
    sets: Dependence, one_pass: Callable[..., Arrays], seed: Tensor, arrays: Arrays
) -> list[Labels]:
    following = _Following(sets)
    following.write(seed, sets.seed)
    for array in (each for each in arrays if each.is_floating_point() or each.is_complex()):
        following.write(array, filled((), VARYING))
    with following, _Leaving(following):
        results = one_pass(seed, *arrays)
    return [following.read(each).labels for each in results]


class _Leaving(TorchFunctionMode):
    """Numbers can leave PyTorch without any operation, and would come back as constants."""

    def __init__(self, following: "_Following") -> None:
        super().__init__()
        self._following = following

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAVING and not self._following.read(args[0]).is_constant:
            raise depends_on_values(f"it takes them out of PyTorch with {func.__name__}")
        if func in _FROM_LISTS:
            given = *args, *(kwargs or {}).values()
            listed = _tensors([each for each in given if isinstance(each, list | tuple)])
            if not all(self._following.read(each).is_constant for each in listed):
                raise depends_on_values(f"it copies them out of a list with {func.__name__}")
        return func(*args, **(kwargs or {}))


class _Following(TorchDispatchMode):
    def __init__(self, sets: Dependence) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sets, self._decompositions = sets, core_aten_decompositions().materialize()
        self._labels: Any = WeakIdKeyDictionary()

    def read(self, tensor: Tensor) -> Traced:
        labels = self._view(tensor) if self._is_known(tensor) else filled(tensor.shape, CONSTANT)
        with torch._C.DisableTorchFunction():
            return Traced(labels.copy(), None if labels.all() else _numbers(tensor))

    def write(self, tensor: Tensor, labels: Labels) -> None:
        if _has_no_numbers(tensor) or not tensor.numel():
            return
        if not self._is_known(tensor):
            self._labels[tensor.untyped_storage()] = np.zeros(_stored_count(tensor), np.int32)
        self._view(tensor)[...] = labels

    def _is_known(self, tensor: Tensor) -> bool:
        return not _has_no_numbers(tensor) and tensor.untyped_storage() in self._labels

    def _view(self, tensor: Tensor) -> Labels:
        stored = self._labels[tensor.untyped_storage()]
        if len(stored) != _stored_count(tensor):
            raise UnsupportedError(
                f"no pattern is found through a view of another dtype. {STATE_IT}"
            )
        strides = [stride * stored.itemsize for stride in tensor.stride()]
        return as_strided(stored[tensor.storage_offset() :], tensor.shape, strides)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.partition(".")[0].removesuffix("_"), kwargs or {}
        tensors = _tensors([args, kwargs])
        if any(each.is_meta for each in tensors):
            return func(*args, **kwargs)
        if name in _IGNORE_VALUES and not func._schema.is_mutable:
            return func(*args, **kwargs)
        if func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        traced = {id(each): self.read(each) for each in tensors}
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        varies = is_random or not all(each.is_constant for each in traced.values())
        if varies and (name in _ASK_ABOUT_VALUES or "unique" in name):
            raise depends_on_values(f"it asks for them with {func.overloadpacket}")
        if name == "index" and not all(traced[id(it)].is_constant for it in _masks(args[1])):
            raise depends_on_values("it indexes with a mask that they decide")
        has_seed = any(each.has_seed for each in traced.values())
        rule = rule_for(func, name) if has_seed else None
        if has_seed and not rule and (parts := self._in_parts(func, args, kwargs)) is not None:
            return parts
        result = func(*args, **kwargs)
        for output in _tensors(result):
            call = Call(self._sets, func, args, kwargs, traced, tuple(output.shape))
            if rule:
                self.write(output, rule(call))
            elif has_seed:
                operands = [each.labels for each in traced.values()]
                self.write(output, self._sets.without_a_rule(name, operands, call.shape))
            elif varies or self._is_known(output):
                self.write(output, filled((), VARYING if varies else CONSTANT))
        return result

    def _in_parts(self, func: Any, args: Any, kwargs: Any) -> Any:
        """By the simpler operations that PyTorch can spell it with, if there are any."""
        decompose = self._decompositions.get(func) or func.decompose
        with self:
            result = decompose(*args, **kwargs)
        return None if result is NotImplemented else result


def _tensors(tree: Any) -> list[Tensor]:
    return [each for each in trees.leaves(tree) if isinstance(each, Tensor)]


def _masks(indices: Any) -> list[Tensor]:
    return [each for each in _tensors(indices) if each.dtype == torch.bool]


def _stored_count(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _has_no_numbers(tensor: Tensor) -> bool:
    """As forward mode's zero tangents, and the tensors that stand for their shapes."""
    return tensor._is_zerotensor() or tensor.is_meta


def _numbers(tensor: Tensor) -> Any:
    if _has_no_numbers(tensor):
        return np.zeros(tensor.shape)
    wide = tensor.double() if tensor.is_floating_point() else tensor
    return np.array(wide.numpy(force=True))
