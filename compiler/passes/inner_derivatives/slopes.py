"""The slopes of operations that are not linear. They are those of the graph's reverse pass."""

from typing import Any

from gradmark.compiler.arrays import tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.passes.differentiation.rules import Cotangent, pulled


def times_slope(x: Tensor, argument: Tensor, seed: Tensor) -> Tensor:
    """The seed times the derivative of an element-wise x for that argument, in either mode."""
    if x.op == "to_float":
        return seed
    nodes = {each: _stand_in(each, at) for at, each in enumerate(dict.fromkeys(x.args))}
    result = graph.node_of(x.op, [nodes[each] for each in x.args], x.kind)
    given = graph.argument(len(nodes), "float")
    shares = [its.whole() for to, its in pulled(result, Cotangent(given)) if to is nodes[argument]]
    total = sum(shares[1:], start=shares[0])
    known: dict[Node, Any] = {node: each for each, node in nodes.items() if node.number is None}
    known |= {result: x, given: seed}
    for node in in_order([total], lambda it: () if it in known else it.args):
        if node.op == "constant":
            known[node] = node.number
        elif node not in known:
            known[node] = tensors.apply(node.op, *(known[each] for each in node.args))
    return tensors.broadcast_to(tensors.cast(known[total], x.dtype), x.shape)


def _stand_in(x: Tensor, position: int) -> Node:
    """A one is known to be that, since a reciprocal has a cheaper rule than a quotient."""
    if x.op == "view" and x.args[0].op == "constant" and x.ndim:
        x = x.args[0]
    if x.kind == "float" and tensors.number_in(x) == 1:
        return graph.constant(1, "float")
    return graph.argument(position, x.kind)


def spread_back(reduction: Tensor, x: Tensor) -> Tensor:
    """From the shape of a reduction to that of its terms."""
    [terms] = reduction.args
    kept = [axis for axis in range(terms.ndim) if axis not in reduction.detail]
    return tensors.placed(x, terms.shape, kept)


def winners(extreme: Tensor) -> tuple[Tensor, Tensor]:
    """Which terms equal it, and how many do. They share its derivative equally."""
    wins = tensors.apply("equal", extreme.args[0], spread_back(extreme, extreme))
    return wins, tensors.reduce("sum", tensors.cast(wins, extreme.dtype), extreme.detail)
