"""What a loop's reverse pass reads in place of its states: the history that the loop leaves."""

from collections.abc import Container, Sequence
from dataclasses import replace

from gradmark.compiler.arrays.sizes import size_of, traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph, rewriting
from gradmark.compiler.expressions.control import Carried, Loop
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.expressions.indices import axes_of
from gradmark.compiler.passes.differentiation.activity import Loss

# Without its large products, a loop that is mostly those would be slower than the frameworks'.
MAX_KEPT_FROM_PRODUCTS = 2**23  # numbers
MIN_KEPT_SUM = 64  # terms


def counted(loop: Loop) -> Loop:
    """A while loop is run once to count its steps, and is then a scan of that many."""
    if loop.op == "scan":
        return loop
    count = control.final(loop.node(), control.steps_taken(loop.step))
    return replace(loop, op="scan", limit=graph.load(count, (), ()))


def recalled(roots: Sequence[Node], loop: Loop, steps: frozenset[Node], loss: Loss) -> list[Node]:
    """With no use of the loop's states. `steps` are its own and those of the loops around it."""
    node, step = loop.node(), loop.step

    def is_outside(it: Node) -> bool:
        return step not in it.scope

    def beneath(stops: Container[Node] = ()) -> list[Node]:
        found = in_order(roots, lambda it: () if is_outside(it) or it in stops else it.args)
        return [it for it in found if not is_outside(it)]

    body = beneath()
    # A maximum's winner is found by comparing, so both sides must be computed in the same pass.
    compared = {each for it in body if it.op in ("equal", "not_equal") for each in it.args}
    histories, known = dict[Node, Node](), dict[Node, Node]()
    for state, carried in loop.states.items():
        if carried.next.op != "updated":
            histories[state] = _of_all_steps(node, state, carried)
            for write in carried.next.args:
                for value in _dear_forms(write):
                    if not (is_outside(value) or value in compared):
                        known[value] = _row(histories[state], step + 1, write)
            continue
        loads = [it for it in body if it.op == "load" and it.args[0] is state]
        inner = {it: [loss.loops[each] for each in it.scope - steps] for it in loads}
        if all(_is_at_most_a_branch(each, steps) for each in inner.values()):
            known |= {it: _logged(node, it, *branch) for it, branch in inner.items()}
        else:
            histories[state] = _logged_whole(node, state)

    products = {it for it in body if it in loss.active and it.scope <= steps and _is_product(it)}
    kept = [it for it in beneath(products | known.keys()) if it in products and it not in known]
    sizes = (size_of(it.shape) if it.op in graph.ARRAYS else graph.size_of(it.free) for it in kept)
    if not compared & {*kept} and sum(sizes) * traced(step.length) <= MAX_KEPT_FROM_PRODUCTS:
        histories |= {it: _logged_whole(node, it) for it in kept if it.op in graph.ARRAYS}
        known |= {it: _logged(node, it) for it in kept if it.op not in graph.ARRAYS}

    def recall(it: Node, args: Sequence[Node]) -> Node | None:
        if it not in known and it.op == "load" and it.args[0] in histories:
            shape = control.with_rows(it.detail)
            return graph.load(histories[it.args[0]], shape, (step, *args[1:]))
        return known.get(it)

    return rewriting.rewritten(roots, recall, is_outside)


def _is_at_most_a_branch(loops: Sequence[Node], steps: frozenset[Node]) -> bool:
    return len(loops) < 2 and all(control.is_a_branch(it) and it.scope <= steps for it in loops)


def _is_product(node: Node) -> bool:
    if node.op == "sum":
        return node.args[0].op == "multiply" and traced(node.detail.length) >= MIN_KEPT_SUM
    return node.op in graph.ROUTINES


def _row(history: Node, row: Node, write: Node) -> Node:
    return graph.load(history, control.with_rows(write.detail), (row, *write.args[1:]))


def _dear_forms(write: Node) -> list[Node]:
    """A next state's entry is in the history too, so it need not be computed again."""
    forms = [write.args[0]]
    while forms[-1].op == "ruled":
        forms.append(forms[-1].args[0])
    is_free = forms[-1].op in ("load", "constant", "max", "min")
    return [] if is_free else [it for it in forms if it.free == write.free]


def _of_all_steps(loop: Node, state: Node, carried: Carried) -> Node:
    """It has a row for the state before each step, and one for the final state."""
    step, count = loop.args[:2]

    def in_row(row: Node, write: Node) -> Node:
        value, *indices = write.args
        return graph.overwrite(value, control.with_rows(write.detail), (row, *indices))

    writes = [in_row(constant(0), it) for it in carried.first.args]
    writes += [control.each_step(loop, in_row(step + 1, it)) for it in carried.next.args]
    return control.history(graph.apply("maximum", count, 0) + 1, state.shape, writes, state.kind)


def _logged_whole(loop: Node, array: Node) -> Node:
    return _logged(loop, graph.load(array, array.shape, graph.axes_over(array.shape))).args[0]


def _logged(loop: Node, value: Node, branch: Node | None = None) -> Node:
    """The same number, as each step leaves it in a history: if it takes that branch."""
    step, count = loop.args[:2]
    axes = axes_of(value) if value.op == "load" else sorted(value.free, key=graph.name_of)
    shape = tuple(axis.length for axis in axes)
    write = graph.overwrite(value, control.with_rows(shape), (step, *axes))
    logging = control.within([loop, branch] if branch else [loop], write)
    log = control.history(graph.apply("maximum", count, 0), shape, [logging], value.kind)
    row = _row(log, step, write)
    return control.entered(branch.args[0], row) if branch else row
