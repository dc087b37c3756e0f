"""The graph: expressions for single numbers, such as `sum over t of x[i[t]] * w[t]`.

A node stands for one number at each value of its `free` axes, so nothing is ever broadcast or
transposed. Equal expressions are the same node.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS, Kind
from gradmark.compiler.arrays.sizes import Shape, Size, Symbol, traced

ROUTINES = ("matrix_product", "triangular_solve", "cholesky", "lu")
# Those that stand for a whole array. The first entry of their `detail` is its shape.
ARRAYS = frozenset(["table", "state", "final", "history", "updated", *ROUTINES])
WRITES = ("write", "overwrite")
RIGHT_IDENTITY = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "quotient": 1}
_ON_INDICES = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_TYPES = {"bool": bool, "int": int, "float": float}


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    """Besides the element-wise operations, and the loops of `control.py`, `op` may be:

    constant       a number or a Symbol, which is its `detail`
    axis           a counter; `detail` is its length, and a number to tell it from others
    input          an array; `detail` is its position among the arguments
    table          an array of zeros, to which its arguments are written
    load           (array, *indices), of the array taken to have the shape `detail`
    write          (value, *indices), added to a table at every value of its axes
    overwrite      likewise, but assigned
    sum, max, min  (value,) over the axis `detail`
    a routine      (*arrays), as in the loop program
    """

    op: str
    args: tuple["Node", ...]
    kind: Kind
    detail: Any
    free: frozenset["Node"]
    scope: frozenset["Node"]  # the step of each loop that it changes with
    line: Line | None = None  # of the user's code, where it was first needed

    @property
    def length(self) -> Size:
        """Of an axis. Of a step, it is the number of steps to expect."""
        length: Size = self.detail[0]
        return length

    @property
    def shape(self) -> Shape:
        """Of an array."""
        shape: Shape = self.detail[0]
        return shape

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
_NONE = frozenset[Node]()


def node_of(op: str, args: Sequence[Node], kind: Kind, detail: Any = None) -> Node:
    key = op, *args, kind, repr(detail) if op == "constant" else detail
    if (node := _nodes.get(key)) is not None:
        return node
    free = scope = _NONE
    for each in args:
        if not each.free <= free:
            free = free | each.free if free else each.free
        if not each.scope <= scope:
            scope = scope | each.scope if scope else each.scope
    _nodes[key] = node = Node(op, tuple(args), kind, detail, free, scope)
    if op in REDUCTIONS:
        node.free = free - {detail}
    elif op in ARRAYS:
        node.free = _NONE
    elif op == "axis":
        node.free = frozenset([node])
    elif op == "step":
        node.scope = frozenset([node])
    elif op in ("scan", "while"):
        node.scope = scope - {args[0]}
    elif op == "each_step":
        node.free, node.scope = _NONE, scope - {args[0].args[0]}
    return node


def with_line(root: Node, line: Line | None) -> Node:
    """Gives the line to all of it that has none yet."""
    waiting = [root] if line else []
    while waiting:
        node = waiting.pop()
        if node.line is None and node.args:
            node.line = line
            waiting += node.args
    return root


def constant(value: Any, kind: Kind = "int") -> Node:
    if kind == "int" and type(value) is int:
        return _integer(value)
    return node_of("constant", (), kind, value if type(value) is Symbol else _TYPES[kind](value))


@functools.lru_cache(maxsize=16_384)
def _integer(value: int) -> Node:
    """Where axes are written out, most of the lowering is arithmetic on known indices."""
    return node_of("constant", (), "int", value)


def new_axis(length: Size, taken: Iterable[Node]) -> Node:
    """The first of that length that is not taken, so that like loops get the same one."""
    numbers = {each.detail[1] for each in taken if each.length == length}
    return node_of("axis", (), "int", (length, min({*range(len(numbers) + 1)} - numbers)))


def axes_over(shape: Shape) -> tuple[Node, ...]:
    axes: list[Node] = []
    for length in shape:
        axes.append(constant(0) if length == 1 else new_axis(length, free_in(axes)))
    return tuple(axes)


def name_of(axis: Node) -> str:
    """To sort axes by, so that the same loss always gives the same program."""
    return f"{axis.length}.{axis.detail[1]}"


def free_in(nodes: Iterable[Node]) -> frozenset[Node]:
    return _NONE.union(*(each.free for each in nodes))


def argument(position: int, kind: Kind) -> Node:
    return node_of("input", (), kind, position)


def load(array: Node, shape: Shape, indices: Sequence[Node]) -> Node:
    if array.op == "table" and not array.args:
        return constant(0, array.kind)
    return node_of("load", (array, *indices), array.kind, shape)


def write(value: Node, shape: Shape, indices: Sequence[Node]) -> Node:
    return node_of("write", (value, *indices), value.kind, shape)


def overwrite(value: Node, shape: Shape, indices: Sequence[Node]) -> Node:
    return node_of("overwrite", (value, *indices), value.kind, shape)


def table(
    shape: Shape, writes: Sequence[Node], kind: Kind = "float", is_covered: bool = False
) -> Node:
    """It `is_covered` if it is known that every entry is overwritten."""
    return node_of("table", writes, kind, (shape, is_covered))


def tabulated(value: Node, axes: Sequence[Node]) -> Node:
    """The same number, read from a table of it. Those are its free axes."""
    shape = tuple(axis.length for axis in axes)
    whole = table(shape, [overwrite(value, shape, axes)], value.kind, is_covered=True)
    return load(whole, shape, axes)


def routine(op: str, arrays: Sequence[Node], shape: Shape, *settings: Any) -> Node:
    return node_of(op, arrays, "float", (shape, *settings))


def reduce(op: str, axis: Node, value: Node) -> Node:
    if axis not in value.free:
        return value * constant(axis.length, value.kind) if op == "sum" else value
    if op == "sum" and value.op == "negative":
        return -reduce(op, axis, value.args[0])
    if op == "sum" and value.op == "multiply":
        for factor, rest in (value.args, value.args[::-1]):
            if axis not in factor.free:
                return reduce(op, axis, rest) * factor
    return node_of(op, (value,), value.kind, axis)


def apply(op: str, *given: Node | float) -> Node:
    """A Python number takes the kind of the last argument that is a node."""
    if op in _ON_INDICES and (index := _known_index(op, *given)):
        return index
    operation = OPERATIONS[op]
    like = next(each.kind for each in reversed(given) if isinstance(each, Node))
    if op in ("where", "select") and not any(isinstance(each, Node) for each in given[1:]):
        like = "float"
    args = [each if isinstance(each, Node) else constant(each, like) for each in given]
    kind = operation.gives or args[-1].kind
    if op != "position" and all(each.number is not None for each in args):
        with np.errstate(all="ignore"):
            return constant(operation.evaluate(*(each.number for each in args)), kind)
    if op in ("add", "multiply") and _constancy(args[0]) > _constancy(args[1]):
        args.reverse()
    return _simplified(op, *args) or node_of(op, args, kind)


def _known_index(op: str, a: Node | float, b: Node | float) -> Node | None:
    """Without NumPy, which is slow for single numbers, if it cannot overflow."""
    if not (isinstance(a, Node) and isinstance(b, Node) and a.op == b.op == "constant"):
        return None
    if type(a.detail) is not int or type(b.detail) is not int:
        return None
    result = _ON_INDICES[op](a.detail, b.detail)
    return _integer(result) if abs(result) < 2**63 else None


def _constancy(node: Node) -> int:
    if node.op != "constant":
        return 0
    return 1 if node.number is None else 2


def _simplified(op: str, a: Node, *rest: Node) -> Node | None:
    if op == f"to_{a.kind}":
        return a
    if op in ("negative", "logical_not"):
        return a.args[0] if a.op == op else None
    if op in ("where", "select"):
        if a.number is not None:
            return rest[0] if a.number else rest[1]
        return rest[0] if rest[0] is rest[1] else None
    if op in ("logical_and", "logical_or"):
        return _simplified_logic(op, a, rest[0])
    return _simplified_arithmetic(op, a, rest[0]) if op in RIGHT_IDENTITY else None


def _simplified_logic(op: str, a: Node, b: Node) -> Node | None:
    deciding = op == "logical_or"
    for known, other in ((a, b), (b, a)):
        if known.number is not None:
            return known if known.number == deciding else other
    return a if a is b else None


def _simplified_arithmetic(op: str, a: Node, b: Node) -> Node | None:
    if b.number == RIGHT_IDENTITY[op]:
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
    if op == "divide" and b.number and _is_power_of_two(b.number):
        return apply("multiply", a, 1 / b.number)
    return None


def _is_power_of_two(number: float) -> bool:
    fraction, exponent = math.frexp(number)
    return abs(fraction) == 0.5 and abs(exponent) < 100


def _can_be_joined(op: str, one: Node, other: Node) -> bool:
    """Whether applying two constants at once gives the very same number as one after the other."""
    if one.number is None or other.number is None:
        return False
    is_exact = op == "multiply" and bool({abs(one.number), abs(other.number)} & {0.5, 1, 2})
    return one.kind == "int" or is_exact


def size_of(axes: Iterable[Node]) -> int:
    return math.prod(max(1, traced(axis.length)) for axis in axes)
