"""Moves dear work that does not depend on a loop's state out of it, where it runs in vectors.

In a reverse loop that may be any of the forward step's work, which reads only the history.
"""

from collections import defaultdict
from collections.abc import Sequence

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph, rewriting
from gradmark.compiler.expressions.graph import Node

MIN_COST = 15  # of an operation, in additions
MIN_STEPS = 8
MAX_NUMBERS_PER_STEP = 256


def hoisted(roots: Sequence[Node]) -> list[Node]:
    nodes, found = in_order(roots), [*roots]
    outer_steps = defaultdict[Node, frozenset[Node]](frozenset)
    is_fixed: dict[Node, bool] = {}
    for node in nodes:
        if node.op == "each_step":
            outer_steps[node.args[0].args[0]] |= node.scope
        elif node.op in control.LOOPS:
            step, count = node.args[:2]
            outer_steps[step] |= node.scope
            is_fixed[step] = count is graph.constant(step.length)
    for step in is_fixed:
        if is_fixed[step] and traced(step.length) >= MIN_STEPS:
            found = _out_of(step, outer_steps[step], found)
    return found


def _out_of(step: Node, outer_steps: frozenset[Node], roots: Sequence[Node]) -> list[Node]:
    def is_outside(node: Node) -> bool:
        return step not in node.scope

    waiting, dear = set[Node](), set[Node]()
    for node in in_order(roots):
        if is_outside(node):
            continue
        if node.op in graph.ARRAYS or not waiting.isdisjoint(node.args):
            waiting.add(node)
        elif _is_dear(node) and node.scope - {step} <= outer_steps:
            dear.add(node)
    # One that only others of them use goes along with those.
    needed = in_order(roots, lambda it: () if it in dear else it.args)
    chosen = {*[it for it in needed if it in dear][:MAX_NUMBERS_PER_STEP]}
    if not chosen:
        return [*roots]
    beneath = in_order(chosen, lambda it: () if is_outside(it) else it.args)
    axis = graph.new_axis(step.length, graph.free_in(beneath))
    along_the_axis = {step: axis}

    def moved(node: Node, args: Sequence[Node]) -> Node | None:
        if node not in chosen:
            return None
        inside = [rewriting.rebuilt(node, args)]
        [value] = rewriting.rewritten(inside, is_kept=is_outside, made=along_the_axis)
        table = graph.tabulated(value, [axis]).args[0]
        return graph.load(table, table.shape, [step])

    return rewriting.rewritten(roots, moved)


def _is_dear(node: Node) -> bool:
    """One with a free axis runs in vectors where it is."""
    return not node.free and node.op in OPERATIONS and OPERATIONS[node.op].cost >= MIN_COST
