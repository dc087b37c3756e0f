"""A kernel as a function of PyTorch's tensors, which it reads in place and without the GIL."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from gradmark.compiler.runtime.launching import MAX_PLANS, Kernel, maker_of

_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64)


class TensorPlan(NamedTuple):
    """All that a call needs for tensors of certain shapes."""

    entry: Callable[[bytes, bytes, int], int]
    pack: Callable[..., bytes]  # the addresses of the inputs, the constants and the outputs
    constants: Sequence[int]  # their addresses
    scalars: bytes
    dtypes: Sequence[torch.dtype | None]  # of the inputs; None if the numbers need checking too
    makers: Sequence[Callable[[], Any]]  # of NumPy's arrays, which are quicker to make than tensors
    kept: Any  # the code that `entry` points to


_tensor_plans = WeakKeyDictionary[Kernel, dict[tuple[torch.Size, ...], TensorPlan]]()


def call(
    kernel: Kernel, tensors: Sequence[torch.Tensor], threads: int | None = None
) -> list[torch.Tensor]:
    """The kernel's outputs, of which autograd knows nothing. The tensors must be on the CPU.

    By default the kernel may use as many threads as `torch.get_num_threads` gives.
    """
    shapes = tuple([each.shape for each in tensors])
    try:
        plan = _tensor_plans[kernel][shapes]
    except KeyError:
        plan = _new_tensor_plan(kernel, shapes)
    addresses = []
    for tensor, dtype in zip(tensors, plan.dtypes, strict=True):
        is_ready = tensor.dtype is dtype and tensor.is_cpu and tensor.is_contiguous()
        address = tensor.data_ptr() if is_ready and not tensor.is_neg() else 0
        if not address:  # as also for a tensor that has no memory
            return _call_with_copies(kernel, tensors, threads)
        addresses.append(address)
    outputs = [torch.from_numpy(make()) for make in plan.makers]
    table = plan.pack(*addresses, *plan.constants, *[each.data_ptr() for each in outputs])
    status = plan.entry(table, plan.scalars, threads or torch.get_num_threads())
    if status:
        raise kernel.error_for(status)
    return outputs


def _call_with_copies(
    kernel: Kernel, tensors: Sequence[torch.Tensor], threads: int | None
) -> list[torch.Tensor]:
    """The kernel copies those that are not contiguous, or not of its dtypes."""
    arrays = []
    for tensor in tensors:
        if not tensor.is_cpu:
            raise TypeError(f"a kernel runs on the CPU, and a tensor is on {tensor.device}")
        known_to_numpy = tensor.float() if tensor.dtype is torch.bfloat16 else tensor
        arrays.append(known_to_numpy.numpy(force=True))
    outputs = kernel(*arrays, threads=threads or torch.get_num_threads())
    return [torch.from_numpy(each) for each in outputs]


def _new_tensor_plan(kernel: Kernel, shapes: tuple[torch.Size, ...]) -> TensorPlan:
    scalars, outputs = kernel.sizes_for([tuple(each) for each in shapes])
    entry = kernel.entry
    plan = TensorPlan(
        _ENTRY_TYPE(entry.address),
        struct.Struct(f"{len(shapes) + len(kernel.constants) + len(outputs)}P").pack,
        [each.ctypes.data for each in kernel.constants],
        scalars,
        [None if it.name == "uint64" else getattr(torch, it.name) for it in kernel.input_dtypes],
        [*map(maker_of, outputs, kernel.output_dtypes)],
        entry,
    )
    plans = _tensor_plans.setdefault(kernel, {})
    if len(plans) >= MAX_PLANS:
        plans.clear()
    plans[shapes] = plan
    return plan
