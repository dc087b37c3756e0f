"""Whether a derived file's inputs are of the kind that its kernels were made for."""

import hashlib
import inspect
import itertools
import sys
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_AGAIN = "derive the rule again for these inputs"
_PLAIN = (bool, int, float, str)
_FLOAT_NAMES = ("float64", "float32", "float16", "bfloat16")
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def description(value: Any) -> str:
    """Of a value that is compiled in. Equal descriptions mean that it behaves the same."""
    if isinstance(value, np.generic | np.ndarray) and not value.shape:
        value = value.item()
    if isinstance(value, float) and value and value.is_integer():
        value = int(value)
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return ascii(value)
    parts = _parts(value)
    if isinstance(parts, str):
        return parts
    text = ", ".join(map(description, parts))
    return f"a {type(value).__name__} ({hashlib.sha256(text.encode()).hexdigest()[:16]})"


def _parts(value: Any) -> str | list[Any]:
    if isinstance(value, list | tuple):
        return [*value]
    if isinstance(value, dict):
        return [*value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(description, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType | np.ufunc):
        return value.__name__
    if isinstance(value, type):  # its fields and settings are compared beside it
        return value.__qualname__
    if callable(value) and hasattr(value, "__qualname__"):
        function = inspect.unwrap(value)
        if "<" not in value.__qualname__ or not isinstance(function, FunctionType):
            return f"{value.__qualname__} of {_home(value)}"
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        others = [each for each in cells if each is not value]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, others]
    reduced = value.__reduce_ex__(2)  # what pickle would keep of it
    if isinstance(reduced, str):
        return reduced
    return [[*each] if hasattr(each, "__next__") else each for each in reduced]


def _home(function: Any) -> str:
    """The name of its file, since its module has another name when that is run as a script."""
    module = getattr(function, "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).name if file else module


def flattened(node: Any) -> Any:
    """The children of a class that is registered with JAX, and its structure."""
    import jax

    return jax.tree_util.tree_flatten(node, is_leaf=lambda each: each is not node)


def check_names(inputs: Any, needed: list[str], known: list[str]) -> None:
    for name in needed:
        if name not in inputs:
            raise ValueError(f"the input {name} is missing")
    for name in inputs:
        if name not in known:
            raise ValueError(f"the rule was derived without an input {name}: {_AGAIN}")


def check_value(path: str, value: Any, expected: str) -> None:
    """An array or a tracer is never taken for a number, as its gradient would be lost."""
    is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    if is_foreign or _is_tracer(value) or description(value) != expected:
        raise ValueError(
            f"{path} = {expected} is compiled in: derive the rule again for another value, "
            f"or with an array in its place"
        )


def _is_tracer(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


def check_sequence(path: str, value: Any, count: int, fields: list[str] | None = None) -> None:
    if not isinstance(value, list | tuple) or len(value) != count:
        raise ValueError(f"{path} should be a sequence of {count}: {_AGAIN}")
    if fields is not None and [*getattr(value, "_fields", ())] != fields:
        raise ValueError(f"{path} should be a named tuple of {fields}: {_AGAIN}")


def check_dict(path: str, value: Any, keys: list[Any], is_ordered: bool) -> None:
    if not isinstance(value, dict) or {*value} != {*keys}:
        raise ValueError(f"{path} should be a dict with the keys {keys}: {_AGAIN}")
    if is_ordered and [*value] != keys:
        raise ValueError(f"the loss takes the keys of {path} in turn, so give them as {keys}")


def node_description(node: Any) -> str:
    """Of a class that is registered with JAX: all but its children."""
    children, structure = flattened(node)
    return description([structure.node_data(), len(children)])


def check_node(path: str, value: Any, name: str, expected: str) -> None:
    if node_description(value) != expected:
        raise ValueError(f"{path} should be a {name} with the same fields and settings: {_AGAIN}")


def module_settings(module: Any) -> list[str]:
    """Of each part of a PyTorch module, what decides a call besides its tensors."""
    found = []
    for path, part in module.named_modules():
        hooks = [len(getattr(part, name)) for name in _MODULE_HOOKS]
        attributes = [
            f"{key}={description(value)}"
            for key, value in vars(part).items()
            if isinstance(value, _PLAIN) or not (key[0] == "_" or hasattr(value, "__dlpack__"))
        ]
        found.append(f"{path}: {type(part).__name__}, {', '.join(sorted(attributes))}, {hooks}")
    return found


def opened_module(
    path: str, value: Any, trainable: list[str], settings: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A PyTorch module's trainable parameters, and its other tensors. A dict is only the former."""
    if not hasattr(value, "named_modules"):
        return value, {}
    if (found := module_settings(value)) != settings:
        pairs = itertools.zip_longest(found, settings)
        ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
        raise ValueError(f"{path} has the part ({ours}) in place of ({theirs}): {_AGAIN}")
    state = dict(value.named_parameters()) | dict(value.named_buffers())
    return {name: state.pop(name) for name in trainable if name in state}, state


def without_autograd(array: Any) -> Any:
    return array.detach().numpy() if hasattr(array, "requires_grad") else array


def check_array(path: str, value: Any, dtype: str, is_exact: bool) -> None:
    """Unless it `is_exact`, floats may stand in for floats, and integers for integers."""
    if isinstance(value, np.ma.MaskedArray | np.matrix):
        raise ValueError(f"{path} is a {type(value).__name__}: give a plain array")
    if type(value) in (int, float) and dtype.startswith("float"):
        return
    name = _dtype_name(value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype)
    if name == dtype:
        return
    if is_exact or _family(name) != _family(dtype):
        raise ValueError(f"{path} is of {name}, and should be of {dtype}: cast it, or {_AGAIN}")
    if _family(name) == "int" and not _is_tracer(value) and not np.can_cast(name, dtype):
        numbers, limits = np.asarray(value), np.iinfo(dtype)
        if numbers.size and not limits.min <= numbers.min() <= numbers.max() <= limits.max:
            raise ValueError(f"{path} has integers that do not fit in {dtype}: {_AGAIN}")


def widest_float(arrays: list[Any], otherwise: str) -> str:
    """The dtype to which their floats promote. Python's own numbers take no part in that."""
    names = {_dtype_name(each.dtype) for each in arrays if hasattr(each, "dtype")}
    if {"float16", "bfloat16"} <= names:
        names.add("float32")
    return next((each for each in _FLOAT_NAMES if each in names), otherwise)


def in_dtype_of(array: Any, gradient: Any) -> Any:
    return np.asarray(gradient, getattr(array, "dtype", None))


@cache
def _dtype_name(dtype: Any) -> str:
    """It is kept, because NumPy takes microseconds over it."""
    return str(dtype).removeprefix("torch.")


def _family(dtype: str) -> str:
    return dtype.lstrip("u").replace("bfloat", "float").rstrip("0123456789")
