"""PyTorch's modes, which change what a function does, or must see each of its operations."""

import torch
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

is_transformed = torch._C._are_functorch_transforms_active  # by `torch.func`
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph  # the running backward pass
_top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # since 2.8


def is_plain() -> bool:
    """Whether no mode is on that only the original function can follow."""
    return not (
        torch._C._is_any_autocast_enabled()
        or torch.is_anomaly_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._is_torch_function_mode_enabled() and not _only_chooses_the_cpu())
    )


def _only_chooses_the_cpu() -> bool:
    """`torch.set_default_device` is a mode too."""
    return all(
        isinstance(mode, DeviceContext) and mode.device.type == "cpu"
        for mode in _get_current_function_mode_stack()
    )


def is_under_grad_alone() -> bool:
    """Whether the only transform of `torch.func` is one `grad`, `vjp` or `jacrev`."""
    transforms = [each.key() for each in _functorch.get_interpreter_stack() or ()]
    return transforms == [_functorch.TransformType.Grad]


def has_saved_tensors_hooks() -> bool:
    """A checkpoint has them. It runs its function twice, and both runs must save the same."""
    if _top_hooks:
        return _top_hooks(True) is not None
    try:
        with disable_saved_tensors_hooks("there are hooks"):
            return False
    except RuntimeError:
        return True


def has_numbers(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor, and not a batch of them or the like."""
    return type(tensor) is torch.Tensor and torch._C._has_storage(tensor)
