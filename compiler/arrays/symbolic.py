"""Lengths that remember how they were computed, and what was asked of them.

A derived file cannot run the loss again at a new length. So the loss is run once with these in its
arrays' shapes. Each answer that it gets about them is a *guard*, which the file tests at each call.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Guards = dict[str, None]  # conditions in Python, in the order in which they were met
Terms = Mapping[str, int]  # the factor of each term in a sum; that of "" is the constant
FUNCTIONS = ("sqrt", "log", "log2", "log10", "log1p", "exp")  # of `math`, and of NumPy
_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[..., Any]:
    def method(length: "Length", other: Any) -> Any:
        if (other := _as_operand(other)) is None:
            return NotImplemented
        a, b = (other, length) if reflected else (length, other)
        return _computed(symbol, a, b, length.guards)

    return method


def _comparison(test: Callable[[Any, Any], bool], symbol: str, opposite: str) -> Any:
    def method(length: "Length", other: Any) -> Any:
        if (other := _as_operand(other)) is None:
            return NotImplemented
        holds = test(length.value, value_of(other))
        if length.text != _text_of(other):
            length.guards[f"{length.text} {symbol if holds else opposite} {_text_of(other)}"] = None
        return holds

    return method


def _function(name: str) -> Callable[["Length"], "Length"]:
    def method(length: "Length") -> "Length":
        value = getattr(math, name)(length.value)
        return Length(f"math.{name}({length.text})", value, length.guards)

    return method


class Length:
    """A length, or any number that is computed from lengths.

    It is no subclass of int, which Python's own functions could read without leaving a guard.
    """

    def __init__(self, text: str, value: Any, guards: Guards, terms: Terms | None = None) -> None:
        self.text, self.value, self.guards = text, value, guards
        self.terms = terms or {text: 1}

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __lt__, __ge__ = _comparison(operator.lt, "<", ">="), _comparison(operator.ge, ">=", "<")
    __gt__, __le__ = _comparison(operator.gt, ">", "<="), _comparison(operator.le, "<=", ">")
    __eq__, __ne__ = _comparison(operator.eq, "==", "!="), _comparison(operator.ne, "!=", "==")
    __ceil__, __floor__, __trunc__ = map(_function, ("ceil", "floor", "trunc"))
    sqrt, log, log2, log10, log1p, exp = map(_function, FUNCTIONS)  # NumPy's call these

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def pinned(self) -> Any:
        """Its value, for code that cannot be followed. No other value is accepted from then on."""
        self.guards[f"{self.text} == {_text_of(self.value)}"] = None
        return self.value

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned() if isinstance(self.value, int) else math.trunc(self))

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())


def value_of(number: Any) -> Any:
    """At the lengths that are traced. It leaves no guard, so no result may depend on it."""
    return number.value if isinstance(number, Length) else number


def _as_operand(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, Length | int | float) else None


def _text_of(number: Any) -> str:
    if isinstance(number, Length):
        return number.text
    text = repr(number).replace("inf", "math.inf").replace("nan", "math.nan")
    return f"({text})" if text.startswith("-") else text


def _computed(symbol: str, a: Any, b: Any, guards: Guards) -> Any:
    value = _OPERATORS[symbol](value_of(a), value_of(b))
    if isinstance(value, int) and (terms := _linear(symbol, a, b)) is not None:
        return _sum(terms, value, guards)
    left, right = _text_of(a), _text_of(b)
    if symbol == "**" and isinstance(value, float):
        left = f"float({left})"  # Numba's power of two integers is an integer
    if symbol == "*":
        left, right = sorted([left, right])
    text = f"({left} {symbol} {right})"
    if isinstance(value, int) and symbol in ("*", "**"):
        guards[f"abs{text} < 2**63"] = None  # a kernel's integers have 64 bits
    return Length(text, value, guards)


def _linear(symbol: str, a: Any, b: Any) -> Terms | None:
    """Equal sums get one text, so that the loops over them can be shared."""
    ours, theirs = (it.terms if isinstance(it, Length) else {"": it} for it in (a, b))
    if symbol in ("+", "-"):
        combine = _OPERATORS[symbol]
        return {it: combine(ours.get(it, 0), theirs.get(it, 0)) for it in {*ours, *theirs}}
    if symbol == "*" and not isinstance(a, Length):
        return {term: a * factor for term, factor in theirs.items()}
    if isinstance(b, Length):
        return None
    is_exact = symbol in ("//", "%") and all(it % b == 0 for term, it in ours.items() if term)
    if symbol == "*" or is_exact:
        return {term: _OPERATORS[symbol](factor, b) for term, factor in ours.items()}
    return None


def _sum(terms: Terms, value: int, guards: Guards) -> Any:
    terms = {term: factor for term, factor in sorted(terms.items()) if factor}
    parts = [term if it == 1 else f"{it} * {term}" for term, it in terms.items() if term]
    if not parts:
        return value
    if "" in terms:
        parts.append(str(terms[""]))
    text = " + ".join(parts).replace("+ -", "- ")
    return Length(text if text in terms else f"({text})", value, guards, terms)


def agree(a: Any, b: Any) -> bool:
    """For a short cut that equal lengths allow. Unequal ones need no guard."""
    return bool(value_of(a) == value_of(b) and a == b)


def shapes_agree(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return [*map(value_of, a)] == [*map(value_of, b)] and [*a] == [*b]


def as_index(number: Any) -> Any:
    is_symbolic = isinstance(number, Length) and isinstance(number.value, int)
    return number if is_symbolic else operator.index(number)


def broadcast_shapes(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    result: list[Any] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if agree(result[axis], 1):
                result[axis] = length
            elif not agree(length, 1) and length != result[axis]:
                raise ValueError(f"the shapes {shapes} cannot be broadcast together")
    return tuple(result)


def span(part: slice, length: Any) -> tuple[Any, int, Any]:
    """The start, the step and the count of a slice, as `slice.indices` clamps it."""
    step = 1 if part.step is None else operator.index(part.step)
    lowest, highest = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        bound = as_index(bound)
        return max(bound + length, lowest) if bound < 0 else min(bound, highest)

    start = clamped(part.start, lowest if step > 0 else highest)
    stop = clamped(part.stop, highest if step > 0 else lowest)
    distance = stop - start if step > 0 else start - stop
    return start, step, max((distance + abs(step) - 1) // abs(step), 0)
