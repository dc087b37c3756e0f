"""Lets the reference hear, and replace, what `detach`, `no_grad` and their like stop."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.utils import parametrizations
from torch.overrides import TorchFunctionMode

from gradmark.backends.parts.reference import Stopper
from gradmark.backends.torch import built_in_stops, implicit_draws, renormalising
from gradmark.backends.tracing import stack
from gradmark.backends.types import Arrays
from gradmark.problems.inputs import trees

_IN_PLACE = re.compile(r"(?!detach_|requires_grad_|t_|transpose_)[a-z]\w*_|__setitem__")


class _StopGradientHook(TorchFunctionMode):
    """A stop is any operation that makes an untracked float out of a tracked tensor."""

    def __init__(self, stopper: Stopper) -> None:
        super().__init__()
        self._stopper = stopper

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in implicit_draws.SAMPLERS and args and _is_tracked(args[0]):
            if func is torch._standard_gamma and not torch.is_grad_enabled():
                return func(self._stopper(args[0].detach().clone()), *args[1:], **kwargs)
            return implicit_draws.draw(func, self._stopper, *args, **kwargs)
        if renormalising.renormalises(func, kwargs) and _is_tracked(args[1]):
            renormalising.shorten_by_held_amounts(self._stopper, args[0], args[1], kwargs)
            kwargs = kwargs | {"max_norm": None}
        if func in built_in_stops.FORMS and _is_recorded(args, kwargs):
            return built_in_stops.FORMS[func](self._stopper, *args, **kwargs)
        if _writes_off_the_tape(func, args):
            return self._holding_the_change(func, args, kwargs)
        result = func(*args, **kwargs)
        if func is torch.Tensor.int and _is_in(parametrizations.__file__):
            return self._stopper(result)  # `orthogonal` stops the gradient of its signs by a cast
        # A gamma draw detaches its result only to keep that above zero.
        if func is torch.Tensor.detach and _is_in(torch.distributions.gamma.__file__):
            return result
        if func is torch.nn.functional.embedding and _is_tracked(result):
            return self._embedding(result, *args, **kwargs)
        if func in (torch.tensor, torch.as_tensor) and args and isinstance(args[0], list | tuple):
            return result  # it loses its elements' gradients too, but nobody means it to
        # Forward-mode AD is off only inside an autograd.Function, which has a rule of its own.
        if not (torch._C._is_fwd_grad_enabled() and _has_tracked(args, kwargs)):
            return result
        if type(result) in (tuple, list):
            return trees.map_leaves(self._heard, result)
        return self._heard(result)

    def _holding_the_change(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The gradient passes straight through what is written under `no_grad`."""
        target, before = args[0], args[0].detach().clone()
        result = func(*args, **kwargs)
        if target.shape == before.shape:
            change = self._stopper(target.detach() - before)
            target.copy_(torch.where(before.isfinite(), before + change, target))
        return result

    def _embedding(
        self,
        rows: Any,
        input: Any,
        weight: Any,
        padding_idx: int | None = None,
        scale_grad_by_freq: bool = False,
        **_: Any,
    ) -> Any:
        """PyTorch documents that a padding row gets no gradient, and how it scales the others'."""
        if padding_idx is None and not scale_grad_by_freq:
            return rows
        share = torch.ones_like(input, dtype=rows.dtype)
        if scale_grad_by_freq:
            share = share / torch.bincount(input.ravel())[input]
        if padding_idx is not None:
            share = share * (input != padding_idx % len(weight))
        held = self._stopper(rows.detach().clone(), list(stack()))  # forward mode ignores both
        return torch.lerp(held, rows, share[..., None])

    def _heard(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_floating_point() and not _is_tracked(value):
            return self._stopper(value.clone()).clone()  # the caller may write into it
        return self._stopper(value) if isinstance(value, float) else value


def _is_in(source_file: str) -> bool:
    return any(file == source_file for file, _ in stack())


def _is_recorded(args: Any, kwargs: Any) -> bool:
    """Whether autograd follows an operation on these."""
    return torch.is_grad_enabled() and _has_tracked(args, kwargs)


def _has_tracked(args: Any, kwargs: Any) -> bool:
    return any(map(_is_tracked, trees.leaves([args, kwargs])))


def _writes_off_the_tape(func: Any, args: Any) -> bool:
    """Into an intermediate result, under `no_grad`, and outside any autograd.Function."""
    if torch.is_grad_enabled() or not torch._C._is_fwd_grad_enabled():
        return False
    if not (args and isinstance(args[0], torch.Tensor) and args[0].is_floating_point()):
        return False
    if not _IN_PLACE.fullmatch(getattr(func, "__name__", "")):
        return False
    whole = args[0] if args[0]._base is None else args[0]._base
    return whole.grad_fn is not None


def _is_tracked(value: Any) -> bool:
    """Under `torch.func`, a wrapper hides whether the tensor inside it is."""
    functorch = torch._C._functorch
    while isinstance(value, torch.Tensor) and not value.requires_grad:
        if not functorch.is_functorch_wrapped_tensor(value):
            return False
        value = functorch.get_unwrapped(value)
    return isinstance(value, torch.Tensor)


@contextmanager
def stopping(stopper: Stopper | None, variables: Arrays) -> Iterator[None]:
    for variable in variables:  # always, since the loss may take a gradient itself
        variable.requires_grad_()
    if stopper is None:
        yield
    else:
        with _StopGradientHook(stopper):
            yield
