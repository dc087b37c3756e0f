"""Which loops run in vectors: across the rows if they are narrow, and along them if wide."""

import math
from collections.abc import Sequence

from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.indices import is_strided
from gradmark.compiler.expressions.loop_order import LoopOrder, Nest
from gradmark.compiler.runtime.lanes import REGISTER_BYTES

BLOCK_REGISTERS = 4  # a block of rows fills several, so that each hides the others' latency
MAX_WHOLE_ROW = 64  # an axis that is no longer is one vector, and needs no loop
MAX_TRANSPOSED = 256
MAX_LANE_SUMS = 8192  # so many sums across the rows may each be kept in a register's lanes
# In additions
GATHER_COST = 2  # of one number
SCATTER_COST = 5
TRANSPOSE_COST = 0.6  # of one number, where whole rows are gathered
COLLAPSE_COST = 6  # of a vector to one number


class Vectoriser:
    """A nest has at most one axis in vectors, and it is the same one in every pass."""

    def __init__(self, roots: Sequence[Node], order: LoopOrder, itemsize: int) -> None:
        self.order, self.register_lanes = order, REGISTER_BYTES // itemsize
        nodes = (each for each in in_order(roots) if each.space and each.op != "axis")
        self._chosen = set(self._best((), [(each, order.nest(each.space)) for each in nodes])[1])

    def axis_in(self, nest: Nest) -> Node | None:
        return next((axis for at, axis in enumerate(nest) if nest[: at + 1] in self._chosen), None)

    def is_whole(self, axis: Node) -> bool:
        return isinstance(axis.length, int) and axis.length <= MAX_WHOLE_ROW

    def lanes(self, axis: Node) -> int:
        return traced(axis.length) if self.is_whole(axis) else BLOCK_REGISTERS * self.register_lanes

    def is_transposed(self, node: Node) -> bool:
        if node.op != "load" or node.kind != "float":
            return False
        nest = self.order.nest(node.free)
        return _is_transposed(node, nest, self.axis_in(nest))

    def _best(self, outer: Nest, nodes: Sequence[tuple[Node, Nest]]) -> tuple[float, list[Nest]]:
        """For the nodes within those loops: the least cost, and the loops to run in vectors."""
        cost, chosen = 0.0, list[Nest]()
        inner: dict[Node, list[tuple[Node, Nest]]] = {}
        for node, nest in nodes:
            if nest == outer:
                cost += _evaluations(node, nest) * cost_of(node)
            else:
                inner.setdefault(nest[len(outer)], []).append((node, nest))
        for axis, within in inner.items():
            least, its = self._best((*outer, axis), within)
            cost, chosen = cost + least, chosen + its
        ours = sum(self._cost_in_vectors(*each, outer[-1]) for each in nodes) if outer else cost
        return (ours, [outer]) if ours < 0.99 * cost else (cost, chosen)

    def _cost_in_vectors(self, node: Node, nest: Nest, axis: Node) -> float:
        lanes, length, size = self.lanes(axis), graph.size_of([axis]), _evaluations(node, nest)
        vectors = size / length * math.ceil(length / lanes)
        registers = vectors * math.ceil(lanes / self.register_lanes)
        if node.op in ("load", *graph.WRITES) and is_strided(node, axis):
            if node.op == "load" and _is_transposed(node, nest, axis):
                return vectors * lanes * TRANSPOSE_COST
            is_short_row = node.args[-1].number is not None  # its entries move together
            cost = GATHER_COST if node.op == "load" else SCATTER_COST
            return vectors * lanes * (GATHER_COST / 2 if is_short_row else cost)
        if node.op in REDUCTIONS and node.detail is axis:
            sums = graph.size_of(nest[nest.index(axis) + 1 :])
            collapsed = vectors if sums > MAX_LANE_SUMS else size / length
            return cost_of(node) * registers + COLLAPSE_COST * collapsed
        if node.op in OPERATIONS and not OPERATIONS[node.op].vectorises:
            return cost_of(node) * vectors * lanes
        return cost_of(node) * registers


def _evaluations(node: Node, nest: Nest) -> int:
    return graph.size_of(nest) * graph.size_of(node.scope)


def _is_transposed(node: Node, nest: Nest, vector: Node | None) -> bool:
    """Whether it loads whole rows for a block, which are turned into columns all at once."""
    if node.op != "load" or not nest or node.args[-1] is not nest[-1] or nest[-1] is vector:
        return False
    is_alone = not any(nest[-1] in index.free for index in node.args[1:-1])
    is_narrow = isinstance(width := nest[-1].length, int) and width <= MAX_TRANSPOSED
    return is_alone and is_narrow and is_strided(node, vector)


def cost_of(node: Node) -> int:
    if node.op in OPERATIONS:
        return OPERATIONS[node.op].cost
    return 2 if node.op in (*REDUCTIONS, *graph.WRITES) else int(node.op == "load")
