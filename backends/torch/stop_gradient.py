"""Lets the reference hear, and replace, what `detach`, `no_grad` and their like stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradmark.backends.adapter import Arrays, Stopper
from gradmark.backends.torch import implicit_draws, renormalising
from gradmark.backends.tracing import stack
from gradmark.problems.inputs import trees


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
        result = func(*args, **kwargs)
        if func is torch.Tensor.detach and _is_in_a_gamma_draw():
            return result
        if func is torch.nn.functional.embedding and _is_tracked(result):
            return self._embedding(result, *args, **kwargs)
        if func in (torch.tensor, torch.as_tensor) and args and isinstance(args[0], list | tuple):
            return result  # it loses its elements' gradients too, but nobody means it to
        # Forward-mode AD is off only inside an autograd.Function, which has a rule of its own.
        if not torch._C._is_fwd_grad_enabled() or not any(
            map(_is_tracked, trees.leaves([args, kwargs]))
        ):
            return result
        return (
            trees.map_leaves(self._heard, result)
            if type(result) in (tuple, list)
            else self._heard(result)
        )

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


def _is_in_a_gamma_draw() -> bool:
    """It detaches its result only to keep that above zero."""
    return any(file == torch.distributions.gamma.__file__ for file, _ in stack())


def _is_tracked(value: Any) -> bool:
    """Under `torch.func`, a wrapper hides whether the tensor inside it is."""
    functorch = torch._C._functorch
    while isinstance(value, torch.Tensor) and not value.requires_grad:
        value = (
            functorch.get_unwrapped(value) if functorch.is_functorch_wrapped_tensor(value) else None
        )
    return value is not None and isinstance(value, torch.Tensor)


@contextmanager
def stopping(stopper: Stopper | None, variables: Arrays) -> Iterator[None]:
    for variable in variables:  # always, since the loss may take a gradient itself
        variable.requires_grad_()
    if stopper is None:
        yield
    else:
        with _StopGradientHook(stopper):
            yield
