"""Functions whose annotations cannot be evaluated, which Python allows since 3.14.

They may name a type that is imported only under `typing.TYPE_CHECKING`.
"""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LENIENT: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    _LENIENT: dict[str, Any] = {}


def signature(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_LENIENT)


def without_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    for name in ("__kwdefaults__", "__qualname__", "__module__", "__doc__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy
