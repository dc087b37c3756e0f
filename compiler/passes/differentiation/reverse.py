"""The reverse pass, over a whole loss or over one step of a loop."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gradmark.compiler.arrays.sizes import Shape
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.control import Carried, Loop
from gradmark.compiler.expressions.graph import Node, apply, constant
from gradmark.compiler.expressions.indices import axes_of
from gradmark.compiler.expressions.loop_order import LoopOrder
from gradmark.compiler.passes.differentiation import histories, rules
from gradmark.compiler.passes.differentiation.activity import Loss
from gradmark.compiler.passes.differentiation.rules import Cotangent


def gradients(loss: Node, variables: Mapping[Node, Shape], order: LoopOrder) -> list[Node]:
    """A table for each variable. `loss` has no free axis."""
    whole = _Pullback(Loss(loss, variables), order, ())
    whole.add(loss, Cotangent(constant(1, "float")), frozenset())
    whole.run()
    return [graph.table(shape, whole.writes[each]) for each, shape in variables.items()]


class _Pullback:
    """Within a loop, it stops at whatever is the same in every step, and leaves writes for it."""

    def __init__(self, loss: Loss, order: LoopOrder, steps: tuple[Node, ...]) -> None:
        self._loss, self._order = loss, order
        self._steps = steps  # of the loops around it, the innermost last
        self._cotangents: dict[Node, Cotangent] = {}
        # What is added to the cotangent of each array, and of each number from outside a loop
        self.writes = defaultdict[Node, list[Node]](list)
        # For each loop: its writes, each with the cotangent of its table, and those of its states
        self._written = defaultdict[Node, list[tuple[Node, Node]]](list)
        self._finals = defaultdict[Node, dict[Node, Node]](dict)

    def _is_inside(self, node: Node) -> bool:
        return not self._steps or self._steps[-1] in node.scope

    def add(self, node: Node, cotangent: Cotangent, space: frozenset[Node]) -> None:
        if node not in self._loss.active:
            return
        for axis in reversed(self._order.nest(space - node.free)):
            cotangent = cotangent.summed(axis)
        earlier = self._cotangents.get(node)
        self._cotangents[node] = earlier.plus(cotangent) if earlier else cotangent

    def pull_writes(
        self, writes: Sequence[Node], cotangents: Node, test: Node | None = None
    ) -> None:
        """`cotangents` is an array like the one that they write to, and is zeros unless `test`."""
        for write in writes:
            if write not in self._loss.active:
                continue
            if write.op == "each_step":
                self._written[write.args[0]].append((write.args[1], cotangents))
            else:
                entry = graph.load(cotangents, write.detail, write.args[1:])
                self.add(write.args[0], Cotangent(entry, test), write.free)

    def run(self) -> None:
        for node in reversed(self._loss.nodes):
            if node in self._written or node in self._finals:
                self._pull_loop(node)
            elif not self._is_inside(node):
                if node in self._cotangents:
                    shape, axes = self._layout(node)
                    self.writes[node].append(
                        graph.write(self._cotangents[node].whole(), shape, axes)
                    )
            elif node.op in graph.ARRAYS:
                if node.op != "state" and node in self.writes:
                    self._pull_array(node, self.writes.pop(node))
            elif node.op != "input":
                self._pull_number(node)

    def _layout(self, node: Node) -> tuple[Shape, Sequence[Node]]:
        axes = self._order.nest(node.free)
        return tuple(axis.length for axis in axes), axes

    def _pull_number(self, node: Node) -> None:
        if node in self.writes:
            shape, axes = self._layout(node)
            writes = self.writes.pop(node)
            total = graph.load(graph.table(shape, writes), shape, axes)
            self.add(node, Cotangent(total, _any_is_made(writes)), node.free)
        if (cotangent := self._cotangents.get(node)) is None:
            return
        if node.op == "load":
            addend = graph.write(cotangent.whole(), node.detail, node.args[1:])
            self.writes[node.args[0]].append(addend)
        else:
            for argument, its in rules.pulled(node, cotangent):
                graph.with_line(its.value, node.line)
                self.add(argument, its, node.space)

    def _pull_array(self, node: Node, writes: Sequence[Node]) -> None:
        cotangents = graph.table(node.shape, writes)
        if node.op == "table":
            self.pull_writes(node.args, cotangents, _any_is_made(writes))
        elif node.op == "final":
            self._finals[node.args[0]][control.state_of(node)] = cotangents
        else:
            for operand, its in rules.pulled_by_routine(node, cotangents):
                if operand in self._loss.active:
                    axes = graph.axes_over(its.shape)
                    entry = graph.load(its, its.shape, axes)
                    self.writes[operand].append(graph.write(entry, its.shape, axes))

    def _pull_loop(self, node: Node) -> None:
        """Its steps are taken again from the last to the first, with cotangents as the states."""
        loop = Loop.of(node)
        cotangents = {
            state: control.state(loop.step, state.shape, "float", ("cotangent", state.detail[1]))
            for state in loop.states
            if state in self._loss.active
        }
        body = _Pullback(self._loss, self._order, (*self._steps, loop.step))
        for write, its in self._written.pop(node, []):
            body.pull_writes([write], its)
        for state, its in cotangents.items():
            body.pull_writes(control.writes_of(loop.states[state].next), its)
        body.run()

        nexts = [
            _next_cotangent(loop.states[state].next, its, body.writes.pop(state, []))
            for state, its in cotangents.items()
        ]
        leaving = [(target, write) for target, writes in body.writes.items() for write in writes]
        forward = histories.counted(loop)
        roots = [*nexts, *(write for _, write in leaving)]
        steps = frozenset([*self._steps, loop.step])
        recalled = iter(histories.recalled(roots, forward, steps, self._loss))
        finals = self._finals.pop(node, {})
        states = {
            its: Carried(finals.get(state) or graph.table(state.shape, []), next(recalled))
            for state, its in cotangents.items()
        }
        backward = Loop(loop.step, forward.limit, states, counts_down=True).node()
        for (target, _), write in zip(leaving, recalled, strict=True):
            self.writes[target].append(control.each_step(backward, write))
        for state, its in cotangents.items():
            self.pull_writes(loop.states[state].first.args, control.final(backward, its))


def _any_is_made(writes: Sequence[Node]) -> Node | None:
    """None if one always is.

    A loop's invariant work is done outside it. If no step is taken, its NaNs must not get in.
    """
    is_made, marks = constant(False, "bool"), dict[Node, None]()
    for loops in map(control.loops_around, writes):
        counts = [loop.args[1] for loop in loops]
        if all(count.op == "constant" for count in counts):
            steps = math.prod(counts, start=constant(1))
            is_made = apply("logical_or", is_made, apply("less", 0, steps))
        else:
            marks[control.within(loops, graph.overwrite(constant(True, "bool"), (), ()))] = None
    is_made = apply("logical_or", is_made, graph.load(graph.table((), [*marks], "bool"), (), ()))
    return None if is_made.number else is_made


def _next_cotangent(following: Node, cotangent: Node, writes: Sequence[Node]) -> Node:
    """That of a state which is changed in place is too. What is added to it goes through tables."""
    if following.op != "updated":
        return graph.table(cotangent.shape, writes)
    zero = constant(0, "float")
    changes = [graph.overwrite(zero, it.detail, it.args[1:]) for it in following.args[1:]]
    repeated = []
    for each in writes:
        loops, write = control.loops_around(each), control.innermost(each)
        if not all(map(control.is_a_branch, loops)):
            repeated.append(each)
            continue
        value, *indices = write.args
        indices = [_out_of(loops, it, write) if _is_in(loops, it) else it for it in indices]
        changes.append(graph.write(_out_of(loops, value, write), write.detail, indices))
    if repeated:
        axes = graph.axes_over(cotangent.shape)
        total = graph.load(graph.table(cotangent.shape, repeated), cotangent.shape, axes)
        changes.append(graph.write(total, cotangent.shape, axes))
    return control.updated(cotangent, changes)


def _is_in(loops: Sequence[Node], node: Node) -> bool:
    return any(loop.args[0] in node.scope for loop in loops)


def _out_of(branches: Sequence[Node], part: Node, write: Node) -> Node:
    """A part of a write, read from a table of it. It is zero unless those branches are taken."""
    axes = [axis for axis in axes_of(write) if axis in part.free]
    shape = tuple(axis.length for axis in axes)
    copy = control.within(branches, graph.overwrite(part, shape, axes))
    return graph.load(graph.table(shape, [copy], part.kind, not branches), shape, axes)
