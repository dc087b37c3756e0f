"""The kinds of object that a function may read, told from their classes without running code."""

import collections
import contextvars
import functools
import io
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from gradmark.acceleration.state import origins
from gradmark.acceleration.state.origins import Origin

MISSING: Any = object()
_IS_HEAP_TYPE, _DISALLOWS_INSTANCES = 1 << 9, 1 << 7  # in a class's __flags__


class Kind(Enum):
    VALUE = auto()  # immutable, and compared with ==
    ARRAY = auto()  # of a framework
    NUMPY = auto()
    MAPPING = auto()
    SEQUENCE = auto()
    SET = auto()
    INSTANCE = auto()
    CLASS = auto()
    MODULE = auto()
    FUNCTION = auto()
    BUNDLE = auto()  # a few other objects under fixed names, as a bound method is
    REFERENCE = auto()  # gives one other object
    MEMO = auto()  # of functools.cache
    NATIVE = auto()  # has no state that a function could read, so it is compared with `is`
    GENERATOR = auto()  # of random numbers
    CHANNEL = auto()  # harmless to hold, and watched for calls instead
    ITERATOR = auto()
    OPAQUE = auto()


BUNDLES: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
MAPPINGS = (collections.OrderedDict, dict, types.MappingProxyType)
SEQUENCES = (list, tuple, collections.deque)
_VALUES = (type(None), type(...), int, float, complex, str, bytes, range, np.generic, np.dtype)
_BY_CLASS: list[tuple[Any, Kind]] = [
    ((*_VALUES, Enum), Kind.VALUE),
    (type, Kind.CLASS),
    (types.ModuleType, Kind.MODULE),
    (types.FunctionType, Kind.FUNCTION),
    (tuple(BUNDLES), Kind.BUNDLE),
    (MAPPINGS, Kind.MAPPING),
    (SEQUENCES, Kind.SEQUENCE),
    ((set, frozenset), Kind.SET),
    ((weakref.ref, contextvars.ContextVar), Kind.REFERENCE),
    (functools._lru_cache_wrapper, Kind.MEMO),
    ((io.IOBase, type(os.environ), type(threading.Lock()), type(threading.RLock())), Kind.CHANNEL),
    ((types.MemberDescriptorType, types.GetSetDescriptorType), Kind.NATIVE),
]
# Classes of modules that need not be imported. Each is named by its package and itself.
_BY_NAME = {
    ("torch", "Tensor"): Kind.ARRAY,
    ("jax", "Array"): Kind.ARRAY,
    ("jaxlib", "ArrayImpl"): Kind.ARRAY,
    ("jax", "Tracer"): Kind.ARRAY,
    ("jax", "PRNGKeyArray"): Kind.ARRAY,
    ("numpy", "MaskedArray"): Kind.OPAQUE,
    ("numpy", "ndarray"): Kind.NUMPY,
    ("numpy", "Generator"): Kind.GENERATOR,
    ("numpy", "RandomState"): Kind.GENERATOR,
    ("torch", "Generator"): Kind.GENERATOR,
    ("random", "SystemRandom"): Kind.CHANNEL,
    ("random", "Random"): Kind.GENERATOR,
    ("logging", "Logger"): Kind.CHANNEL,
    ("flax", "UUIDManager"): Kind.CHANNEL,  # its counter only makes names unique
    ("torch", "ScriptModule"): Kind.OPAQUE,
    ("torch", "ScriptObject"): Kind.OPAQUE,
    ("torch", "finfo"): Kind.VALUE,
    ("torch", "iinfo"): Kind.VALUE,
    ("torch", "device"): Kind.VALUE,
    ("datetime", "date"): Kind.VALUE,
    ("datetime", "timedelta"): Kind.VALUE,
    ("decimal", "Decimal"): Kind.VALUE,
    ("fractions", "Fraction"): Kind.VALUE,
    ("pathlib", "PurePath"): Kind.VALUE,
    ("re", "Pattern"): Kind.VALUE,
    ("collections", "_tuplegetter"): Kind.NATIVE,
    ("_collections", "_tuplegetter"): Kind.NATIVE,
    ("builtins", "lazy_import"): Kind.NATIVE,
    ("builtins", "NotImplementedType"): Kind.NATIVE,
    ("types", "GenericAlias"): Kind.NATIVE,
    ("types", "UnionType"): Kind.NATIVE,
}
_TRANSPARENT = (object, types.SimpleNamespace, threading.local)


def kind_of(value: Any) -> Kind:
    cls: type = type(value)
    return _kind_of_class(cls)


@functools.lru_cache(maxsize=1024)
def _kind_of_class(cls: type) -> Kind:
    for base in cls.__mro__:
        if (name := _name(base)) in _BY_NAME:
            return _BY_NAME[name]
    for classes, kind in _BY_CLASS:
        if issubclass(cls, classes):
            return kind
    if cls is object or _name(cls)[0] == "typing":
        return Kind.NATIVE
    natives = [base for base in cls.__mro__ if is_native(base) and base not in _TRANSPARENT]
    natives = [base for base in natives if base.__module__ != "typing"]
    if not natives:
        return Kind.INSTANCE
    if _defines(cls, "__next__"):
        return Kind.ITERATOR
    is_function = _defines(cls, "__call__") and _defines(cls, "__name__")
    if is_function or origins.of_class(cls) is Origin.MACHINERY:
        return Kind.NATIVE
    if all(origins.of_class(base) is Origin.MACHINERY for base in natives):
        return Kind.INSTANCE
    return Kind.OPAQUE


def is_native(cls: type) -> bool:
    """Whether it is written in C, so that an instance may have state outside its attributes."""
    if not cls.__flags__ & _IS_HEAP_TYPE or cls.__flags__ & _DISALLOWS_INSTANCES:
        return True
    return isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def is_plain(value: Any) -> bool:
    """Whether it can never change."""
    if type(value) in (tuple, frozenset):
        return all(map(is_plain, value))
    return kind_of(value) is Kind.VALUE


def is_tracer(value: Any) -> bool:
    return any(_name(base) == ("jax", "Tracer") for base in type(value).__mro__)


def is_pytree(value: Any) -> bool:
    """Whether JAX can read its fields, which it does without running any Python."""
    jax = sys.modules.get("jax")
    return jax is not None and not jax.tree_util.all_leaves([value])


def base_of(value: Any, classes: Any) -> Any:
    """The built-in class whose methods give its contents, whatever a subclass overrides."""
    return next(cls for cls in classes if issubclass(type(value), cls))


def intercepts_attributes(value: Any) -> bool:
    return isinstance(type(value).__getattribute__, types.FunctionType)


def namespace_of(value: Any) -> dict[str, Any] | None:
    """An instance's `__dict__`, without a call of its own `__getattribute__`."""
    cls: Any = object if intercepts_attributes(value) else type(value)
    try:
        found = cls.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def members_of(cls: type) -> dict[str, Any]:
    """The descriptors of its `__slots__`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if not is_native(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }


def content(get: Callable[[Any], Any], holder: Any) -> Any:
    """Of a slot or a cell, which may be empty."""
    try:
        return get(holder)
    except (AttributeError, ValueError):
        return MISSING


def _name(cls: type) -> tuple[str, str]:
    return str(cls.__module__).partition(".")[0], cls.__name__


def _defines(cls: type, name: str) -> bool:
    return any(name in vars(base) for base in cls.__mro__)
