"""One order for all the axes, outermost first. Every node is computed in its axes' loops."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node

Nest = tuple[Node, ...]
SMALL_BUFFER = 64  # numbers; saving so few is not worth reading an array against its order


class LoopOrder:
    def __init__(self, roots: Sequence[Node]) -> None:
        """A reduction that loops outside its free axes needs a buffer as large as they are."""
        nodes = in_order(roots)
        waiting = [node for node in nodes if node.op == "axis"]
        reductions = [node for node in nodes if node.op in REDUCTIONS]
        loads = [node for node in nodes if node.op == "load"]
        self._ranks: dict[Node, int] = {}
        while waiting:
            buffers, inner = Counter[Node](), Counter[Node]()
            for node in reductions:
                if free := node.free.intersection(waiting):
                    buffers[node.detail] = max(buffers[node.detail], graph.size_of(free))
            for node in loads:
                stored = [each for index in node.args[1:] for each in waiting if each in index.free]
                for axis in stored[1:]:
                    inner[axis] += graph.size_of(node.free)
            first = min(
                waiting,
                key=lambda it: (
                    max(buffers[it], SMALL_BUFFER),
                    inner[it],
                    buffers[it],
                    -graph.size_of([it]),
                ),
            )
            self._ranks[first] = len(self._ranks)
            waiting.remove(first)

    def nest(self, axes: Iterable[Node]) -> Nest:
        return tuple(sorted(axes, key=self._ranks.__getitem__))
