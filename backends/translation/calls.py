"""The text of an operation that the front end has kept whole."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from gradmark.compiler.arrays.calls import Call, Operand
from gradmark.compiler.arrays.node import Tensor


class Module(Protocol):
    """The source that is being written."""

    def name(self, hint: str) -> str:
        """An identifier like the hint, which nothing else has. The hint may be any text."""

    def define(self, name: str, parameters: Sequence[Any], results: Any) -> None:
        """Adds a function at the top level. Its results depend on nothing but its parameters.

        A parameter is a placeholder or a tuple of them. `results` is a tensor, None, or a tuple of
        such results.
        """

    def add(self, statement: str) -> None:
        """Adds a statement at the top level, after the functions that are defined so far."""


def expression(x: Tensor, operands: Sequence[str], module: Module) -> str:
    """Of a `call` tensor. If that is one of several results, the expression gives them all."""
    called: Call = x.detail[0]
    arguments = [_text(each, operands) for each in called.arguments]
    arguments += [f"{name}={_text(value, operands)}" for name, value in called.keywords]
    return f"xp.{called.function}({', '.join(arguments)})"


def _text(value: Any, operands: Sequence[str]) -> str:
    if isinstance(value, Operand):
        return operands[value.position]
    if isinstance(value, tuple):
        items = [_text(each, operands) for each in value]
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "xp.inf").replace("nan", "xp.nan")
    return repr(value)
