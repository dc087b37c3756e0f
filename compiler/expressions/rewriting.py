"""A graph made again, with some of its nodes replaced."""

from collections.abc import Callable, Sequence

from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node

# Is given a node and its new arguments. It gives the new node, or None for the usual one.
Rule = Callable[[Node, Sequence[Node]], Node | None]


def rewritten(
    roots: Sequence[Node],
    rule: Rule = lambda node, args: None,
    is_kept: Callable[[Node], bool] = lambda node: False,
    made: dict[Node, Node] | None = None,
) -> list[Node]:
    """Nothing is looked at beneath a node that `is_kept`, or that is already `made`."""
    new = {} if made is None else made
    for node in in_order(roots, lambda it: () if it in new or is_kept(it) else it.args):
        if is_kept(node):
            new[node] = node
        elif node not in new:
            args = [new[each] for each in node.args]
            new[node] = graph.with_line(rule(node, args) or rebuilt(node, args), node.line)
    return [new[each] for each in roots]


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    if node.args == tuple(args):
        return node
    if node.op in OPERATIONS:
        return graph.apply(node.op, *args)
    if node.op in REDUCTIONS:
        return graph.reduce(node.op, node.detail, *args)
    if node.op == "write":
        value, *indices = args
        lost = node.free - graph.free_in(indices)  # it was added once for each of their values
        for axis in sorted(lost, key=graph.name_of):
            value = graph.reduce("sum", axis, value)
        return graph.write(value, node.detail, indices)
    return graph.node_of(node.op, args, node.kind, node.detail)


def without_rules(roots: Sequence[Node]) -> list[Node]:
    """Once the gradient is known, whatever only steers it can go."""

    def plain(node: Node, args: Sequence[Node]) -> Node | None:
        if node.op in ("ruled", "stop_gradient"):
            return args[0]
        return graph.apply("where", *args) if node.op == "select" else None

    return rewritten(roots, plain)
