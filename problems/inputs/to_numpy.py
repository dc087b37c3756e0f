"""From inputs as people have them to NumPy arrays and static values. No framework is imported."""

import sys
from typing import Any

import numpy as np

from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs.networks import is_network, tensors_of


def is_tracked(leaf: Any) -> bool:
    """Whether it is a tensor that its author has asked PyTorch to track."""
    return (
        "torch" in sys.modules
        and isinstance(leaf, sys.modules["torch"].Tensor)
        and leaf.requires_grad
    )


def to_numpy(leaf: Any) -> Any:
    if isinstance(leaf, np.generic):
        return leaf.item()  # a np.float64, unlike a float, would drag float32 up to float64
    if is_network(leaf):
        if not tensors_of(leaf):
            return leaf
        raise ProblemError(
            f"a {type(leaf).__name__} is nested in another input: return it under a name of its "
            f"own, or hold several in a torch.nn.ModuleDict"
        )
    if (torch := sys.modules.get("torch")) and isinstance(leaf, torch.Tensor):
        is_half = leaf.is_floating_point() and leaf.element_size() < 4  # NumPy has no bfloat16
        wide = leaf.float() if is_half else leaf
        return wide.numpy(force=True) if leaf.layout == torch.strided else leaf
    if (jax := sys.modules.get("jax")) and isinstance(leaf, jax.Array):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        return np.asarray(leaf, float if jax.dtypes.issubdtype(leaf.dtype, np.floating) else None)
    return leaf
