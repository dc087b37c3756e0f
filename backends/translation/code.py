"""The code that is to be printed, as a graph of Python expressions that have no effects.

Equal expressions are one value. A value has no place of its own: it is printed in the outermost
function that has all the parameters that it needs, and only if a result needs it.
"""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gradmark.compiler.arrays.lines import Line
from gradmark.problems.inputs.values import NumpyArray

MAX_FOLDED = 2**16  # entries, to which a constant may grow when it is computed beforehand

Kind = Literal["expression", "literal", "constant", "parameter", "function"]


@dataclass(eq=False, slots=True)
class Value:
    kind: Kind
    text: str  # a format of its operands' texts; or a literal; or what its name starts with
    operands: tuple["Value", ...] = ()  # a function has one, which it returns
    needs: frozenset["Value"] = frozenset()  # the parameters that it changes with
    line: Line | None = None
    array: Any = None  # of a constant or a literal number
    parameters: tuple["Parameter", ...] = ()  # of a function
    is_closed: bool = False  # a function from which nothing is hoisted
    serial: int = field(default_factory=itertools.count().__next__)  # as they are made


Parameter = Value | tuple[Value, ...]  # a tuple is unpacked


def unpacked(parameters: Sequence[Parameter]) -> list[Value]:
    return [it for each in parameters for it in (each if isinstance(each, tuple) else [each])]


class Code:
    def __init__(self) -> None:
        self.line: Line | None = None  # of the user's code, for the values that are made next
        self._made: dict[Any, Value] = {}

    def value(self, text: str, *operands: Value) -> Value:
        """As `value("xp.exp({0})", x)`."""
        key = text, operands
        if key not in self._made:
            self._made[key] = Value("expression", text, operands, _needs(operands), self.line)
        return self._made[key]

    def rearranged(self, text: str, *operands: Value) -> Value:
        """For an expression that only moves entries. Of constants, NumPy computes it now."""
        if any(it.array is None for it in operands):
            return self.value(text, *operands)
        arrays = {f"array{at}": it.array for at, it in enumerate(operands)}
        return self.constant(eval(text.format(*arrays), {"xp": np}, arrays))

    def constant(self, values: Any) -> Value:
        array: NumpyArray = np.array(values, order="C")
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._made:
            self._made[key] = Value("constant", "constant", line=self.line, array=array)
        return self._made[key]

    def number(self, number: Any) -> Value:
        """One of NumPy's as one of Python's, which takes the dtype of the array beside it."""
        array = np.asarray(number)
        text = _spelled(array[()])
        key = "literal", text
        if key not in self._made:
            self._made[key] = Value("literal", text, line=self.line, array=array)
        return self._made[key]

    def none(self) -> Value:
        return self._made.setdefault(None, Value("literal", "None"))

    def parameter(self, name: str = "argument") -> Value:
        made = Value("parameter", name)
        made.needs = frozenset([made])
        return made

    def function(self, name: str, parameters: Sequence[Parameter], result: Value) -> Value:
        needs = result.needs.difference(unpacked(parameters))
        return Value("function", name, (result,), needs, self.line, parameters=tuple(parameters))

    def closed_function(self, name: str, parameters: Sequence[Parameter], result: Value) -> Value:
        """It is printed as a global, since a rule may be called after its caller's trace ends."""
        made = self.function(name, parameters, result)
        made.is_closed = not made.needs
        return made

    def tuple_of(self, values: Sequence[Value]) -> Value:
        return self.value(f"({places(len(values))})", *values)

    def item(self, values: Value, position: int) -> Value:
        return self.value(f"{{0}}[{position}]", values)


def places(count: int) -> str:
    """For so many operands in a list or a tuple."""
    return "".join(f"{{{at}}}, " for at in range(count))


def is_tuple(value: Value) -> bool:
    return value.text.startswith(("({0}, ", "()"))


def _needs(operands: Sequence[Value]) -> frozenset[Value]:
    """Most values can share an operand's set."""
    found = frozenset[Value]()
    for each in operands:
        if not each.needs <= found:
            found = found | each.needs if found else each.needs
    return found


def _spelled(number: Any) -> str:
    """NumPy gives the fewest digits that tell a float from the others of its dtype."""
    if math.isnan(number):
        return "xp.nan"
    if math.isinf(number):
        return "xp.inf" if number > 0 else "-xp.inf"
    return str(number)
