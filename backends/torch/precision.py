"""PyTorch code that has narrower floats of its own than its cell or its reference."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs import trees

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_HALF = {getattr(torch, name): name for name in HALF}
_ALL_WIDER = _WIDER | dict.fromkeys(_HALF, torch.float64)
_CASTS = torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16
_NEEDS_THE_TENSOR_ITSELF = re.compile("^(__get__|__set|__i)|[^_]_$")  # to change it in place


def widen_casts() -> None:
    """By renaming, which unlike `Widening` adds no time to any operation."""
    vars(torch).update(float32=torch.float64, float=torch.float64, FloatTensor=torch.DoubleTensor)
    torch.Tensor.float = torch.Tensor.double  # type: ignore[method-assign]


def widen_constants() -> None:
    """As the inputs are, since PyTorch refuses a product of two dtypes.

    The collector lists only what was made since the worker's start, which froze the rest.
    """
    for each in gc.get_objects():
        if (
            type(each) in (torch.Tensor, torch.nn.Parameter)
            and each.dtype in _WIDER
            and each.is_leaf
        ):
            each.data = each.data.to(_WIDER[each.dtype])


class Widening(TorchFunctionMode):
    """For the reference: float64 wherever the function asks for a narrower float, or has one."""

    def __init__(self) -> None:
        super().__init__()
        self.has_widened = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name.startswith("_amp_"):
            return _with_narrow_scalars(func, args, kwargs)
        if re.match("_?fake_quantize|fused_moving_avg_obs_fake_quant", name):
            self.has_widened = True
            return _quantized_in_float32(func, args, kwargs)
        if func in _CASTS:
            func, self.has_widened = torch.Tensor.double, True
        if name == "view":  # it reinterprets bits
            return func(*args, **kwargs)
        if not _NEEDS_THE_TENSOR_ITSELF.search(name):
            args = self._widened(args)
            kwargs = {key: self._widened(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        return self._widened(result) if isinstance(result, torch.Tensor) else result

    def _widened(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._widened, value))
        dtype = value.dtype if isinstance(value, torch.Tensor) else value
        if not (isinstance(dtype, torch.dtype) and dtype in _ALL_WIDER):
            return value
        self.has_widened = True
        return _ALL_WIDER[dtype] if value is dtype else value.to(_ALL_WIDER[dtype])


def _with_narrow_scalars(func: Any, args: Any, kwargs: Any) -> Any:
    """A GradScaler's operations update its own numbers, which they insist on having in float32."""
    wide = [at for at, each in enumerate(args) if getattr(each, "dtype", None) == torch.float64]
    narrow = [each.to(torch.float32) if at in wide else each for at, each in enumerate(args)]
    result = func(*narrow, **kwargs)
    for at in wide:
        args[at].copy_(narrow[at])
    return result


def _quantized_in_float32(func: Any, args: Any, kwargs: Any) -> Any:
    """Fake quantisation insists on float32. The kind with an observer updates its arguments."""

    def narrowed(each: Any) -> Any:
        is_wide = isinstance(each, torch.Tensor) and each.dtype == torch.float64
        return each.to(torch.float32) if is_wide else each

    narrow_args, narrow_kwargs = trees.map_leaves(narrowed, (args, kwargs))
    result = func(*narrow_args, **narrow_kwargs)
    if func is torch.fused_moving_avg_obs_fake_quant:
        for wide, narrow in zip(args[1:], narrow_args[1:], strict=True):
            if wide is not narrow:
                wide.data = narrow.to(torch.float64)
    return result.to(torch.float64)


class Noticing(TorchFunctionMode):
    """The 16-bit floats that a function computes."""

    def __init__(self) -> None:
        super().__init__()
        self.half_dtypes: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        made = (each.dtype for each in trees.leaves(result) if isinstance(each, torch.Tensor))
        self.half_dtypes.update(_HALF[dtype] for dtype in made if dtype in _HALF)
        return result


@contextmanager
def entered_autocasts(device: str) -> Iterator[list[Any]]:
    """Those that were meant to be on. One for a GPU turns itself off where there is none."""
    real: Any = torch.autocast.__enter__
    entered = []

    def enter(autocast: Any) -> Any:
        if autocast._enabled or autocast.device != device:
            entered.append(autocast)
        return real(autocast)

    torch.autocast.__enter__ = enter  # type: ignore[method-assign, assignment, unused-ignore]
    try:
        yield entered
    finally:
        torch.autocast.__enter__ = real  # type: ignore[method-assign]
