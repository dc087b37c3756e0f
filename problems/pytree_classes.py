"""Classes that are registered with JAX reach another process as the same trees, or not at all.

A pickle holds no registration. So each is sent along with its class, and the pickle ends with
the children that its objects had, which the process that loads it compares with what it sees.
"""

import contextlib
import dataclasses
import gc
import importlib
import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from types import ModuleType, NoneType
from typing import Any

from gradmark.problems.errors import ProblemError

_CONTAINERS = (dict, list, tuple, NoneType, OrderedDict, defaultdict)
_REGISTER_THEIR_OWN = ("jax", "jaxlib", "equinox", "flax")  # and those that inherit from them
_REMEDY = "define and register the class in a module that the script imports"

Registration = Callable[[type], Any]
Outline = list[tuple[Any, tuple[int, ...] | None]]  # each child's key, and an array's shape

_seen_keys: dict[type, list[tuple[Any, list[Any]]]] = {}  # with the static data that they go with


class Manifest:
    """The registered classes in one pickle, and their objects. It is pickled last."""

    def __init__(self) -> None:
        self._imported: dict[type, Registration] = {}
        self._nodes: list[tuple[Any, Outline]] = []

    @cached_property
    def _registered(self) -> dict[type, list[Any]]:
        return _registry()

    def note_object(self, value: Any) -> None:
        kind = type(value)
        if kind in _CONTAINERS or _tools().all_leaves([value]):
            return
        if isinstance(value, tuple) and kind not in self._registered:
            return  # a named tuple is a tree in every process
        with contextlib.suppress(Exception):  # what cannot be flattened here is no input
            self._nodes.append((value, _outline(value)))

    def note_imported_class(self, kind: type) -> None:
        """The script may have registered a class that it did not define."""
        packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
        if packages.isdisjoint(_REGISTER_THEIR_OWN) and kind in self._registered:
            self._imported[kind] = _registration(kind, self._registered[kind])

    def with_registration(self, kind: type, reduced: Any) -> Any:
        """cloudpickle sends a script's class empty, and fills it in afterwards.

        Equinox and Flax register a class as they make it, so it must have its fields by then. A
        class that a decorator or a call registered is registered once it is filled.
        """
        if kind not in self._registered:
            return reduced
        make, arguments, state, _, _, set_state = reduced
        if dataclasses.is_dataclass(kind):
            make, arguments = _with_fields, (make, arguments, _own_fields(kind))
        filling = set_state, state, _registration(kind, self._registered[kind])
        return make, arguments, filling, None, None, _fill

    def __reduce__(self) -> Any:
        return _check, (dict(self._imported), list(self._nodes))


def _tools() -> ModuleType:
    return importlib.import_module("jax.tree_util")


def _registry() -> dict[type, list[Any]]:
    """For each class, the two functions or the fields' names that it was registered with.

    JAX has no call that returns them, but its registry lists them for the garbage collector,
    each after its class. If that ever changes, `_check` refuses the classes that were missed.
    """
    entries: dict[type, list[Any]] = {}
    parts: list[Any] = []
    registry = _tools().default_registry
    for each in gc.get_referents(registry):
        if isinstance(each, type):
            parts = entries[each] = []
        else:
            parts.append(each)
    return {kind: parts for kind, parts in entries.items() if kind not in _CONTAINERS}


def _registration(kind: type, parts: list[Any]) -> Registration:
    if all(isinstance(each, str) for each in parts):
        count = _data_field_count(kind, parts)
        return partial(_register_fields, parts[:count], parts[count:])
    flatten, unflatten = parts
    return partial(_register_functions, flatten, unflatten)


def _data_field_count(kind: type, names: list[str]) -> int:
    """The fields that hold data come first, and an object of placeholders shows how many."""
    try:
        sample: Any = object.__new__(kind)
        for name in names:
            object.__setattr__(sample, name, None)
    except (TypeError, AttributeError):  # so it is made as JAX makes it
        sample = kind(**dict.fromkeys(names))
    return len(_outline(sample))


def _register_fields(data: list[str], static: list[str], kind: type) -> None:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    dropped = [each.name for each in fields if each.name not in (*data, *static)]
    _tools().register_dataclass(kind, data, static, dropped)


def _register_functions(flatten: Any, unflatten: Any, kind: type) -> None:
    _seen_keys[kind] = []
    _tools().register_pytree_with_keys(kind, partial(_with_keys, flatten), unflatten, flatten)


def _with_keys(flatten: Any, node: Any) -> Any:
    """The registry does not list the function that names children, so their names are sent."""
    children, static = flatten(node)
    children = list(children)
    fitting = [each for each in _seen_keys[type(node)] if len(each[1]) == len(children)]
    for other, keys in fitting:
        with contextlib.suppress(ValueError):  # static data may hold arrays
            if other is static or other == static:
                return list(zip(keys, children, strict=True)), static
    if hasattr(node, "tree_flatten_with_keys"):
        return node.tree_flatten_with_keys()
    if fitting:
        return list(zip(fitting[0][1], children, strict=True)), static
    return [(_tools().FlattenedIndexKey(at), child) for at, child in enumerate(children)], static


def _own_fields(kind: type) -> dict[str, dict[str, Any]]:
    """The metadata of each field that it does not inherit."""
    bases = filter(dataclasses.is_dataclass, kind.__mro__[1:])
    inherited = [each for base in bases for each in dataclasses.fields(base)]
    return {it.name: dict(it.metadata) for it in dataclasses.fields(kind) if it not in inherited}


def _with_fields(make: Callable[..., type], arguments: Any, metadata: dict[str, Any]) -> type:
    metaclass, name, bases, members, *rest = arguments
    fields = {key: dataclasses.field(metadata=it, kw_only=True) for key, it in metadata.items()}
    members = members | fields | {"__annotations__": dict.fromkeys(fields, Any)}
    kind = make(metaclass, name, bases, members, *rest)
    for key, field in fields.items():
        if vars(kind).get(key) is field:  # no base has made a dataclass of it
            delattr(kind, key)
    return kind


def _fill(kind: type, filling: Any) -> None:
    set_state, state, register = filling
    set_state(kind, state)
    if kind not in _registry():
        register(kind)


def _one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """Its children with their keys, and its structure."""
    visits = itertools.count()
    keyed, structure = _tools().tree_flatten_with_path(node, lambda _: next(visits) > 0)
    return [(path[0], child) for path, child in keyed if path], structure


def _outline(node: Any) -> Outline:
    arrays = importlib.import_module("jax").Array, importlib.import_module("numpy").ndarray
    children, _ = _one_level(node)
    return [(key, child.shape if isinstance(child, arrays) else None) for key, child in children]


def _check(imported: dict[type, Registration], nodes: list[tuple[Any, Outline]]) -> None:
    for kind, register in imported.items():
        if kind not in _registry():
            register(kind)
    for node, outline in nodes:
        if type(node) in _seen_keys:
            _remember_keys(node, [key for key, _ in outline])
        if _tools().all_leaves([node]) or _outline(node) != outline:
            raise ProblemError(
                f"a {type(node).__name__} reaches a worker with other leaves than it had "
                f"({_listed(_outline(node))} for {_listed(outline)}): {_REMEDY}"
            )


def _remember_keys(node: Any, keys: list[Any]) -> None:
    _, static = _one_level(node)[1].node_data()
    seen = _seen_keys[type(node)]
    with contextlib.suppress(ValueError):  # static data may hold arrays
        if (static, keys) in seen:
            return
    seen.append((static, keys))


def _listed(outline: Outline) -> str:
    named = (str(key) if shape is None else f"{key} of shape {shape}" for key, shape in outline)
    return ", ".join(named) or "none"
