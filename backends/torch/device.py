"""PyTorch on a GPU."""

import warnings
from typing import final

import torch

from gradmark.backends.errors import NoDeviceError
from gradmark.backends.parts.device import Device
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.types import Array


def start_cuda(dtype: str) -> None:
    if not torch.cuda.is_available():
        if torch.version.cuda:
            raise NoDeviceError(Diagnostic("torch-finds-no-gpu"))
        raise NoDeviceError(Diagnostic("torch-has-no-cuda"))
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    # Not set_default_device, which puts a Python call in front of every operation.
    kind = "torch.cuda.FloatTensor" if dtype == "float32" else "torch.cuda.DoubleTensor"
    with warnings.catch_warnings(action="ignore"):  # it is deprecated for that
        torch.set_default_tensor_type(kind)


@final
class TorchDevice(Device):
    def holds(self, array: Array) -> bool:
        return isinstance(array, torch.Tensor) and array.is_cuda

    def peak_of(self, call: Call) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
