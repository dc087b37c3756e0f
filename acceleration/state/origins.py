"""Whose code it is, which decides how closely it is watched."""

import sys
import sysconfig
from collections.abc import Mapping
from enum import Enum, auto
from functools import cache
from typing import Any

from gradmark.compiler.arrays.lines import is_users_file

# These compute with what they are given. Their own state is caches, and modes that callers check.
_MACHINERY = frozenset(
    "gradmark jax jaxlib numpy torch functorch ml_dtypes opt_einsum optree sympy llvmlite numba "
    "typing_extensions".split()
)
_FOLLOWED_PARTS = tuple(
    f"torch.{part}" for part in "nn distributions optim ao utils.data utils.tensorboard".split()
)
_STANDARD_FOLDER = sysconfig.get_path("stdlib")


class Origin(Enum):
    USER = auto()
    LIBRARY = auto()  # installed, and may hold a model or a loss
    STANDARD = auto()  # acts for whoever called it
    MACHINERY = auto()

    @property
    def is_followed(self) -> bool:
        return self in (Origin.USER, Origin.LIBRARY)


def of_namespace(namespace: Mapping[str, Any]) -> Origin:
    """Of the code that has these globals. A notebook's have no file."""
    return _of_module(str(namespace.get("__name__")), str(namespace.get("__file__") or ""))


def of_class(kind: type) -> Origin:
    name = str(kind.__module__)
    return of_namespace(getattr(sys.modules.get(name), "__dict__", {"__name__": name}))


@cache
def _of_module(name: str, file: str) -> Origin:
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names and (not file or file.startswith(_STANDARD_FOLDER)):
        return Origin.STANDARD
    if name.startswith(_FOLLOWED_PARTS):
        return Origin.LIBRARY
    if package in _MACHINERY:  # wherever it is installed
        return Origin.MACHINERY
    if file and is_users_file(file):
        return Origin.USER
    return Origin.LIBRARY if file and not file.startswith("<") else Origin.USER
