"""What a graph means, in NumPy and in float64. It forms every node whole, so it is for tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS, identity
from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions.graph import Node


def interpret(tables: Sequence[Node], arrays: Sequence[Any]) -> list[Any]:
    """At the lengths that were traced. Each of the graph's axes is one of NumPy's."""
    nodes = in_order(tables)
    axes = [node for node in nodes if node.op == "axis"]
    values: dict[Node, Any] = {}

    def shape_of(free: frozenset[Node]) -> list[int]:
        return [traced(axis.length) if axis in free else 1 for axis in axes]

    def flat(access: Node) -> Any:
        position: Any = 0
        for length, index in zip(access.detail, access.args[1:], strict=True):
            position = position * traced(length) + values[index]
        return np.broadcast_to(position, shape_of(access.free))

    def evaluate(node: Node) -> Any:
        args = [values[each] for each in node.args]
        if node.op == "constant":
            return traced(node.detail)
        if node.op == "axis":
            return np.arange(traced(node.length)).reshape(shape_of(node.free))
        if node.op == "input":
            return np.asarray(arrays[node.detail], {"int": np.int64}.get(node.kind, node.kind))
        if node.op == "load":
            return args[0].ravel()[flat(node)]
        if node.op == "write":
            return flat(node), args[0]
        if node.op == "table":
            total = np.zeros([*map(traced, node.detail)])
            for positions, addends in args:
                np.add.at(
                    total.reshape(-1),
                    *(each.ravel() for each in np.broadcast_arrays(positions, addends)),
                )
            return total
        if node.op in REDUCTIONS:
            combine: Any = OPERATIONS[REDUCTIONS[node.op]].evaluate
            return combine.reduce(
                args[0],
                axes.index(node.detail),
                keepdims=True,
                initial=identity(node.op, node.kind),
            )
        return OPERATIONS[node.op].evaluate(*args)

    with np.errstate(all="ignore"):
        for node in nodes:
            values[node] = evaluate(node)
    return [values[each] for each in tables]
