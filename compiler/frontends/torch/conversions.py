"""Between PyTorch's dtypes and tensors and the array program's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gradmark.compiler.arrays import refusals, tensors
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor

_NAMES = "bool uint8 int8 int16 int32 int64 float32 float64".split()
AS_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES}
_AS_TORCH = {ours: theirs for theirs, ours in AS_NUMPY.items()}


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in AS_NUMPY:
        refusals.refuse(f"{str(dtype).removeprefix('torch.')} numbers")
    return AS_NUMPY[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    if dtype not in _AS_TORCH:
        refusals.refuse(f"{dtype} numbers in PyTorch code")
    found: torch.dtype = _AS_TORCH[dtype]
    return found


def default_float() -> DType:
    return numpy_dtype(torch.get_default_dtype())


@contextmanager
def defaulting_to(dtype: str) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch_dtype(np.dtype(dtype)))
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def check_place(device: Any, layout: Any) -> None:
    if device is not None and torch.device(device).type != "cpu":
        refusals.refuse(f"a tensor on the device {device}")
    if layout not in (None, torch.strided):
        refusals.refuse("a sparse tensor")


def captured(tensor: torch.Tensor) -> Tensor:
    """A copy of the numbers of a real tensor."""
    check_place(tensor.device, tensor.layout)
    if tensor.is_nested or torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        refusals.refuse(f"a tensor of the class {type(tensor).__name__}")
    dtype = numpy_dtype(tensor.dtype)
    with torch._C._DisableTorchDispatch():
        x = tensors.as_tensor(tensor.numpy(force=True))
    return x if x.dtype == dtype else replace(x, dtype=dtype)  # float64 stays so
