"""`torch.autograd.Function`, whose own `backward` gives the gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import _SingleLevelFunction
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gradmark.compiler.arrays import rules, symbolic, tensors
from gradmark.compiler.arrays.tensors import Tensor
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.torch import requirements
from gradmark.compiler.frontends.torch.recording import Recording

_CHECKPOINT = "torch.utils.checkpoint"


@contextmanager
def following(recording: Recording) -> Iterator[None]:
    """`Function.apply` calls that of its base class, even if it was looked up long before."""
    enter = saved_tensors_hooks.__enter__

    def is_here() -> bool:
        """Another thread may use PyTorch meanwhile."""
        return recording in _get_current_dispatch_mode_stack()

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if is_here():
            with recording.failures:
                return _applied(recording, cls, args, kwargs)
        return super(_SingleLevelFunction, cls).apply(*args, **kwargs)

    def enter_hooks(hooks: saved_tensors_hooks) -> Any:
        is_harmless = isinstance(hooks, save_on_cpu) or type(hooks).__module__ == _CHECKPOINT
        if is_here() and not is_harmless:
            with recording.failures:
                tensors.refuse("hooks on the tensors that autograd saves")
        return enter(hooks)

    with (
        patch.object(_SingleLevelFunction, "apply", classmethod(apply), create=True),
        patch.object(saved_tensors_hooks, "__enter__", enter_hooks),
    ):
        yield


def _applied(recording: Recording, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = [*args, *kwargs.values()]
    owners = {
        at: recording.read(each)
        for at, each in enumerate(given)
        if recording.owns(each) and each.requires_grad
    }
    if owners and cls.__module__ == _CHECKPOINT:  # which changes only what is kept in memory
        function, _preserves_random_state, *operands = args
        return function(*operands)
    if owners and cls.__name__ == "BackwardHookFunction":
        tensors.refuse("a module's backward hook")
    returned = super(_SingleLevelFunction, cls).apply(*args, **kwargs)
    results = returned if isinstance(returned, tuple) else (returned,)
    nodes = (each.own_grad_fn() for each in results if recording.owns(each) and each.requires_grad)
    node = next((it for it in nodes if isinstance(it, cls._backward_cls)), None)
    if node is None:
        return returned
    outputs = {
        at: each
        for at, each in enumerate(results)
        if recording.owns(each) and each.own_grad_fn() is node
    }
    values = [rules.held(each.alias.read()) for each in outputs.values()]
    moving = {at: x for at, x in owners.items() if x.moves}
    if moving:
        pairs = zip(outputs, values, strict=True)
        placeholders = {at: rules.placeholder(x.shape, x.dtype) for at, x in pairs}
        pulled = _pulled(recording, cls.__name__, node, results, placeholders, moving)
        values = rules.from_cotangents(cls.__name__, values, [*placeholders.values()], pulled)
    for output, value in zip(outputs.values(), values, strict=True):
        output.alias.attach(value)
    return returned


def _pulled(
    recording: Recording,
    name: str,
    node: Any,
    results: Sequence[Any],
    placeholders: dict[int, Tensor],
    owners: dict[int, Tensor],
) -> list[tuple[Tensor, Tensor]]:
    """Each cotangent that `backward` gives, with its argument. Both dicts are by position."""

    def cotangent_for(at: int, result: Any) -> Any:
        if at in placeholders:
            return recording.new(placeholders[at])
        return torch.zeros_like(result) if isinstance(result, torch.Tensor) else None

    try:
        with torch.no_grad(), requirements.collecting() as breaches:
            returned = node.apply(*(cotangent_for(at, it) for at, it in enumerate(results)))
            gradients = returned if isinstance(returned, tuple | list) else (returned,)
            found = {at: recording.read(it) for at, it in enumerate(gradients) if it is not None}
    except UnsupportedError as error:
        cause = str(error).removeprefix(tensors.REFUSAL).removesuffix(tensors.REMEDY)
        rules.refuse(name, f"as it has {cause}")
    if breaches:
        rules.refuse(name, "which tests its numbers")
    if len(gradients) <= max(owners):
        raise RuntimeError(f"{name}.backward returns too few gradients")
    return [(_summed_like(found[at], x), x) for at, x in owners.items() if at in found]


def _summed_like(cotangent: Tensor, x: Tensor) -> Tensor:
    """Autograd sums a gradient over the axes along which its argument could be broadcast."""
    extra = cotangent.ndim - x.ndim
    if extra >= 0 and not symbolic.shapes_agree(cotangent.shape, x.shape):
        ones = [extra + at for at, length in enumerate(x.shape) if symbolic.agree(length, 1)]
        cotangent = tensors.reduce("sum", cotangent, [*range(extra), *ones]).reshape(x.shape)
    return tensors.cast(cotangent, x.dtype)
