"""`xp`: the NumPy names that every backend offers, bound straight to the framework's functions."""

import difflib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.xp import transforms
from gradmark.backends.xp.derived import DERIVED
from gradmark.backends.xp.extras import EXTRAS
from gradmark.backends.xp.names import ALIASES, CONSTANTS, DTYPES, FUNCTIONS
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function


class Xp:
    """Members are plain attributes, so that going through `xp` costs one look-up."""

    def __init__(self, title: str, prefix: str = "") -> None:
        self._title, self._prefix = title, prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        name = self._prefix + name
        if name in (*FUNCTIONS, *ALIASES, *DTYPES):
            raise UnsupportedError(
                Diagnostic("framework-lacks-function", framework=self._title, function=f"xp.{name}")
            )
        near = difflib.get_close_matches(name, FUNCTIONS)
        hint = Diagnostic("near-functions", names=near) if near else Diagnostic("see-functions")
        if not self._prefix and hasattr(np, name):
            fault = Diagnostic("function-not-offered", function=f"xp.{name}", hint=hint)
            raise UnsupportedError(fault)
        raise AttributeError(Diagnostic("no-such-function", name=name, hint=hint))


def make_xp(title: str, library: Any = None, members: Mapping[str, Any] | None = None) -> Xp:
    """An `xp` of a library's NumPy-named functions, with `members` in place of any that differ.

    A member of None takes the library's away. What is then missing is derived from the rest where
    that is possible, and is otherwise `unsupported`. `title` names the framework in messages.
    """
    xp = Xp(title)
    given = members_of(library) | dict(members or {})
    in_python = members_of(transforms, ["scan", "while_loop", "vmap", "call_if_any", "switch"])
    derived: dict[str, Function] = DERIVED | EXTRAS | in_python
    found = {name: partial(function, xp) for name, function in derived.items()}
    found |= {name: member for name, member in given.items() if member is not None}
    found |= {alias: found[name] for alias, name in ALIASES.items() if name in found}
    for part in ("linalg", "fft", "special"):
        setattr(xp, part, Xp(title, f"{part}."))
    for path, member in (found | CONSTANTS).items():
        part, _, name = path.rpartition(".")
        setattr(getattr(xp, part) if part else xp, name, member)
    return xp


def members_of(library: Any, names: Iterable[str] = (*FUNCTIONS, *DTYPES)) -> dict[str, Any]:
    """Those of `names` that a NumPy-like library has."""
    members: dict[str, Any] = {}
    for name in names:
        found = library
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not None:
            members[name] = found
    return members


def creating(library: Any, default: Any) -> dict[str, Function]:
    """A NumPy-like library's creation functions, making floats of the cell's dtype."""

    def choose(dtype: Any, *values: Any) -> Any:
        floating = any(isinstance(value, float) for value in values)
        return default if dtype is None and floating else dtype

    return {
        "zeros": lambda shape, dtype=default: library.zeros(shape, dtype=dtype),
        "ones": lambda shape, dtype=default: library.ones(shape, dtype=dtype),
        "eye": lambda N, M=None, k=0, dtype=default: library.eye(N, M, k, dtype=dtype),
        "full": lambda shape, fill_value, dtype=None: library.full(
            shape, fill_value, dtype=choose(dtype, fill_value)
        ),
        "arange": lambda *span, dtype=None: library.arange(*span, dtype=choose(dtype, *span)),
        "linspace": lambda start, stop, num=50, endpoint=True, dtype=default: library.linspace(
            start, stop, num, endpoint, dtype=dtype
        ),
    }


def floating(mean: Function, default: Any) -> Function:
    """A library's mean, which would pick its own dtype for booleans and integers."""

    def in_dtype(a: Any, *args: Any, **kwargs: Any) -> Any:
        return mean(a if a.dtype.kind in "fc" else a.astype(default), *args, **kwargs)

    return in_dtype
