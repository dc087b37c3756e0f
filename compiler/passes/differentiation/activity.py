"""Which nodes a gradient passes through, and the order in which it reaches them."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.control import Loop
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.passes.differentiation.rules import RULES

_CARRIED_BY_ALL = frozenset([*RULES, "sum", "max", "min", "table", "updated", "matrix_product"])
_CARRIED_BY_FIRST = frozenset(["load", *graph.WRITES])
_CARRIED_BY_SECOND = frozenset(["ruled", "entered", "each_step", "triangular_solve"])


class Loss:
    def __init__(self, value: Node, variables: Collection[Node]) -> None:
        self.nodes = _ordered(value)
        self.active = _active(self.nodes, variables)
        self.loops = {it.args[0]: it for it in self.nodes if it.op in control.LOOPS}  # by its step


def _ordered(loss: Node) -> list[Node]:
    """Each after its arguments, and each loop after all that it writes."""
    written = defaultdict[Node, list[Node]](list)
    for node in in_order([loss]):
        if node.op == "each_step":
            written[node.args[0]].append(node.args[1])
    return in_order([loss], lambda it: (*it.args, *written[it]) if it in written else it.args)


def _active(nodes: Sequence[Node], variables: Collection[Node]) -> set[Node]:
    """Those on a path from a variable to the last of the nodes."""
    carried = {
        state: arrays
        for node in nodes
        if node.op in control.LOOPS
        for state, arrays in Loop.of(node).states.items()
    }

    def carriers(node: Node) -> Sequence[Node]:
        if node.kind != "float":
            return ()
        if node.op == "state":
            return carried[node]
        if node.op == "final":
            return [control.state_of(node)]
        if node.op in _CARRIED_BY_FIRST:
            return node.args[:1]
        if node.op in _CARRIED_BY_SECOND:
            return node.args[1:]
        return node.args if node.op in _CARRIED_BY_ALL else ()

    # A state depends on its own next value, so these two walks go round in circles.
    users, waiting = defaultdict[Node, list[Node]](list), [nodes[-1]]
    while waiting:
        user = waiting.pop()
        for each in carriers(user):
            if each not in users:
                waiting.append(each)
            users[each].append(user)
    found, waiting = set[Node](), [*variables]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += users[node]
    return found
