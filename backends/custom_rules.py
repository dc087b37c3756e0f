"""Lets the reference hear, and replace, each call of a function that has a custom rule."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace

# It is given the rule, the real function to call, and that function's arguments.
Interceptor = Callable[["CustomRule", Function, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True, eq=False)
class CustomRule:
    source: Any  # what the user holds: a custom_vjp or custom_jvp, or an autograd.Function's class

    @property
    def name(self) -> str:
        return str(getattr(self.source, "__name__", type(self.source).__name__))

    @property
    def function(self) -> Any:
        """The Python function that computes its value."""
        is_class = inspect.isclass(self.source)
        return inspect.unwrap(self.source.forward if is_class else self.source)


class RuleHook:
    """Made before the user's file is imported, since that may bind `Rule.apply` for good."""

    def __init__(self) -> None:
        self._interceptor: Interceptor | None = None

    @contextmanager
    def through(self, interceptor: Interceptor) -> Iterator[None]:
        self._interceptor = interceptor
        try:
            yield
        finally:
            self._interceptor = None

    def around(self, method: Function) -> Function:
        """For the method that calls a rule, whose first argument is the rule."""

        def intercepted(source: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._interceptor is None:
                return method(source, *args, **kwargs)
            return self._interceptor(CustomRule(source), partial(method, source), args, kwargs)

        intercepted.__name__ = method.__name__  # a bound method is pickled by its name
        return intercepted


class _InterceptedVjp:
    def __init__(
        self, make: Function, interceptor: Interceptor, fun: Function, *args: Any, **options: Any
    ) -> None:
        self._rule, self._interceptor = CustomRule(fun), interceptor
        self._real = make(fun, *args, **options)
        self.defvjp = self._real.defvjp

    def __call__(self, *args: Any) -> Any:
        return self._interceptor(self._rule, self._real, args, {})


@contextmanager
def intercepting_in_xp(xp: Namespace, interceptor: Interceptor) -> Iterator[None]:
    real = vars(xp).get("custom_vjp")
    if real:
        xp.custom_vjp = partial(_InterceptedVjp, real, interceptor)
    try:
        yield
    finally:
        if real:
            xp.custom_vjp = real
