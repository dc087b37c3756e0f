"""From inputs as people have them to NumPy arrays and static values. No framework is imported."""

import pickle
import sys
from typing import Any

import numpy as np

from gradmark.problems.definition import Inputs
from gradmark.problems.dtypes import DTYPES, HALF
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.networks import Network
from gradmark.problems.inputs.nnx_modules import NnxModule
from gradmark.problems.inputs.torch_modules import TorchModule

_DTYPE_OF_PARTS = {"complex64": "float32", "complex128": "float64"}


def kind_of_network(value: Any) -> type[Network] | None:
    return next((kind for kind in (TorchModule, NnxModule) if kind.is_one(value)), None)


def without_networks(inputs: Inputs) -> Inputs:
    """Each network is replaced by its trainable parameters, and the rest of it is added."""
    plain = dict(inputs)
    for name, value in inputs.items():
        if kind := kind_of_network(value):
            plain[name], plain[f"{name}.state"] = kind.arrays_of(value)
    return plain


def networks_among(inputs: Inputs) -> dict[str, Network]:
    networks = {}
    for name, value in inputs.items():
        if kind := kind_of_network(value):
            try:
                networks[name] = kind.of(name, value)
            except (pickle.PicklingError, TypeError) as error:
                raise ProblemError(
                    f"{name} cannot be sent to a worker ({error}): leave that part out"
                ) from error
    return networks


def is_tracked(leaf: Any) -> bool:
    """Whether it is a tensor that its author has asked PyTorch to track."""
    return (
        "torch" in sys.modules
        and isinstance(leaf, sys.modules["torch"].Tensor)
        and leaf.requires_grad
    )


def is_key(leaf: Any) -> bool:
    """Whether it is one of JAX's typed random keys, which NumPy cannot hold."""
    jax = sys.modules.get("jax")
    return (
        jax is not None
        and isinstance(leaf, jax.Array)
        and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    )


def float_dtype(leaf: Any) -> str | None:
    """Of any framework's array of floats. A complex one has that of its parts."""
    dtype = getattr(leaf, "dtype", "")
    name = str(getattr(dtype, "name", dtype)).rpartition(".")[2]
    name = _DTYPE_OF_PARTS.get(name, name)
    return name if name in DTYPES and hasattr(leaf, "shape") else None


def with_floats_as_arrays(tree: trees.Tree) -> trees.Tree:
    """Those in an Equinox model are settings, such as a dropout rate, and stay as they are."""

    def convert(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, float | complex) else leaf

    if equinox := sys.modules.get("equinox"):
        parts = sys.modules["jax"].tree.leaves(tree, lambda it: isinstance(it, equinox.Module))
        models = [each for each in parts if isinstance(each, equinox.Module)]
        if any(map(float_dtype, trees.leaves(models))):
            return tree
    return trees.map_leaves(convert, tree)


def to_numpy(leaf: Any) -> Any:
    if isinstance(leaf, np.generic):
        return leaf.item()  # a np.float64, unlike a float, would drag float32 up to float64
    if TorchModule.is_one(leaf):
        raise ProblemError(
            f"a {type(leaf).__name__} is nested in another input: make it an input of its "
            f"own, or hold several in a torch.nn.ModuleDict"
        )
    is_half = float_dtype(leaf) in HALF
    if (torch := sys.modules.get("torch")) and isinstance(leaf, torch.Tensor):
        wide = leaf.float() if is_half else leaf
        return wide.numpy(force=True) if leaf.layout == torch.strided else leaf
    if (tf := sys.modules.get("tensorflow")) and isinstance(leaf, (tf.Tensor, tf.Variable)):
        return np.array(leaf, np.float32 if is_half else None)
    is_jax = (jax := sys.modules.get("jax")) and isinstance(leaf, jax.Array) and not is_key(leaf)
    if is_jax or isinstance(leaf, np.ndarray):
        return np.asanyarray(leaf, np.float32 if is_half else None)
    return leaf
