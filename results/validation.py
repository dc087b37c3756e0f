"""Whether a line read from a record has the types that its dataclass declares."""

import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, Literal

_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def check_fields(instance: Any) -> None:
    for name, hint in _hints(type(instance)).items():
        if not _fits(getattr(instance, name), hint):
            raise TypeError(f"{name} is not a {hint}")


def _fits(value: Any, hint: Any) -> bool:
    if hint is float:
        return isinstance(value, int | float) and math.isfinite(value)
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return value in inner
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, each) for each in inner)
    if origin is list:
        return isinstance(value, list) and all(_fits(each, inner[0]) for each in value)
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(_fits(each, inner[1]) for each in value.values())
    if is_dataclass(hint):
        check_fields(value)
    return hint is Any or isinstance(value, hint)
