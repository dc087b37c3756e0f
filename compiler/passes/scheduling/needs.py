"""What tasks need at one depth of a schedule: stored before their loop, or computed in it."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.indices import is_strided
from gradmark.compiler.expressions.loop_order import Nest
from gradmark.compiler.passes.scheduling.schedule import Task
from gradmark.compiler.passes.vectorising import Vectoriser

# Stored at this depth; computed once, before the tasks' loop; computed within that loop
Role = Literal["stored", "invariant", "inside"]
_LEAVES = frozenset(["constant", "axis", "input", "step", "state"])


@dataclass(frozen=True)
class Depth:
    outer: Nest  # the axes of the loops around it, back to the nearest ordered loop
    steps: frozenset[Node]  # of the ordered loops around it
    known: frozenset[Node]  # the nodes that are stored further out


class Use(NamedTuple):
    node: Node
    user: Nest
    is_repeated: bool = False  # in each step of an ordered loop that starts at this depth
    is_target: bool = False  # it is what its task stores


class Needs:
    def __init__(self, depth: Depth, vectors: Vectoriser, stored: Container[Node] = ()) -> None:
        """Nodes in `stored` count as that, wherever they lie."""
        self._depth, self._vectors, self._stored = depth, vectors, stored
        self._nest = vectors.order.nest
        self._found: dict[Use, tuple[Role | None, Sequence[Use]]] = {}
        self._waits: dict[Use, frozenset[Node]] = {}

    def new(self, tasks: Iterable[Task], role: Role) -> list[Use]:
        """Those of that role, apart from any that an earlier call has given."""
        seen = self._found
        roots = [use for task in tasks for use in self._uses(task) if use not in seen]
        uses = in_order(roots, lambda it: [each for each in self._of(it)[1] if each not in seen])
        return [use for use in uses if seen[use][0] == role]

    def awaited(self, task: Task) -> frozenset[Node]:
        """The stored nodes that it reads."""
        roots, waits = self._uses(task), self._waits
        for use in in_order(roots, lambda it: () if it in waits else self._of(it)[1]):
            if use not in waits:
                role, operands = self._of(use)
                own = frozenset([use.node] if role == "stored" else ())
                waits[use] = _union([own, *(waits[each] for each in operands)])
        return _union([waits[each] for each in roots])

    def _uses(self, task: Task) -> list[Use]:
        is_repeated, wanted = task.ordered_loop is not None, filter(self._takes_work, task.operands)
        return [Use(it, task.nest, is_repeated, it is task.storage.node) for it in wanted]

    def _takes_work(self, node: Node) -> bool:
        return node.op not in _LEAVES and node not in self._depth.known

    def _of(self, use: Use) -> tuple[Role | None, Sequence[Use]]:
        if use not in self._found:
            role, nest = self._role(use)
            operands = () if role == "stored" else use.node.args
            wanted = filter(self._takes_work, operands)
            self._found[use] = role, [Use(each, nest, use.is_repeated) for each in wanted]
        return self._found[use]

    def _role(self, use: Use) -> tuple[Role | None, Nest]:
        """With the loops in which its arguments are used."""
        node, user, depth = use.node, use.user, len(self._depth.outer)
        nest = self._nest(node.space)
        if not node.scope <= self._depth.steps or node.op in ("scan", "while", "each_step"):
            return None, nest
        if node.op in graph.ARRAYS or (node in self._stored and not use.is_target):
            return "stored", nest
        is_transposed = self._vectors.is_transposed(node)
        if use.is_repeated:
            is_in_place = not is_transposed and self._is_read_in_place(node, user)
            return (None, user) if is_in_place or node.op in graph.WRITES else ("stored", nest)
        shared = _shared_depth(node, nest, user)
        if is_transposed and not use.is_target:
            shared = min(shared, len(nest) - 1)
        is_elsewhere = shared < len(nest)
        if is_elsewhere and not is_transposed and self._is_read_in_place(node, user):
            return None, user
        if shared > depth:
            return "inside", nest
        if is_elsewhere:
            return "stored", nest
        return "invariant" if len(user) > depth >= len(nest) else None, nest

    def _is_read_in_place(self, node: Node, user: Nest) -> bool:
        """Whether a buffer would be no quicker than the node itself."""
        if node.op == "entered" or (node.kind != "float" and node.op not in REDUCTIONS):
            return True
        if node.op != "load" or is_strided(node, self._vectors.axis_in(user)):
            return False
        indices = in_order(node.args[1:], lambda it: () if it.op in graph.ARRAYS else it.args)
        looked_up = (it for it in indices if it.op == "load")
        return all(self._nest(it.free) == user[: len(it.free)] for it in looked_up)


def _union(sets: Sequence[frozenset[Node]]) -> frozenset[Node]:
    """Most are equal or empty, and need no new set."""
    found = frozenset[Node]()
    for each in sets:
        if not each <= found:
            found = found | each if found else each
    return found


def _shared_depth(node: Node, nest: Nest, user: Nest) -> int:
    """How many loops a node can share with its user. A reduction must end before it is used."""
    depth = 0
    for ours, theirs in zip(nest, user, strict=False):
        if ours is not theirs or ours not in node.free:
            break
        depth += 1
    return depth
