"""Whether a line read from a record has the types that its dataclass declares."""

import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, Literal

_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)
_HEADER = {
    "command": list[str],
    "git": dict[str, Any] | None,
    "gate": dict[str, Any] | None,
    "planned_cells": int,
    "problems": list[dict[str, Any]],
}
_GATE = {"base": str, "head": str, "differences": list[str], "strict": bool, "comparisons": int}


def check_fields(instance: Any) -> None:
    for name, hint in _hints(type(instance)).items():
        if not _fits(getattr(instance, name), hint):
            raise TypeError(f"{name} is not a {hint}")


def has_sound_header(header: Mapping[str, Any]) -> bool:
    gate = header.get("gate")
    return all(_fits(header[name], _HEADER[name]) for name in header.keys() & _HEADER.keys()) and (
        not gate or all(_fits(gate.get(name), hint) for name, hint in _GATE.items())
    )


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
