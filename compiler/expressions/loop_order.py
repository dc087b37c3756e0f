"""One order for all the axes, outermost first. Every node is computed in its axes' loops."""

from collections import Counter
from collections.abc import Sequence

from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node

Nest = tuple[Node, ...]
SMALL_BUFFER = 64  # numbers; saving so few is not worth reading an array against its order


class LoopOrder:
    def __init__(self, roots: Sequence[Node], earlier: "LoopOrder | None" = None) -> None:
        """The axes that an `earlier` order has keep their places among each other."""
        nodes = in_order(roots)
        axes = [node for node in nodes if node.op == "axis"]
        nested = frozenset[Node]().union(*(it.space for it in nodes if len(it.space) > 1))
        waiting = [it for it in axes if it in nested]
        self._reductions = [node for node in nodes if node.op in REDUCTIONS]
        self._accesses = [it for it in nodes if it.op in ("load", "write") and len(it.free) > 1]
        self._ranks = {axis: at for at, axis in enumerate(it for it in axes if it not in nested)}
        self._nests: dict[frozenset[Node], Nest] = {}
        while waiting:
            ranked = [it for it in earlier._ranks if it in waiting] if earlier else []
            candidates = [it for it in waiting if it not in ranked[1:]]
            first = self._best(candidates, waiting) if len(candidates) > 1 else candidates[0]
            self._ranks[first] = len(self._ranks)
            waiting.remove(first)

    def _best(self, candidates: Sequence[Node], waiting: Sequence[Node]) -> Node:
        """A reduction that loops outside its free axes needs a buffer as large as they are."""
        buffers, inner = Counter[Node](), Counter[Node]()
        unranked = {*waiting}
        for node in self._reductions:
            if free := node.free & unranked:
                buffers[node.detail] = max(buffers[node.detail], graph.size_of(free))
        for node in self._accesses:
            parts = (sorted(index.free & unranked, key=waiting.index) for index in node.args[1:])
            stored = [axis for part in parts for axis in part]
            for axis in stored[1:]:
                inner[axis] += graph.size_of(node.free) * graph.size_of(node.scope)

        def cost(axis: Node) -> tuple[int, ...]:
            buffer = buffers[axis]
            return max(buffer, SMALL_BUFFER), inner[axis], buffer, -graph.size_of([axis])

        return min(candidates, key=cost)

    def nest(self, axes: frozenset[Node]) -> Nest:
        if axes not in self._nests:
            self._nests[axes] = tuple(sorted(axes, key=self._ranks.__getitem__))
        return self._nests[axes]
