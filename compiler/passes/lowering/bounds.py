"""What is known of an index when compiling, which may spare it a check and a gather."""

from gradmark.compiler.arrays.sizes import Size, traced
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, apply, constant
from gradmark.compiler.expressions.indices import offset_from

Interval = tuple[int, int]  # both ends are in it
ANYTHING = -(2**63), 2**63 - 1
MAX_LENGTH = 2**48  # no memory holds more
MAX_DEPTH = 12


class Bounds:
    def __init__(self) -> None:
        self.counts: dict[Node, Size] = {}  # of each step whose loop has a fixed length
        self.in_range: set[tuple[Node, Size]] = set()  # indices, each with its array's length

    def is_within(self, node: Node, least: int, most: int) -> bool:
        low, high = self._interval(node, MAX_DEPTH)
        return least <= low and high <= most

    def _interval(self, node: Node, depth: int) -> Interval:
        """It holds at all lengths."""
        if node.number is not None:
            return node.number, node.number
        if node.op in ("axis", "step"):
            length = node.length if node.op == "axis" else self.counts.get(node)
            return 0, length - 1 if isinstance(length, int) else MAX_LENGTH
        if node.op not in _MONOTONE or not depth:
            return ANYTHING
        (a, b), (c, d) = (self._interval(each, depth - 1) for each in node.args[-2:])
        if node.op == "multiply":
            ends = [x * y for x in (a, b) for y in (c, d)]
            return _unless_it_overflows(min(ends), max(ends))
        if node.op == "add":
            return _unless_it_overflows(a + c, b + d)
        if node.op == "subtract":
            return _unless_it_overflows(a - d, b - c)
        if node.op == "where":
            return min(a, c), max(b, d)
        pick = min if node.op == "minimum" else max
        return pick(a, c), pick(b, d)

    def position(self, index: Node, length: Size) -> Node:
        """The index, checked and counted from the start."""
        own = index.length if index.op == "axis" else self.counts.get(index)
        if own == length or (index, length) in self.in_range:
            return index
        return self.checked(index, constant(length))

    def checked(self, index: Node, length: Node) -> Node:
        if length.number is not None:
            if index.number is not None and -length.number <= index.number < 0:
                return index + length
            if self.is_within(index, 0, length.number - 1):
                return index
        # A window is checked once, and then read side by side.
        for axis in sorted(index.free, key=lambda it: (graph.size_of([it]), graph.name_of(it))):
            start = offset_from(axis, index)
            if start and isinstance(axis.length, int) and self._is_from_the_start(start):
                return axis + self.checked(start, length + (1 - axis.length))
        return apply("position", index, length)

    def _is_from_the_start(self, index: Node) -> bool:
        """Whether it is not meant to be negative. No memory's safety rests on the answer."""
        if index.op == "constant":
            return bool(traced(index.detail) >= 0)
        if self._interval(index, MAX_DEPTH)[0] >= 0:
            return True
        keeps_the_sign = index.op in ("add", "multiply", "minimum")
        return keeps_the_sign and all(map(self._is_from_the_start, index.args))


_MONOTONE = ("add", "subtract", "multiply", "minimum", "maximum", "where")


def _unless_it_overflows(low: int, high: int) -> Interval:
    return (low, high) if ANYTHING[0] <= low and high <= ANYTHING[1] else ANYTHING
