"""How two environments differ."""

import hashlib
from collections.abc import Mapping
from typing import Any

from gradmark.results.record.cell import canonical
from gradmark.results.record.redaction import HIDDEN, public_variables

_BEARING = ("cpu", "cores", "gpu", "blas", "versions", "settings")

Environment = Mapping[str, Any]
_HARDWARE = ("cpu", "cores", "gpu")


def same_hardware(one: Environment, other: Environment) -> bool:
    return all(one.get(name) == other.get(name) for name in _HARDWARE)


def differences(base: Environment, head: Environment) -> list[str]:
    """A variable's value is compared if it is known, but shown only if a record may hold it."""
    old, new = facts(base), facts(head)
    was, now = facts(public(base)), facts(public(head))
    lines = []
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            lines.append(f"{name}: {was.get(name, 'none')} → {now.get(name, 'none')}")
        elif old.get(name) == HIDDEN:
            lines.append(f"{name}: not stored, so it may differ")
    return lines


def public(environment: Environment) -> dict[str, Any]:
    """As a record holds it. Hashes are made of this, or they would let a value be guessed."""
    if "settings" not in environment:
        return dict(environment)
    return {**environment, "settings": public_variables(environment["settings"])}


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
    bearing = bearing_on_speed(public(environment))
    return hashlib.sha256(canonical(bearing).encode()).hexdigest()[:12]
