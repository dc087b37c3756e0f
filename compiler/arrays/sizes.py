"""The lengths in an array program, once those that can change have become formulas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Symbol:
    """A number that depends on the long axes' lengths."""

    text: str  # in Python, of the lengths n0, n1, ...
    value: Any  # at the lengths that were traced

    def __str__(self) -> str:
        return self.text

    def at(self, lengths: Mapping[str, int]) -> Any:
        return eval(self.text, {"math": math}, dict(lengths))


Size = int | Symbol
Shape = tuple[Size, ...]


def traced(number: Any) -> Any:
    return number.value if isinstance(number, Symbol) else number


def size_of(shape: Shape) -> int:
    """At the lengths that were traced."""
    return int(math.prod(map(traced, shape)))
