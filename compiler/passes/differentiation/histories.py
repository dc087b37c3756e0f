"""What a loop's reverse pass reads in place of its states: the history that the loop leaves."""

from collections.abc import Container, Sequence
from dataclasses import replace

from gradmark.compiler.arrays.sizes import size_of, traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph, rewriting
from gradmark.compiler.expressions.control import Carried, Loop
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.expressions.indices import axes_of

# Numbers. Without its products, a loop that is mostly BLAS would be slower than the frameworks'.
MAX_KEPT_FROM_BLAS = 2**23


def counted(loop: Loop) -> Loop:
    """A while loop is run once to count its steps, and is then a scan of that many."""
    if loop.op == "scan":
        return loop
    count = control.final(loop.node(), control.steps_taken(loop.step))
    return replace(loop, op="scan", limit=graph.load(count, (), ()))


def recalled(
    roots: Sequence[Node], loop: Loop, steps: frozenset[Node], forward: Container[Node]
) -> list[Node]:
    """With no use of the loop's states. `steps` are its own and those of the loops around it.

    `forward` holds nodes of the loss itself, and none of its reverse pass.
    """
    node, step = loop.node(), loop.step

    def is_outside(it: Node) -> bool:
        return step not in it.scope

    body = in_order(roots, lambda it: () if is_outside(it) else it.args)
    loads = [it for it in body if it.op == "load" and it.args[0] in loop.states]
    read_by_inner_loops = {it.args[0] for it in loads if not it.scope <= steps}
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
        elif state in read_by_inner_loops:
            histories[state] = _logged_whole(node, state)
    known |= {it: _logged(node, it) for it in loads if it.args[0] not in histories}
    arrays = dict.fromkeys(it.args[0] for it in body if it.op == "load" and it.args[0] in forward)
    in_each_step = (it for it in arrays if step in it.scope and it.scope <= steps)
    made = [it for it in in_each_step if it.op in graph.ROUTINES]
    if sum(size_of(it.shape) for it in made) * traced(step.length) <= MAX_KEPT_FROM_BLAS:
        histories |= {it: _logged_whole(node, it) for it in made}

    def recall(it: Node, args: Sequence[Node]) -> Node | None:
        if it not in known and it.op == "load" and it.args[0] in histories:
            return graph.load(
                histories[it.args[0]], control.with_rows(it.detail), (step, *args[1:])
            )
        return known.get(it)

    return rewriting.rewritten(roots, recall, is_outside)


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


def _logged(loop: Node, load: Node) -> Node:
    """Of a state that is changed in place, only what each step reads is kept."""
    step, count = loop.args[:2]
    axes = axes_of(load)
    shape = tuple(axis.length for axis in axes)
    write = graph.overwrite(load, control.with_rows(shape), (step, *axes))
    rows = graph.apply("maximum", count, 0)
    log = control.history(rows, shape, [control.each_step(loop, write)], load.kind)
    return _row(log, step, write)
