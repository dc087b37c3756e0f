"""One call of the user's function, taken apart into leaves."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import jax
import numpy as np

from gradmark.acceleration.jax import trees

Function = Callable[..., Any]
HOST_FLOATS = float, np.floating


class Wrt(NamedTuple):
    """The arguments that a kernel gives the gradient for."""

    names: tuple[str, ...]
    positions: tuple[str, ...]  # the names of the positional arguments
    has_model: bool = False  # whether the function's own parameters are among them


class Leaf(NamedTuple):
    name: str  # such as "params['w']"
    is_variable: bool


@dataclass(frozen=True)
class Call:
    """A model that is called, or whose method is, counts as one more argument."""

    f: Function
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    leaves: list[Any]
    structure: Any
    is_rehearsal: bool = False  # whether what the function changes as it is traced is undone

    @classmethod
    def of(cls, f: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        return cls(f, args, kwargs, *trees.flattened((model_of(f), tuple(args), dict(kwargs))))

    def rebuilt(self, replaced: Mapping[int, Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The model, the arguments and the keywords, with other leaves at some positions."""
        leaves = [replaced.get(at, leaf) for at, leaf in enumerate(self.leaves)]
        model, args, kwargs = self.structure.unflatten(leaves)
        return model, args, kwargs

    def function_of(self, model: Any) -> Function:
        if model is None:
            return self.f
        f: Function = MethodType(self.f.__func__, model) if inspect.ismethod(self.f) else model
        return f

    def described(self, wrt: Wrt) -> list[Leaf]:
        """One for each leaf."""
        arguments = [("self", wrt.has_model, model_of(self.f))]
        for at, argument in enumerate(self.args):
            name = wrt.positions[at] if at < len(wrt.positions) else f"argument {at}"
            arguments.append((name, name in wrt.names, argument))
        arguments += [(key, key in wrt.names, self.kwargs[key]) for key in sorted(self.kwargs)]
        return [
            Leaf(name + jax.tree_util.keystr(path), is_wanted and _is_float(leaf))
            for name, is_wanted, argument in arguments
            for path, leaf in jax.tree.leaves_with_path(argument)
        ]


def model_of(f: Function) -> Any:
    """The tree that `f` is, or is a method of, if there is one."""
    owner = f.__self__ if inspect.ismethod(f) else f
    return None if jax.tree_util.all_leaves([owner]) else owner


def is_host_array(leaf: Any) -> bool:
    """A subclass, such as a masked array, means more than its numbers."""
    return type(leaf) is np.ndarray and leaf.dtype.kind in "biuf"


def fits_jax(leaf: Any) -> bool:
    """Whether it is an array of NumPy's that JAX can hold. Without x64, a large integer wraps."""
    if not is_host_array(leaf):
        return False
    if leaf.dtype.kind not in "iu" or not leaf.size:
        return True
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(leaf.dtype))
    return bool(limits.min <= leaf.min() and leaf.max() <= limits.max)


def is_host_number(leaf: Any) -> bool:
    """A whole number is none, as it is so often a length or a switch."""
    return is_host_array(leaf) or isinstance(leaf, HOST_FLOATS)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def as_plain_array(leaf: Any) -> Any:
    """A random key as its bits, which NumPy and a kernel can hold."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, jax.Array) or is_host_array(leaf):
        return bool(jax.numpy.issubdtype(leaf.dtype, np.floating))
    return isinstance(leaf, HOST_FLOATS)
