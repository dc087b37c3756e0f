"""How two environments differ."""

from collections.abc import Mapping
from typing import Any

Environment = Mapping[str, Any]
_HARDWARE = ("cpu", "cores")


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
