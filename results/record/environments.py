"""How two environments differ."""

import hashlib
from collections.abc import Mapping
from typing import Any

from gradmark.results.record.cell import canonical

_BEARING = ("cpu", "cores", "gpu", "blas", "versions", "settings")

Environment = Mapping[str, Any]
_HARDWARE = ("cpu", "cores", "gpu")


def same_hardware(one: Environment, other: Environment) -> bool:
    return all(one.get(name) == other.get(name) for name in _HARDWARE)


def differences(base: Environment, head: Environment) -> list[str]:
    old, new = facts(base), facts(head)
    return [
        f"{name}: {old.get(name, 'none')} → {new.get(name, 'none')}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def facts(environment: Environment) -> dict[str, Any]:
    """Flat, with each library and setting under its own name."""
    flat: dict[str, Any] = {}
    for name, value in environment.items():
        if isinstance(value, Mapping):
            flat |= value
        elif name not in ("kind", "id") and value is not None:
            flat[name] = value
    return flat


def bearing_on_speed(environment: Mapping[str, Any]) -> dict[str, Any]:
    return {name: environment.get(name) for name in _BEARING if name in environment}


def likeness(environment: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical(bearing_on_speed(environment)).encode()).hexdigest()[:12]
