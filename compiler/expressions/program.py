"""A traced loss as a graph with its gradient, for any lengths of its long axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.sizes import Shape, traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.loop_order import LoopOrder
from gradmark.compiler.lengths.generalising import GeneralTrace
from gradmark.compiler.passes.differentiation import gradients
from gradmark.compiler.passes.lowering import Lowering

MAX_UNROLLED = 4  # an axis so short is written out, unless that makes the graph too large
MAX_UNROLLED_NODES = 250
MAX_NODES = 2500
LARGE_BUFFER = 1 << 20  # numbers; a larger one must be in proportion to an input


@dataclass(frozen=True)
class Program:
    shapes: list[Shape]  # of the arguments
    captured: list[Any]  # arrays that follow them
    outputs: list[Node]  # tables: the value, and any others that the function returns
    gradients: list[Node]  # a table for each of the first arguments
    order: LoopOrder
    requirements: list[str]  # on the lengths
    max_buffer: int
    real: dtypes.DType  # the widest of its floats, which it computes all of them in

    @property
    def tables(self) -> list[Node]:
        return [*self.outputs, *self.gradients]


def build(trace: GeneralTrace, variables: int, dtype: str) -> Program:
    """With the gradient for so many of the first arguments."""
    traced_tensors = in_order(trace.outputs)
    is_widened = any(x.dtype == dtypes.FLOAT64 for x in traced_tensors)
    real = dtypes.FLOAT64 if is_widened else np.dtype(dtype)
    largest = max((math.prod(map(traced, shape)) for shape in trace.shapes), default=0)
    max_buffer = max(LARGE_BUFFER, 16 * largest)
    for max_unrolled in (MAX_UNROLLED, 1):
        lowering = Lowering(len(trace.shapes), max_unrolled, max_buffer, real)
        try:
            outputs = [*map(lowering.table, trace.outputs)]
        except RecursionError:
            tensors.refuse("so long a chain of operations, as from an unrolled loop")
        if (count := len(in_order(graph.without_rules(outputs)))) <= MAX_UNROLLED_NODES:
            break
    if count > MAX_NODES:
        tensors.refuse(f"a loss whose rows take {count:,} operations")
    order, found = LoopOrder(outputs), []
    if variables:
        shapes = {graph.argument(at, "float"): trace.shapes[at] for at in range(variables)}
        found = gradients(_only_entry(outputs[0].args), shapes, order)
    captured = [each.array for each in lowering.captured]
    return Program(
        trace.shapes,
        captured,
        graph.without_rules(outputs),
        graph.without_rules(found),
        order,
        [*trace.requirements, *lowering.requirements],
        max_buffer,
        real,
    )


def _only_entry(writes: Sequence[Node]) -> Node:
    if len(writes) != 1 or writes[0].free:
        raise ValueError("the loss must be a scalar: return its sum or its mean")
    return writes[0].args[0]
