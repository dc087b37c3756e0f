"""Operations that stay whole, for a translation.

The compiler wants every operation taken apart. Another framework has its own softmax and its own
solve, which are quicker than their parts, and right at every order. So within `keeping()`, the
front ends make one `call` tensor for each result of such an operation.

    call  (*operands)  `detail` is what is called, and which of its results this is (None if it
                       gives only one)
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Result = tuple[Sequence[Any], DType]  # a shape, and a dtype

_is_keeping = ContextVar[bool]("is_keeping_calls", default=False)


@contextmanager
def keeping() -> Iterator[None]:
    token = _is_keeping.set(True)
    try:
        yield
    finally:
        _is_keeping.reset(token)


def is_keeping() -> bool:
    return _is_keeping.get()


def kept_as(whole: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Within `keeping()`, `whole` is called in the decorated function's place."""

    def decorate(in_parts: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(in_parts)
        def either(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = (whole if is_keeping() else in_parts)(*args, **kwargs)
            return result

        return either

    return decorate


@dataclass(frozen=True)
class Operand:
    """Stands for a tensor among a call's arguments."""

    position: int


@dataclass(frozen=True)
class Call:
    """Of a function of `xp`. Its arguments are plain values, `Operand`s, and tuples of them."""

    function: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]


def call(function: str, result: Result, *arguments: Any, **keywords: Any) -> Tensor:
    """The one result of `xp.function(*arguments, **keywords)`."""
    called, operands = _described(function, arguments, keywords)
    shape, dtype = result
    return Tensor("call", operands, tuple(shape), dtype, (called, None))


def call_for_several(
    function: str, results: Sequence[Result], *arguments: Any, **keywords: Any
) -> list[Tensor]:
    return results_of(*_described(function, arguments, keywords), results)


def results_of(called: Any, operands: Sequence[Tensor], results: Sequence[Result]) -> list[Tensor]:
    return [
        Tensor("call", tuple(operands), tuple(shape), dtype, (called, at))
        for at, (shape, dtype) in enumerate(results)
    ]


def like(x: Tensor) -> Result:
    return x.shape, x.dtype


def _described(
    function: str, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Call, tuple[Tensor, ...]]:
    operands: list[Tensor] = []

    def described(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(described, value))
        if not isinstance(value, Tensor):
            return value
        operands.append(value)
        return Operand(len(operands) - 1)

    positional = described(arguments)
    named = tuple((name, described(value)) for name, value in keywords.items())
    return Call(function, positional, named), tuple(operands)
