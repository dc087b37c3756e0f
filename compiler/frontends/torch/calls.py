"""The few calls that must be caught in Python, before PyTorch turns them into ATen operations."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.calls import is_keeping
from gradmark.compiler.frontends.torch import constants, requirements, sizes
from gradmark.compiler.frontends.torch.recording import Recording
from gradmark.compiler.frontends.torch.traced import Traced

Function = Callable[..., Any]


class Calls(TorchFunctionMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording
        self._last_picked: tuple[Any, ...] = ()  # a tensor, a key, and what that has picked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = _CAUGHT.get(func)
        if own is None:
            return func(*args, **(kwargs or {}))
        with self._recording.failures:
            return own(self, func, *args, **(kwargs or {}))

    def get_item(self, func: Function, tensor: Any, key: Any) -> Any:
        """PyTorch would ask an index with no axes for its number."""
        picks, rest = self._split(tensor, key)
        if not picks:
            return func(tensor, key)
        part = torch.ops.aten.index(tensor, picks)
        if self._recording.owns(part):  # in PyTorch it is a view, and here a copy
            self._join(part, tensor)
        found = func(part, rest)
        self._last_picked = tensor, key, found
        return found

    def set_item(self, func: Function, tensor: Any, key: Any, value: Any) -> None:
        picks, rest = self._split(tensor, key)
        if not picks:
            func(tensor, key, value)
            return
        is_last = [*map(id, self._last_picked)] == [id(tensor), id(key), id(value)]
        if is_last and self._recording.owns(tensor) and self._recording.owns(value):
            # This ends `x[i] += y`, and brings x up to date with the write to the copy of x[i].
            tensor.alias.memory.writes_seen = value.alias.memory.writes_seen
        part = torch.ops.aten.index(tensor, picks)
        func(part, rest, value)
        torch.ops.aten.index_put_(tensor, picks, part)

    def _split(self, tensor: torch.Tensor, key: Any) -> tuple[list[Any], tuple[Any, ...]]:
        """By axis, the indices that are single numbers not yet known; and the rest of the key."""
        keys = key if isinstance(key, tuple) else (key,)
        if not any(map(self._is_unknown_number, keys)):
            return [], keys
        picks, rest = list[Any](), []
        for each in keys:
            if self._is_unknown_number(each):
                picks.append(each.long())
                continue
            rest.append(each)
            count = tensor.ndim - sum(map(_axes_taken, keys)) if each is ... else _axes_taken(each)
            picks += [None] * count
        return picks, tuple(rest)

    def _is_unknown_number(self, key: Any) -> bool:
        if not self._recording.owns(key) or key.ndim or key.dtype in _MASKS:
            return False
        return key.alias.memory.value.kind == "int" and not constants.is_constant(key.alias.read())

    def _join(self, copy: Traced, source: torch.Tensor) -> None:
        """For a copy that PyTorch may not have made."""
        memory = copy.alias.memory
        memory.group = self._recording.alias_of(source).memory.group
        memory.writes_seen = memory.group.writes

    def contiguous(self, func: Function, tensor: Any, **options: Any) -> Any:
        """Every traced tensor claims to be contiguous already."""
        if not self._recording.owns(tensor):
            return func(tensor, **options)
        memory_format = options.get("memory_format", torch.contiguous_format)
        is_row_major = memory_format == torch.contiguous_format
        if is_row_major and tensor.alias.is_contiguous():
            return tensor
        copy = tensor.clone(memory_format=memory_format)
        if not (is_row_major and tensor.alias.has_known_strides()):
            self._join(copy, tensor)
        return copy

    def is_contiguous(self, func: Function, tensor: Any, **options: Any) -> bool:
        is_claimed: bool = func(tensor, **options)
        return is_claimed and (not self._recording.owns(tensor) or tensor.alias.is_contiguous())

    def ravel(self, func: Function, tensor: Any) -> Any:
        return func(self.contiguous(torch.Tensor.contiguous, tensor))

    def new_tensor(self, func: Function, data: Any, *args: Any, **options: Any) -> Any:
        """`torch.tensor` would ask each tensor in a list for its number."""
        if not (isinstance(data, list | tuple) and _holds_a_traced_tensor(data)):
            return func(data, *args, **options)
        with torch.no_grad():
            stacked = _stacked(data)
        return torch.as_tensor(stacked, dtype=options.get("dtype")).requires_grad_(
            options.get("requires_grad", False)
        )

    def one_hot(self, func: Function, tensor: Any, num_classes: int = -1) -> Any:
        """While it is traced, PyTorch leaves out its test of the classes."""
        if self._recording.owns(tensor) and num_classes >= 0:
            classes = tensor.alias.read()
            is_in_range = (classes >= 0) & (classes < sizes.from_torch(num_classes))
            requirements.require(is_in_range, "a class of one_hot is out of range")
        return func(tensor, num_classes)

    def fill_diagonal(
        self, func: Function, tensor: Any, fill_value: Any, wrap: bool = False
    ) -> Any:
        """PyTorch would find the diagonal by strides."""
        if tensor.ndim != 2 or (wrap and tensor.shape[0] > tensor.shape[1] + 1):
            refusals.refuse("fill_diagonal_ that wraps, or of other than two axes")
        tensor.diagonal().fill_(fill_value)
        return tensor

    def batch_norm(
        self, func: Function, x: Any, running_mean: Any, running_var: Any, **options: Any
    ) -> Any:
        """ATen updates the statistics unseen, so for a translation that is done here."""
        if not (is_keeping() and options["training"] and running_mean is not None):
            return func(x, running_mean, running_var, **options)
        data, axes = x.detach(), [0, *range(2, x.ndim)]
        for running, new in (running_mean, data.mean(axes)), (running_var, data.var(axes)):
            running.add_(new - running, alpha=options["momentum"])
        return func(x, None, None, **options)

    def with_info(self, func: Function, *args: Any, **options: Any) -> Any:
        """A kernel raises where `info` is not zero, as a distribution's test does too."""
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if not (options.get("check_errors") or "torch.distributions.constraints" in callers):
            refusals.refuse(f"PyTorch's {func.__name__}, unless it has check_errors=True")
        return func(*args, **options)

    def on_real_numbers(self, func: Function, *args: Any, **kwargs: Any) -> Any:
        with torch._C._DisableTorchDispatch():
            return func(*args, **kwargs)

    def backward(self, *_: Any, **__: Any) -> NoReturn:
        refusals.refuse(
            "a call of backward() inside the function, unless it is torch.autograd.grad"
        )

    def set_data(self, *_: Any) -> NoReturn:
        refusals.refuse("an assignment to a tensor's .data")


_MASKS = (torch.bool, torch.uint8)
_CAUGHT: dict[Any, Function] = {
    torch.Tensor.__getitem__: Calls.get_item,
    torch.Tensor.__setitem__: Calls.set_item,
    torch.Tensor.contiguous: Calls.contiguous,
    torch.Tensor.is_contiguous: Calls.is_contiguous,
    torch.Tensor.ravel: Calls.ravel,
    torch.ravel: Calls.ravel,
    torch.tensor: Calls.new_tensor,
    torch.as_tensor: Calls.new_tensor,
    torch.nn.functional.one_hot: Calls.one_hot,
    torch.nn.functional.batch_norm: Calls.batch_norm,
    torch.Tensor.fill_diagonal_: Calls.fill_diagonal,
    torch.linalg.cholesky_ex: Calls.with_info,
    torch.linalg.inv_ex: Calls.with_info,
    torch.linalg.solve_ex: Calls.with_info,
    torch.Tensor.numpy: Calls.on_real_numbers,
    torch.Tensor.tolist: Calls.on_real_numbers,
    torch.Tensor.__array__: Calls.on_real_numbers,
    torch.Tensor.backward: Calls.backward,
    torch.autograd.backward: Calls.backward,
    vars(torch._C.TensorBase)["data"].__set__: Calls.set_data,
}


def _axes_taken(key: Any) -> int:
    if key is None or key is ... or isinstance(key, bool):
        return 0
    if isinstance(key, int | slice | torch.SymInt):
        return 1
    with torch._C._DisableTorchDispatch():
        index = key if isinstance(key, torch.Tensor) else torch.tensor(key)
    return index.ndim if index.dtype in _MASKS else 1


def _holds_a_traced_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_a_traced_tensor, data))
    return isinstance(data, Traced)


def _stacked(data: Sequence[Any] | torch.Tensor | float) -> torch.Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([*map(_stacked, data)])
    return torch.as_tensor(data).reshape(())
