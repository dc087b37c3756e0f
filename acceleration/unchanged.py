"""A function that is left as it is, with the report that says why."""

import functools
from collections.abc import Callable
from typing import Any

from gradmark.acceleration.report import Report


class Unchanged:
    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any], report: Report) -> None:
        functools.update_wrapper(self, f, updated=())
        self.report = report

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unchanged, (self.__wrapped__, self.report)
