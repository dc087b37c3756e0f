"""Operations that stay whole, for a translation.

The compiler wants every operation taken apart. Another framework has its own softmax and its own
solve, which are quicker than their parts, and right at every order. So within `keeping()`, the
front ends make one `call` tensor for each result of such an operation.

    call     (*operands)  `detail` is what is called, and which of its results this is (None if
                          it gives only one)
    refused  (source,)    a result that `xp` cannot give; `detail` says what it is

What is called is a `Call` of a function of `xp`, or one of the callees of `subprograms.py`.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.refusals import refuse

P = ParamSpec("P")
R = TypeVar("R")
Result = tuple[Sequence[Any], DType]  # a shape, and a dtype

# Within `keeping()`, the callees that the trace has met.
_callees = ContextVar[dict[Hashable, Any] | None]("callees", default=None)


@contextmanager
def keeping() -> Iterator[None]:
    token = _callees.set({})
    try:
        yield
    finally:
        _callees.reset(token)


def is_keeping() -> bool:
    return _callees.get() is not None


def first_of(outline: Hashable, callee: R) -> R:
    """The first callee with this outline that the trace has met."""
    met = _callees.get()
    assert met is not None
    first: R = met.setdefault(outline, callee)
    return first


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
    """Of a function of `xp`. Its arguments are `Operand`s, numbers and tuples of numbers."""

    function: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    def on_numpy(self, operands: Sequence[Any]) -> Any:
        """For the traced code that asks for the numbers of a constant."""
        import scipy.special

        name = self.function.removeprefix("linalg.")
        libraries = [np, scipy.special] if name == self.function else [np.linalg]
        function = next((getattr(it, name) for it in libraries if hasattr(it, name)), None)
        if function is None:
            refuse(f"code that needs the numbers of a {name}")
        given = [operands[it.position] if isinstance(it, Operand) else it for it in self.arguments]
        return function(*given, **dict(self.keywords))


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


def refused(what: str, result: Result, source: Tensor) -> Tensor:
    """For a result that `xp` cannot give. It is refused only if something turns out to need it."""
    shape, dtype = result
    return Tensor("refused", (source,), tuple(shape), dtype, (what,))


def like(x: Tensor) -> Result:
    return x.shape, x.dtype


def _described(
    function: str, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Call, tuple[Tensor, ...]]:
    operands: list[Tensor] = []
    positional = []
    for value in arguments:
        if isinstance(value, Tensor):
            positional.append(Operand(len(operands)))
            operands.append(value)
        else:
            positional.append(_plain(value))
    named = tuple((name, _plain(value)) for name, value in keywords.items())
    return Call(function, tuple(positional), named), tuple(operands)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
