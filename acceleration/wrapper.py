"""What stands in for the user's function, whether or not it is accelerated."""

import copy
import functools
import pickle
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import Any

import cloudpickle

from gradmark.acceleration.report import Report


class Wrapper:
    """It has the function's name, signature and attributes. A subclass says how it is called."""

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any], report: Report) -> None:
        functools.update_wrapper(self, f, updated=())
        self.report = report

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """In a class, it is a method if the function would be one."""
        f = self.__wrapped__
        binds = hasattr(type(f), "__get__") and not isinstance(f, MethodType | staticmethod)
        return MethodType(self, instance) if binds and instance is not None else self

    def __copy__(self) -> "Wrapper":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def picklable(f: Callable[..., Any]) -> Any:
    """What pickles as `f`, even after `loss = accelerate(loss, ...)` has taken its name."""
    with suppress(AttributeError, ImportError, ValueError):
        if (
            isinstance(f, MethodType)
            or pkgutil.resolve_name(f"{f.__module__}:{f.__qualname__}") is f
        ):
            return f
    return _ByValue(f) if hasattr(f, "__qualname__") else f


class _ByValue:
    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._f),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._f, memo)
