"""Removes the states of a loop that no result depends on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, rewriting
from gradmark.compiler.expressions.control import Loop
from gradmark.compiler.expressions.graph import Node


def without_dead_states(roots: Sequence[Node]) -> list[Node]:
    carried = defaultdict[Node, list[Node]](list)
    for node in in_order(roots):
        if node.op in control.LOOPS:
            for state, arrays in Loop.of(node).states.items():
                carried[state] += arrays
    live, waiting = set[Node](), [*roots]
    while waiting:
        if (node := waiting.pop()) in live:
            continue
        live.add(node)
        if node.op == "state":
            waiting += carried[node]
        elif node.op == "final":
            waiting += [*node.args, control.state_of(node)]
        else:
            waiting += node.args[:2] if node.op in control.LOOPS else node.args
    if live >= carried.keys():
        return [*roots]

    def pruned(node: Node, args: Sequence[Node]) -> Node | None:
        if node.op not in control.LOOPS:
            return None
        loop = Loop.of(rewriting.rebuilt(node, args))
        return replace(loop, states={k: it for k, it in loop.states.items() if k in live}).node()

    return rewriting.rewritten(roots, pruned)
