"""What a function is made of, and what it is cut into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gradmark.acceleration.partition.costs import Work
from gradmark.compiler.arrays.lines import Line

Value = Any  # the framework's own; it is hashable, and one operation at most writes it


@dataclass(frozen=True, eq=False)
class Operation:
    node: Any  # the framework's own
    reads: Sequence[Value]
    writes: Sequence[Value]
    work: Work = field(default_factory=Work)
    line: Line | None = None
    kept_as: str | None = None  # if the framework must keep it, what it is: "a convolution"
    is_cheap: bool = False  # as a broadcast, a view or a constant is, so that it may be repeated
    is_ordered: bool = False  # it has an effect, so it is kept, and in order with others that do

    @property
    def is_kept(self) -> bool:
        return self.kept_as is not None or self.is_ordered


@dataclass(frozen=True)
class Stage:
    operations: list[Operation]  # in their first order; a cheap one may be in several stages
    inputs: list[Value]
    outputs: list[Value]  # what later stages read, and the function's own results
    is_region: bool
    saved_s: float = 0.0  # what compiling it promises
