"""Finds where the user's modules, as a worker imports them, differ from those of the caller.

A pickle only names a module. So a worker does not see what the caller has set in one, and it does
see an edit that the caller has not reloaded. The modules are then sent whole, if they can be.
"""

import dataclasses
import hashlib
import inspect
import sys
from argparse import Namespace
from collections import deque
from itertools import chain, islice
from types import CodeType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any

from gradmark.diagnostics import Diagnostic
from gradmark.problems import pickling
from gradmark.source_lines import is_users

MAX_PARTS = 500  # of one value, which may be large or hold itself
MAX_NAMES = 5
_SCALARS = (NoneType, bool, int, float, complex, str, bytes)


def imported() -> list[ModuleType]:
    """The user's modules in this process, which a worker would import anew."""
    found = []
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), ModuleType):
            continue
        members = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
        file = members.get("__file__")
        is_imported_anew = isinstance(file, str) and is_users(file) and name != "__main__"
        is_rewritten = "@pytest_ar" in members  # pytest changes the code of a test's module
        if is_imported_anew and members.get("__name__") == name and not is_rewritten:
            found.append(module)
    return found


def fingerprints() -> dict[str, str]:
    """Of their globals, by names such as `config.WIDTH`."""
    found = {}
    for module in imported():
        members = object.__getattribute__(module, "__dict__")
        for name, value in list(members.items()):
            is_unfilled_cache = type(value) in (dict, list) and not value
            if not (name.startswith("__") or is_unfilled_cache):
                found[f"{members['__name__']}.{name}"] = _fingerprint(value, members["__name__"])
    return found


def differing_globals(source: str) -> list[str]:
    """For a worker that has loaded the problem, and has not yet run it."""
    if not pickling.is_pickled(source):
        return []
    callers = pickling.callers_fingerprints(source)
    return [name for name, own in fingerprints().items() if callers.get(name, own) != own]


def notes_on_differences(source: str) -> list[Diagnostic]:
    names = differing_globals(source)
    return [Diagnostic("modules-differ", names=names[:MAX_NAMES])] if names else []


def _fingerprint(value: Any, module_name: str) -> str:
    digest, waiting = hashlib.sha256(), deque([value])
    for _ in range(MAX_PARTS):
        if not waiting:
            break
        part = waiting.popleft()
        digest.update(ascii(part if type(part) in _SCALARS else type(part).__name__).encode())
        waiting += _parts(part, module_name)
    return digest.hexdigest()


def _parts(value: Any, module_name: str) -> list[Any]:
    """Of settings and of the module's own code. Anything else is known by its type alone."""
    kind = type(value)
    if kind in (list, tuple):
        return list(value[:MAX_PARTS])
    if kind is dict:
        return list(islice(chain.from_iterable(value.items()), MAX_PARTS))
    if kind in (Namespace, SimpleNamespace) or dataclasses.is_dataclass(kind):
        return [getattr(value, "__dict__", None)]
    if kind is CodeType:
        return [value.co_code, value.co_names, value.co_consts]
    if kind is FunctionType and value.__module__ != module_name:
        return [value.__qualname__]
    if issubclass(kind, type):
        members = vars(value).values() if value.__module__ == module_name else ()
        return [each for each in members if type(each) is FunctionType]
    wrapped = inspect.getattr_static(value, "__wrapped__", None) if callable(value) else None
    if kind is FunctionType:
        return [value.__code__, value.__defaults__, wrapped]
    return [] if wrapped is None else [wrapped]
