"""Reverse mode on the tape of `torch.autograd`, as against the transforms of `torch.func`."""

from typing import Any

import torch
from torch import Tensor

from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function


def needs_func() -> bool:
    """`torch.autograd` accepts more code, but cannot run under a compiler or a transform."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def tracked(arrays: Arrays) -> Arrays:
    """Each as a node of its own, so that an inner derivative is not confused with an outer one."""
    return tuple(
        _alias(array) if is_followed(array) else torch.nn.Parameter(array)
        for array in arrays  # a network expects that class
    )


def _alias(array: Tensor) -> Any:
    """A view would get a new node, and lose its earlier uses, when `max_norm` writes into it."""
    return torch.ops.aten._unsafe_view.default(array, array.shape)


def is_followed(array: Tensor) -> bool:
    """Whether an outer derivative is being taken through it."""
    return array.grad_fn is not None or isinstance(array, torch.nn.Parameter)


def pull_back(value: Any, leaves: Arrays, cotangent: Any = None, **options: bool) -> Arrays:
    if isinstance(value, tuple):
        live = [at for at, each in enumerate(value) if each.requires_grad]
        value, cotangent = [value[at] for at in live], [cotangent[at] for at in live]
    if not (value if isinstance(value, list) else value.requires_grad):  # it depends on none
        return tuple(torch.zeros_like(leaf) for leaf in leaves)
    return torch.autograd.grad(value, leaves, cotangent, materialize_grads=True, **options)


def backward_pass_for(value: Any) -> Function:
    """A reentrant checkpoint refuses `torch.autograd.grad`, or hides its parameters from it."""
    nodes, seen = [getattr(value, "grad_fn", None)], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if node.name() == "CheckpointFunctionBackward":
                return _accumulating_pull_back
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    return pull_back


def _accumulating_pull_back(value: Any, leaves: Arrays, cotangent: Any) -> Arrays:
    value.backward(cotangent)
    gradients = tuple(torch.zeros_like(x) if x.grad is None else x.grad for x in leaves)
    for leaf in leaves:
        leaf.grad = None
    return gradients
