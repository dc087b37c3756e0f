"""Checks that a graph keeps the rules of `graph.py` and `control.py`."""

from collections.abc import Sequence

from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.graph import Node


class MalformedGraphError(Exception):
    """It is the fault of a pass."""


def verify(roots: Sequence[Node]) -> None:
    for root in roots:
        _require(root, root.op in graph.ARRAYS and not root.scope, "a root is an array, in no loop")
    for node in in_order(roots):
        if node.op in OPERATIONS or node.op in REDUCTIONS:
            _operation(node)
        elif node.op in ("load", *graph.WRITES):
            _access(node)
        elif node.op in ("table", "history", "updated"):
            _written(node)
        elif node.op in control.LOOPS:
            _loop(node)
        elif node.op == "final":
            states = control.Loop.of(node.args[0]).states
            _require(node, control.state_of(node) in states, "its loop has no such state")
        elif node.op in graph.ROUTINES:
            holds = all(_is_array(each) and each.op != "state" for each in node.args)
            _require(node, holds, "it takes arrays other than states")
        else:
            _require(node, node.op in _OTHERS, "there is no such operation")


_OTHERS = ("constant", "axis", "input", "step", "state", "entered", "each_step")


def _require(node: Node, holds: bool, rule: str) -> None:
    if not holds:
        raise MalformedGraphError(f"{node.op}: {rule}")


def _is_array(node: Node) -> bool:
    return node.op in graph.ARRAYS or node.op == "input"


def _operation(node: Node) -> None:
    kinds = [each.kind for each in node.args]
    _require(node, not any(map(_is_array, node.args)), "it takes numbers, not arrays")
    if node.op in REDUCTIONS:
        _require(node, node.detail in node.args[0].free, "its axis is not free in its argument")
        return
    if node.op in ("where", "select"):
        _require(node, kinds.pop(0) == "bool", "its test is not a truth")
    _require(node, len({*kinds}) == 1, f"its arguments are of the kinds {kinds}")
    _require(node, OPERATIONS[node.op].takes in (None, kinds[0]), f"it takes no {kinds[0]}")


def _access(node: Node) -> None:
    first, *indices = node.args
    _require(node, len(indices) == len(node.detail), "it needs an index for each axis")
    _require(node, all(each.kind == "int" for each in indices), "an index is not an integer")
    _require(node, _is_array(first) == (node.op == "load"), "only a load takes an array")
    _require(node, first.free <= graph.free_in(indices), "its value has an axis that no index has")


def _written(array: Node) -> None:
    writes = control.writes_of(array)
    for write in map(control.innermost, writes):
        _require(array, write.op in graph.WRITES, f"it is given a {write.op} for a write")
        _require(array, write.kind == array.kind, "it is written numbers of another kind")
    if array.op == "updated":
        read = in_order(writes, lambda it: () if it.op in graph.ARRAYS else it.args)
        _require(array, all(it.op != "state" for it in read), "a write of its reads a state")


def _loop(node: Node) -> None:
    loop = control.Loop.of(node)
    _require(node, not loop.limit.free, "its count has a free axis")
    _require(node, node.op == "while" or loop.step not in loop.limit.scope, "it uses its own step")
    for state, (first, following) in loop.states.items():
        _require(node, state.args == (loop.step,), "it has another loop's state")
        _require(node, loop.step not in first.scope, "a first state depends on the step")
        _require(node, first.kind == following.kind == state.kind, "a state changes its kind")
        is_own = following.op == "updated" and following.args[0] is state
        _require(node, is_own or following.op == "table", "a next state is not a table")
