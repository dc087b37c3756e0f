"""Scans, while loops and branches."""

from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.sizes import Symbol, size_of
from gradmark.compiler.arrays.updates import MAX_COPIED, origin_of
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.control import Carried, Loop
from gradmark.compiler.expressions.graph import Node, apply, constant
from gradmark.compiler.passes.lowering import indexing
from gradmark.compiler.passes.lowering.entries import Indices, Lowering, Rows


def step(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    return lowering.step(x)


def entered(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    return control.entered(lowering.step(x.args[0]), lowering.at(x.args[1], indices, rows))


def state(lowering: Lowering, x: Tensor) -> Node:
    return control.state(lowering.step(x.args[0]), x.shape, x.kind, x.detail[0])


def loop(lowering: Lowering, x: Tensor) -> Node:
    own, limit, *arrays = x.args
    counter, count = lowering.step(own), len(arrays) // 2
    if x.op == "scan":
        end = lowering.at(limit, ())
        if end is constant(x.detail[0]):
            lowering.bounds.counts[counter] = x.detail[0]
    else:
        end = lowering.table(limit)
    states = {}
    for at, (first, following) in enumerate(zip(arrays[:count], arrays[count:], strict=True)):
        array = control.state(counter, first.shape, first.kind, at)
        updates = _updates(following, own, at)
        if updates is None:
            states[array] = Carried(lowering.table(first), lowering.table(following))
        else:
            states[array] = Carried(lowering.table(first), _in_place(lowering, array, updates))
    if x.op == "while":
        states[control.steps_taken(counter)] = Carried(_number(constant(0)), _number(counter + 1))
    return Loop(counter, end, states, x.op).node()


def _number(value: Node) -> Node:
    return graph.table((), [graph.overwrite(value, (), ())], value.kind, is_covered=True)


def _updates(following: Tensor, step: Tensor, position: int) -> list[Tensor] | None:
    """In order, if a large state changes by nothing else."""
    if size_of(following.shape) <= MAX_COPIED and Symbol not in map(type, following.shape):
        return None
    origin, updates = origin_of(following)
    is_own = origin.op == "state" and origin.args[0] is step and origin.detail[0] == position
    return updates if is_own else None


def _in_place(lowering: Lowering, state: Node, updates: list[Tensor]) -> Node:
    """The windows and their starts go through tables, as they may be read from any state."""
    starts = [
        tuple(it if it.op in ("constant", "step") else graph.tabulated(it, ()) for it in found)
        for found in (indexing.window_starts(lowering, update) for update in updates)
    ]
    writes = []
    for at, update in enumerate(updates):
        window = update.args[1]
        axes = graph.axes_over(window.shape)
        indices = [start + axis for start, axis in zip(starts[at], axes, strict=True)]
        value = lowering.at(window, axes)
        for later, its in zip(updates[at + 1 :], starts[at + 1 :], strict=True):
            # What a later window covers must get no gradient.
            value = apply("where", indexing.in_window(later, its, indices), 0, value)
        value = graph.tabulated(value, [it for it in axes if it.op == "axis"])
        writes.append(graph.overwrite(value, state.shape, indices))
    return control.updated(state, writes)


def _refuse_within_rows(x: Tensor) -> None:
    if any(each.op == "row" for each in x.open_steps):
        refusals.refuse("a loop or a branch inside a vmap", x.line)


def final(lowering: Lowering, x: Tensor) -> Node:
    _refuse_within_rows(x)
    node = lowering.array(x.args[0])
    return control.final(node, [*Loop.of(node).states][x.detail[0]])


def stacked(lowering: Lowering, x: Tensor) -> Node:
    _refuse_within_rows(x)
    node, y = lowering.array(x.args[0]), x.args[1]
    counter, count = node.args[:2]
    row = lowering.bounds.position(counter, x.shape[0])
    writes = [
        control.each_step(node, graph.overwrite(lowering.at(y, own), x.shape, (row, *own)))
        for own in lowering.everywhere(y)
    ]
    return graph.table(x.shape, writes, x.kind, is_covered=count is constant(x.shape[0]))


def chosen(lowering: Lowering, x: Tensor) -> Node:
    _refuse_within_rows(x)
    (given, *steps), writes = x.args[0].args, []
    index = lowering.bounds.position(lowering.at(given, ()), len(steps))
    for number, (own, y) in enumerate(zip(steps, x.args[1:], strict=True)):
        branch = Loop(lowering.step(own), apply("to_int", apply("equal", index, number)), {}).node()
        writes += [
            control.each_step(branch, graph.overwrite(lowering.at(y, it), x.shape, it))
            for it in lowering.everywhere(y)
        ]
    return graph.table(x.shape, writes, x.kind, is_covered=True)
