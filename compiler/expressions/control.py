"""Ordered loops in the graph. A branch is a loop with no state, which takes one step or none.

A loop has no free axis. It carries arrays, and its other results are written to tables.

    step                                  the number of the step, from zero
    state      (step,)                    an array, as it is at the start of the step
    entered    (step, x)                  x, for work that must wait until the step is taken
    scan       (step, count, *states, *firsts, *nexts)   if its `detail` says so, it counts down
    while      (step, test, *states, *firsts, *nexts)    the test is a table of one number
    updated    (state, *writes)           a next state, which is made by changing this one
    final      (loop,)                    the state with the same `detail`, after the last step
    each_step  (loop, write)              a write that is made in every step
    history    (count, *writes)           a table with `count` rows of its shape, not filled first
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradmark.compiler.arrays.operations import Kind
from gradmark.compiler.arrays.sizes import Shape, Size
from gradmark.compiler.expressions.graph import Node, node_of

LOOPS = ("scan", "while")


class Carried(NamedTuple):
    """A state's arrays before the first step, and after any step."""

    first: Node
    next: Node


@dataclass(frozen=True)
class Loop:
    step: Node
    limit: Node  # a scan's count, or a while loop's test
    states: Mapping[Node, Carried]
    op: str = "scan"
    counts_down: bool = False

    @classmethod
    def of(cls, node: Node) -> "Loop":
        step, limit, *arrays = node.args
        count = len(arrays) // 3
        carried = map(Carried, arrays[count : 2 * count], arrays[2 * count :])
        return cls(step, limit, dict(zip(arrays, carried, strict=False)), node.op, node.detail)

    def node(self) -> Node:
        carried = self.states.values()
        arrays = *self.states, *(it.first for it in carried), *(it.next for it in carried)
        return node_of(self.op, (self.step, self.limit, *arrays), "int", self.counts_down)


def step(expected: Size, number: int) -> Node:
    return node_of("step", (), "int", (expected, number))


def state(step: Node, shape: Shape, kind: Kind, name: Hashable) -> Node:
    return node_of("state", (step,), kind, (shape, name))


def steps_taken(step: Node) -> Node:
    """A state of every while loop."""
    return state(step, (), "int", "count")


def entered(step: Node, x: Node) -> Node:
    return x if x.op == "constant" else node_of("entered", (step, x), x.kind)


def updated(state: Node, writes: Sequence[Node]) -> Node:
    """The writes are made in turn, when the rest of the step is done. None may read a state."""
    return node_of("updated", (state, *writes), state.kind, (state.shape,))


def is_a_branch(loop: Node) -> bool:
    """Whether it takes one step at the most."""
    return loop.op == "scan" and loop.args[0].length == 1


def final(loop: Node, state: Node) -> Node:
    return node_of("final", (loop,), state.kind, state.detail)


def state_of(final: Node) -> Node:
    return node_of("state", final.args[0].args[:1], final.kind, final.detail)


def each_step(loop: Node, write: Node) -> Node:
    return node_of("each_step", (loop, write), write.kind)


def innermost(write: Node) -> Node:
    """The write itself, inside any loops."""
    while write.op == "each_step":
        write = write.args[1]
    return write


def loops_around(write: Node) -> list[Node]:
    """The outermost first."""
    loops = []
    while write.op == "each_step":
        loop, write = write.args
        loops.append(loop)
    return loops


def within(loops: Sequence[Node], write: Node) -> Node:
    for loop in reversed(loops):
        write = each_step(loop, write)
    return write


def history(count: Node, shape: Shape, writes: Sequence[Node], kind: Kind) -> Node:
    return node_of("history", (count, *writes), kind, (shape,))


def with_rows(shape: Shape) -> Shape:
    """The shape in which a history is read and written. No position depends on a first length."""
    return (0, *shape)


def writes_of(array: Node) -> Sequence[Node]:
    return array.args if array.op == "table" else array.args[1:]
