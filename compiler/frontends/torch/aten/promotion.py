"""The dtype in which PyTorch computes an operation on tensors and Python's numbers."""

import functools
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, refusals, symbolic, tensors
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.torch.conversions import default_float

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2}
_NAMES = {"float32": "Float", "float64": "Double"}  # as PyTorch's own errors have them


def promote_types(*given: DType) -> DType:
    """Unlike in NumPy, an integer never widens a float."""
    highest = max(_RANKS[each.kind] for each in given)
    return functools.reduce(np.promote_types, [it for it in given if _RANKS[it.kind] == highest])


def result_type(*values: Any) -> DType:
    """Tensors with axes decide, then those without, then numbers. Only a higher kind overrules."""
    with_axes = [x.dtype for x in values if isinstance(x, Tensor) and x.shape]
    without = [x.dtype for x in values if isinstance(x, Tensor) and not x.shape]
    numbers = [dtype_of_number(x) for x in values if not isinstance(x, Tensor)]
    found = [promote_types(*each) for each in (with_axes, without, numbers) if each]
    return max(found, key=lambda dtype: _RANKS[dtype.kind])


def dtype_of_number(number: Any) -> DType:
    value = symbolic.value_of(number)
    if isinstance(value, complex):
        refusals.refuse("complex numbers")
    if isinstance(value, bool):
        return dtypes.BOOL
    return dtypes.INT64 if isinstance(value, int) else default_float()


def promoted(*values: Any) -> list[Tensor]:
    dtype = result_type(*values)
    return [tensors.cast(each, dtype) for each in values]


def as_floats(*values: Any) -> list[Tensor]:
    dtype = result_type(*values)
    return [tensors.cast(each, dtype if dtype.kind == "f" else default_float()) for each in values]


def as_float(x: Tensor) -> Tensor:
    return x if x.kind == "float" else tensors.cast(x, default_float())


def check_same_dtype(*operands: Tensor) -> None:
    """For the operations that promote nothing."""
    found = dict.fromkeys(x.dtype.name for x in operands)
    if len(found) > 1:
        names = " and ".join(_NAMES.get(each, each) for each in found)
        raise RuntimeError(f"the operands must have the same dtype, but got {names}")
