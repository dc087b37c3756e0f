"""Puts in a table what would be computed again after each call of BLAS.

Such a call ends the loops before it. Without this pass, each layer of a residual network would
compute all the earlier ones again, from their products.
"""

from collections import defaultdict
from collections.abc import Sequence

from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph, rewriting
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.indices import axes_of
from gradmark.compiler.passes.vectorising import cost_of

MIN_COST = 12  # of an entry, in additions


def with_held_entries(roots: Sequence[Node]) -> list[Node]:
    nodes = in_order(roots)
    layouts: dict[frozenset[Node], list[Node]] = {}  # nothing is held that is larger than these
    for node in nodes:
        if node.op == "load" and node.args[0].op in graph.ROUTINES:
            layouts.setdefault(node.free, axes_of(node))
            layouts |= {frozenset([axis]): [axis] for axis in node.free}
    if not layouts:
        return [*roots]

    stages: dict[Node, int] = {}  # how many calls each must wait for
    for node in nodes:
        latest = max((stages[each] for each in node.args), default=0)
        stages[node] = latest + (node.op in graph.ROUTINES)
    needed_in = defaultdict[Node, set[int]](set)
    for node in reversed(nodes):
        for each in () if node.op in graph.ARRAYS else node.args:
            needed_in[each] |= needed_in[node] or {stages[node]}
    first_use = {it: min(needed_in[it], default=stages[it]) for it in nodes}
    used_later = {each for it in nodes for each in it.args if first_use[it] > first_use[each]}
    costs, held = dict[Node, int](), set[Node]()

    def is_read_back(node: Node, user: Node) -> bool:
        """Any other user shares the loop that fills the table."""
        return node in held and first_use[user] > first_use[node]

    for node in nodes:
        computed = (it for it in {*node.args} if it.free and not is_read_back(it, node))
        costs[node] = (
            1 if node.op == "load" else cost_of(node) + sum(map(costs.__getitem__, computed))
        )
        is_a_number = node.kind == "float" and node.op not in graph.WRITES
        can_be_held = is_a_number and node.free and node.free in layouts
        if can_be_held and node in used_later and costs[node] >= MIN_COST:
            held.add(node)

    def reading_tables(node: Node, args: Sequence[Node]) -> Node:
        found = [
            graph.tabulated(new, layouts[old.free]) if is_read_back(old, node) else new
            for old, new in zip(node.args, args, strict=True)
        ]
        return rewriting.rebuilt(node, found)

    return rewriting.rewritten(roots, reading_tables)
