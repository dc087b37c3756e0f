"""A traced loss as a graph with its gradient, for any lengths of its long axes."""

from dataclasses import dataclass
from typing import Any

from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.sizes import Shape
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.loop_order import LoopOrder


@dataclass(frozen=True)
class Program:
    shapes: list[Shape]  # of the arguments
    dtypes: list[DType]  # likewise
    captured: list[Any]  # arrays that follow them
    outputs: list[Node]  # arrays: the value, and any others that the function returns
    gradients: list[Node]  # an array for each of the first arguments
    returned: list[tuple[Shape, DType]]  # what the caller gets for each output and gradient
    checks: dict[Node, str]  # tables of one truth, each with the error if it does not hold
    order: LoopOrder
    requirements: list[str]  # on the lengths
    max_buffer: int
    real: DType  # the widest of its floats, which it computes all of them in

    @property
    def results(self) -> list[Node]:
        return [*self.outputs, *self.gradients]

    @property
    def roots(self) -> list[Node]:
        return [*self.results, *self.checks]
