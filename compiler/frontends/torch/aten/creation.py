"""The operations that make, copy or fill a tensor. One that PyTorch leaves empty gets zeros."""

from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays import dtypes, functions, symbolic, tensors
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import broadcast_to, cast
from gradmark.compiler.frontends.torch.aten.promotion import dtype_of_number
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.conversions import default_float

Size = Sequence[Any]


@aten("clone", "_to_copy")
def converted(x: Tensor, dtype: DType | None = None) -> Tensor:
    return cast(x, dtype or x.dtype)


@aten("copy")
def copy(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    return broadcast_to(cast(source, x.dtype), x.shape)


@aten("full")
def full(size: Size, value: Any, dtype: DType | None = None) -> Tensor:
    return broadcast_to(cast(value, dtype or dtype_of_number(value)), size)


@aten("zeros", "empty", "_efficientzerotensor")
def zeros(size: Size, dtype: DType | None = None) -> Tensor:
    return full(size, 0.0, dtype)


@aten("ones")
def ones(size: Size, dtype: DType | None = None) -> Tensor:
    return full(size, 1.0, dtype)


@aten("scalar_tensor")
def scalar(value: Any, dtype: DType | None = None) -> Tensor:
    return cast(value, dtype or default_float())


@aten("full_like", "fill")
def full_like(x: Tensor, value: Any, dtype: DType | None = None) -> Tensor:
    return full(x.shape, value, dtype or x.dtype)


@aten("zeros_like", "empty_like", "zero")
def zeros_like(x: Tensor, dtype: DType | None = None) -> Tensor:
    return full_like(x, 0, dtype)


@aten("ones_like")
def ones_like(x: Tensor, dtype: DType | None = None) -> Tensor:
    return full_like(x, 1, dtype)


@aten("new_full", layout="row-major")
def new_full(x: Tensor, size: Size, value: Any, dtype: DType | None = None) -> Tensor:
    return full(size, value, dtype or x.dtype)


@aten("new_zeros", "new_empty", layout="row-major")
def new_zeros(x: Tensor, size: Size, dtype: DType | None = None) -> Tensor:
    return new_full(x, size, 0, dtype)


@aten("new_ones", layout="row-major")
def new_ones(x: Tensor, size: Size, dtype: DType | None = None) -> Tensor:
    return new_full(x, size, 1, dtype)


@aten("new_empty_strided", layout="other")
def new_strided(x: Tensor, size: Size, strides: Size, dtype: DType | None = None) -> Tensor:
    return new_full(x, size, 0, dtype)


@aten("eye")
def identity(rows: Any, columns: Any = None, dtype: DType | None = None) -> Tensor:
    offsets = functions.above_diagonal(rows, rows if columns is None else columns)
    return cast(offsets == 0, dtype or default_float())


@aten("arange")
def arange(*span: Any, dtype: DType | None = None) -> Any:
    """Steps of floats are left to PyTorch, for its rounding."""
    if not all(isinstance(symbolic.value_of(each), int) for each in span):
        return NotImplemented
    start, end, step = (0, *span, 1) if len(span) == 1 else (*span, 1)[:3]
    values = tensors.iota(-((start - end) // step))
    if not (symbolic.agree(start, 0) and symbolic.agree(step, 1)):
        values = values * step + start
    return cast(values, dtype or dtypes.INT64)
