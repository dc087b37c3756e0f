"""Arrays under `wrt` that a gradient would leave out, as they lie in an object that is no tree."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from gradmark.problems.errors import WrtError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.nnx_modules import NnxModule
from gradmark.problems.inputs.to_numpy import float_dtype, is_tracked, to_numpy
from gradmark.problems.inputs.torch_modules import TorchModule

# Their objects are functions, or optimisers whose arrays nobody differentiates for.
_MACHINERY = ("jax.", "jaxlib.", "torch.optim.", "torch.amp.", "logging.")
_WITHOUT_DATA = (str, bytes, int, float, complex, np.generic, type, ModuleType, FunctionType)


def require_nothing_hidden(name: str, value: Any) -> None:
    if TorchModule.is_one(value):
        _require_registered_parameters(name, value)
    elif not NnxModule.is_one(value):
        for path, leaf in trees.with_paths(name, value):
            _require_plain_leaf(path, leaf)


def _require_plain_leaf(path: str, leaf: Any) -> None:
    leaf = to_numpy(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype != object:
        return
    for place, _ in _float_arrays(path, leaf):
        raise WrtError(
            f"the gradient would leave out the floats in {place}, since gradmark cannot take a "
            f"{type(leaf).__name__} apart: hold dense arrays in a dict, a list or a registered "
            f"pytree, or move it to an input that wrt does not name"
        )


def _require_registered_parameters(name: str, module: Any) -> None:
    """`backward` reaches a layer in a plain list, but `parameters` does not."""
    known = [*module.modules(), *module.parameters(), *module.buffers()]
    for prefix, part in module.named_modules(prefix=name):
        # PyTorch keeps its own books under private names.
        public = {key: held for key, held in vars(part).items() if not key.startswith("_")}
        for key, held in public.items():
            for place, array in _float_arrays(f"{prefix}.{key}", held, known):
                if is_tracked(array) and array.is_leaf:
                    raise WrtError(
                        f"the gradient would leave out {place}, which requires one but is not "
                        f"among {name}.parameters(): use torch.nn.Parameter and "
                        f"torch.nn.ModuleList, or call requires_grad_(False) on it"
                    )


def _float_arrays(path: str, value: Any, known: Any = ()) -> Iterator[tuple[str, Any]]:
    """Those that it is or holds, nearest first, with the expressions that reach them."""
    waiting, seen = deque([(path, value)]), {id(each): each for each in known}
    while waiting:
        path, value = waiting.popleft()
        if id(value) in seen or isinstance(value, _WITHOUT_DATA):
            continue
        seen[id(value)] = value
        if _is_of_floats(value):
            yield path, value
        else:
            waiting += ((path + step, part) for step, part in _parts(value))


def _is_of_floats(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        return any(each.kind in "fc" for each in value.dtypes)
    # Asked of the class, since some objects answer to any name.
    return hasattr(type(value), "shape") and float_dtype(value) is not None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if f"{kind.__module__}.".startswith(_MACHINERY):
        return
    if TorchModule.is_one(value):
        yield from ((f".{name}", tensor) for name, tensor in value.named_parameters())
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from ((f"[{at}]", part) for at, part in enumerate(value))
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from ((f".flat[{at}]", part) for at, part in enumerate(value.flat))
    elif isinstance(value, partial):
        yield from ((".args", value.args), (".keywords", value.keywords))
    if hasattr(value, "__dict__"):
        yield from ((f".{name}", part) for name, part in vars(value).items())
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(value, name):
                yield f".{name}", slot.__get__(value)
