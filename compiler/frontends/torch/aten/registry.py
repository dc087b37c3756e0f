"""The table of ATen's operations, which the other modules here fill.

A function in it takes an operation's arguments, with a `Tensor` for each tensor and NumPy's dtypes
for PyTorch's. It serves all overloads, the form that works in place, and the one with `out=`. It
may return NotImplemented, for a case that is left to PyTorch if it is one of constants.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
Layout = Literal["row-major", "as operands", "other"]  # of a result, in PyTorch's memory


class Entry(NamedTuple):
    function: Function
    layout: Layout


FUNCTIONS: dict[str, Entry] = {}
VIEWS: dict[str, Function] = {}  # these take a shape for the tensor, and give views of `views.py`
KEPT: dict[str, Function] = {}  # tried first in a translation; NotImplemented passes the turn on


def aten(*names: str, layout: Layout = "as operands") -> Callable[[F], F]:
    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, Entry(function, layout)))
        return function

    return register


def aten_view(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        VIEWS.update(dict.fromkeys(names, function))
        return function

    return register


def kept(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        KEPT.update(dict.fromkeys(names, function))
        return function

    return register
