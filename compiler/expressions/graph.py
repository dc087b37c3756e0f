"""The graph: expressions for single numbers, such as `sum over t of x[i[t]] * w[t]`.

A node stands for one number at each value of its `free` axes, so nothing is ever broadcast or
transposed. Equal expressions are the same node.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS, Kind
from gradmark.compiler.arrays.sizes import Shape, Size, Symbol, traced
from gradmark.compiler.arrays.walking import in_order


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Besides the element-wise operations, `op` may be one of these:

    constant       a number or a Symbol, which is its `detail`
    axis           a loop's counter; `detail` is its length, and a number to tell it from others
    input          an array; `detail` is its position among the arguments
    table          an array of zeros and of shape `detail`, to which its arguments are added
    load           (array, *indices), of the array taken to have the shape `detail`
    write          (value, *indices), added to a table at every value of the indices' axes
    sum, max, min  (value,) over the axis `detail`
    """

    op: str
    args: tuple["Node", ...]
    kind: Kind
    detail: Any
    free: frozenset["Node"]

    @property
    def length(self) -> Size:
        """Of an axis."""
        length: Size = self.detail[0]
        return length

    @property
    def number(self) -> Any:
        """Of a constant that is no Symbol; otherwise None."""
        is_known = self.op == "constant" and not isinstance(self.detail, Symbol)
        return self.detail if is_known else None

    @property
    def space(self) -> frozenset["Node"]:
        """The axes of the loops that compute it."""
        return self.free | {self.detail} if self.op in REDUCTIONS else self.free

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("subtract", constant(other, self.kind), self)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("divide", self, other)

    def __neg__(self) -> "Node":
        return apply("negative", self)


_nodes: WeakValueDictionary[Any, Node] = WeakValueDictionary()
_TYPES = {"bool": bool, "int": int, "float": float}


def _node(op: str, args: Sequence[Node], kind: Kind, detail: Any = None) -> Node:
    key = op, *args, kind, repr(detail) if op == "constant" else detail
    if (node := _nodes.get(key)) is None:
        free = frozenset[Node]().union(*(each.free for each in args if op != "table"))
        free = free - {detail} if op in REDUCTIONS else free
        _nodes[key] = node = Node(op, tuple(args), kind, detail, free)
        if op == "axis":
            object.__setattr__(node, "free", frozenset([node]))
    return node


def constant(value: Any, kind: Kind = "int") -> Node:
    return _node("constant", (), kind, value if isinstance(value, Symbol) else _TYPES[kind](value))


def new_axis(length: Size, taken: Iterable[Node]) -> Node:
    """The first of that length that is not taken, so that like loops get the same one."""
    numbers = {each.detail[1] for each in taken if each.length == length}
    return _node("axis", (), "int", (length, min({*range(len(numbers) + 1)} - numbers)))


def argument(position: int, kind: Kind) -> Node:
    return _node("input", (), kind, position)


def load(array: Node, shape: Shape, indices: Sequence[Node]) -> Node:
    return _node("load", (array, *indices), array.kind, shape)


def write(value: Node, shape: Shape, indices: Sequence[Node]) -> Node:
    return _node("write", (value, *indices), "float", shape)


def table(shape: Shape, writes: Sequence[Node]) -> Node:
    return _node("table", writes, "float", shape)


def reduce(op: str, axis: Node, value: Node) -> Node:
    if axis not in value.free:
        return value * constant(axis.length, value.kind) if op == "sum" else value
    if op == "sum" and value.op == "negative":
        return -reduce(op, axis, value.args[0])
    if op == "sum" and value.op == "multiply":
        for factor, rest in (value.args, value.args[::-1]):
            if axis not in factor.free:
                return reduce(op, axis, rest) * factor
    return _node(op, (value,), value.kind, axis)


def apply(op: str, *given: Node | float) -> Node:
    """A Python number takes the kind of the last argument that is a node."""
    operation = OPERATIONS[op]
    like = next(each.kind for each in reversed(given) if isinstance(each, Node))
    like = "float" if op == "where" and not isinstance(given[1], Node) and like == "bool" else like
    args = [each if isinstance(each, Node) else constant(each, like) for each in given]
    kind = operation.gives or args[-1].kind
    if op != "position" and all(each.number is not None for each in args):
        with np.errstate(all="ignore"):
            return constant(operation.evaluate(*(each.number for each in args)), kind)
    if op in ("add", "multiply") and _constancy(args[0]) > _constancy(args[1]):
        args.reverse()
    return _simplified(op, *args) or _node(op, args, kind)


def _constancy(node: Node) -> int:
    return (node.op == "constant") + (node.number is not None)


def _simplified(op: str, a: Node, *rest: Node) -> Node | None:
    if op == f"to_{a.kind}":
        return a
    if op == "negative":
        return a.args[0] if a.op == "negative" else None
    if op == "where":
        return rest[not a.number] if a.number is not None or rest[0] is rest[1] else None
    if not rest:
        return None
    b = rest[0]
    if b.number == {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "quotient": 1}.get(op, ""):
        return a
    if op == "subtract" and b.number is not None:
        return a + -b
    if op in ("add", "multiply") and a.op == op and _can_be_joined(op, a.args[1], b):
        return apply(op, a.args[0], apply(op, a.args[1], b))
    if op in ("add", "subtract") and b.op == "negative":
        return apply("add" if op == "subtract" else "subtract", a, b.args[0])
    if op == "add" and a.op == "negative":
        return b - a.args[0]
    if op == "multiply" and a.kind == "int" and b.number == 0:
        return b
    if op in ("multiply", "divide") and a.op == "negative":
        return -apply(op, a.args[0], b)
    if op == "multiply" and b.op == "negative":
        return -(a * b.args[0])
    return None


def _can_be_joined(op: str, one: Node, other: Node) -> bool:
    """Whether applying two constants at once gives the very same number as one after the other."""
    if one.number is None or other.number is None:
        return False
    is_exact = op == "multiply" and bool({abs(one.number), abs(other.number)} & {0.5, 1, 2})
    return one.kind == "int" or is_exact


def without_rules(roots: Sequence[Node]) -> list[Node]:
    """Once the gradient is known, only the value of a `ruled` node is needed."""
    made: dict[Node, Node] = {}
    for node in in_order(roots):
        args = [made[each] for each in node.args]
        if args == [*node.args] and node.op != "ruled":
            made[node] = node
        elif node.op in OPERATIONS:
            made[node] = args[0] if node.op == "ruled" else apply(node.op, *args)
        elif node.op in REDUCTIONS:
            made[node] = reduce(node.op, node.detail, *args)
        else:
            made[node] = _node(node.op, args, node.kind, node.detail)
    return [made[each] for each in roots]


def flat_index(shape: Shape, indices: Sequence[Node]) -> Node:
    flat = constant(0)
    for length, index in zip(shape, indices, strict=True):
        flat = flat * constant(length) + index
    return flat


def offset_from(axis: Node, index: Node) -> Node | None:
    """`index - axis`, if that does not depend on the axis."""
    if index is axis:
        return constant(0)
    if index.op == "add":
        for ours, other in (index.args, index.args[::-1]):
            if axis not in other.free and (offset := offset_from(axis, ours)):
                return offset + other
    return None


def is_strided(access: Node, axis: Node | None) -> bool:
    """Of a load or a write: whether it depends on the axis, and is not contiguous along it."""
    if axis is None or not any(axis in index.free for index in access.args[1:]):
        return False
    return offset_from(axis, flat_index(access.detail, access.args[1:])) is None


def size_of(axes: Iterable[Node]) -> int:
    return math.prod(max(1, traced(axis.length)) for axis in axes)
