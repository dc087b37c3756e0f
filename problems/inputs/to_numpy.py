"""From inputs as people have them to NumPy arrays and static values. No framework is imported."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradmark.problems.errors import ProblemError


@dataclass(frozen=True)
class Network:
    """A `torch.nn.Module` among the inputs, apart from its numbers.

    Under the input's own name stand its trainable parameters, by name. Its frozen parameters and
    its buffers, which a call may change, stand under `state_name`.
    """

    module: Any
    state_name: str
    # Each place that holds a tensor: its dict, its key there, and the tensor's first name.
    slots: list[tuple[dict[str, Any], str, str]]


def is_network(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_tracked(leaf: Any) -> bool:
    """Whether it is a tensor that its author has asked PyTorch to track."""
    return (
        "torch" in sys.modules
        and isinstance(leaf, sys.modules["torch"].Tensor)
        and leaf.requires_grad
    )


def take_apart(name: str, module: Any) -> tuple[Network, dict[str, Any]]:
    """The network, and the two inputs that hold its numbers."""
    tensors = _tensors(module)
    trainable = {key: tensor for key, tensor in tensors.items() if tensor.requires_grad}
    state = {key: tensor for key, tensor in tensors.items() if key not in trainable}
    names = {id(tensor): key for key, tensor in tensors.items()}
    slots = [
        (held, key, names[id(tensor)])
        for part in module.modules()
        for held in (part._parameters, part._buffers)
        for key, tensor in held.items()
        if tensor is not None
    ]
    network = Network(module, f"{name}.state", slots)
    return network, {name: trainable, network.state_name: state}


def to_numpy(leaf: Any) -> Any:
    if isinstance(leaf, np.generic):
        return leaf.item()  # a np.float64, unlike a float, would drag float32 up to float64
    if is_network(leaf):
        if not _tensors(leaf):
            return leaf
        raise ProblemError(
            f"a {type(leaf).__name__} is nested in another input: return it under a name of its "
            f"own, or hold several in a torch.nn.ModuleDict"
        )
    if (torch := sys.modules.get("torch")) and isinstance(leaf, torch.Tensor):
        wide = leaf.double() if leaf.is_floating_point() else leaf  # NumPy has no bfloat16
        return wide.numpy(force=True) if leaf.layout == torch.strided else leaf
    if (jax := sys.modules.get("jax")) and isinstance(leaf, jax.Array):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        return np.asarray(leaf, float if jax.dtypes.issubdtype(leaf.dtype, np.floating) else None)
    return leaf


def _tensors(module: Any) -> dict[str, Any]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}
