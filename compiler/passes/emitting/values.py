"""The instructions that compute a node, or read it from where it is kept."""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradmark.compiler.arrays.dtypes import BOOL, INT64, DType
from gradmark.compiler.arrays.operations import OPERATIONS, Kind
from gradmark.compiler.arrays.sizes import Shape, Symbol
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.expressions.indices import flat_index, offset_from
from gradmark.compiler.loops.program import Array, Instruction, Value
from gradmark.compiler.loops.signatures import read_as
from gradmark.compiler.passes.emitting.builder import Builder, Operand, lanes_of

MAX_SHORT_ROW = 4
_NOUNS = {
    "add": "sum",
    "subtract": "gap",
    "multiply": "product",
    "divide": "ratio",
    "position": "row",
}


@dataclass(frozen=True)
class VectorLoop:
    axis: Node
    lanes: int
    start: Operand | None  # None if the whole axis is one vector
    count: Operand | None  # of the rows that are left; None if the vector is full


@dataclass(frozen=True)
class Address:
    """Entries of an array. With `lanes`, each entry is a whole vector of the enclosing loop."""

    array: Array
    shape: Shape
    indices: tuple[Node, ...]
    lanes: int = 0


class Rows(NamedTuple):
    """The first operands of a gather or a scatter."""

    array: Array
    start: Operand
    rows: Value
    stride: Operand


class Values:
    def __init__(self, builder: Builder, real: DType) -> None:
        self._builder = builder
        self.dtypes: dict[Kind, DType] = {"bool": BOOL, "int": INT64, "float": real}
        self.scalars: dict[tuple[str, Kind], Value] = {}  # by their formulas
        self.vector: VectorLoop | None = None
        # What the present block can use
        self.arrays: ChainMap[Node, Array] = ChainMap()
        self.stored: ChainMap[Node, Address] = ChainMap()
        self.known: ChainMap[Node, Operand] = ChainMap()
        self._gathered: ChainMap[Hashable, Sequence[Value]] = ChainMap()

    @contextmanager
    def in_a_block(self, vector: VectorLoop | None = None) -> Iterator[None]:
        """What is computed in it is forgotten at its end."""
        outer = self.vector, self.arrays, self.stored, self.known, self._gathered
        self.vector = vector or self.vector
        self.arrays, self.stored = self.arrays.new_child(), self.stored.new_child()
        self.known, self._gathered = self.known.new_child(), self._gathered.new_child()
        yield
        self.vector, self.arrays, self.stored, self.known, self._gathered = outer

    def is_vector(self, node: Node) -> bool:
        return self.vector is not None and self.vector.axis in node.free

    def number(self, number: float, kind: Kind) -> Operand:
        with np.errstate(over="ignore"):
            return int(number) if kind == "int" else self.dtypes[kind].type(number)

    def of(self, root: Node) -> Operand:
        if root not in self.known:
            for node in in_order([root], self._operands):
                if node not in self.known:
                    self._builder.line = node.line or self._builder.line
                    self.known[node] = self._evaluated(node)
        return self.known[root]

    def _operands(self, node: Node) -> Sequence[Node]:
        if node.op not in OPERATIONS or node in self.known or node in self.stored:
            return ()
        return node.args

    def _evaluated(self, node: Node) -> Operand:
        if node in self.stored:
            return self.read(self.stored[node])
        if node.op == "constant":
            return self._constant(node)
        if node.op == "axis":
            assert self.vector and self.vector.axis is node
            lanes, operands = self.vector.lanes, (self.vector.start or 0, self.vector.lanes)
            return self._builder.value(
                "rows", INT64, lanes, "lane_numbers", *operands, self.vector.count
            )
        if node.op == "load":
            return self.read(self.address_of(node))
        if node.op == "entered":
            return self.of(node.args[1])
        args, dtype = [self.known[each] for each in node.args], self.dtypes[node.kind]
        if node.op == "to_float":
            return self._builder.converted(args[0], dtype)
        name = _NOUNS.get(node.op, node.op.removeprefix("logical_").removeprefix("to_"))
        return self._builder.value(name, dtype, max(map(lanes_of, args)), node.op, *args)

    def _constant(self, node: Node) -> Operand:
        if not isinstance(node.detail, Symbol):
            return self.number(node.detail, node.kind)
        text = node.detail.text
        name = text if text.isidentifier() and node.kind == "int" else "length"
        return self.scalars.setdefault((text, node.kind), Value(name, self.dtypes[node.kind]))

    def address_of(self, load: Node) -> Address:
        return Address(self.arrays[load.args[0]], load.detail, load.args[1:])

    def transpose(self, load: Node, block: Address) -> None:
        """Fill the block with a vector for each value of the load's last index."""
        source, target = (
            replace(it, indices=(*it.indices[:-1], constant(0)))
            for it in (self.address_of(load), block)
        )
        rows, width = self.rows(source, is_whole=False)[0], load.args[-1].length
        self._builder.do("transpose", *rows, width, block.array, self.position(target))

    def read(self, address: Address) -> Value:
        name, dtype = f"{address.array.name.rstrip('_')}_at", read_as(address.array.dtype)
        at = self.position(address)
        if at is not None:
            lanes, count = self.span(address)
            return self._builder.value(name, dtype, lanes, "load", address.array, at, lanes, count)
        rows, width, column = self.rows(address)
        if (rows, width) not in self._gathered:
            columns = tuple(Value(name, dtype, rows.rows.lanes) for _ in range(width))
            self._builder.block.append(Instruction("gather", (*rows, width), columns))
            self._gathered[rows, width] = columns
        return self._gathered[rows, width][column]

    def span(self, address: Address) -> tuple[int, Operand | None]:
        """The lanes of what lies there side by side, and how many of them count."""
        if address.lanes:
            return address.lanes, None
        if self.vector and any(map(self.is_vector, address.indices)):
            return self.vector.lanes, self.vector.count
        return 0, None

    def position(self, address: Address) -> Operand | None:
        """Of its first number. None if the numbers of a vector do not lie side by side."""
        flat = flat_index(address.shape, address.indices)
        if not (self.vector and self.is_vector(flat)):
            return self.of(flat * (address.lanes or 1))
        offset = offset_from(self.vector.axis, flat)
        if offset is None:
            return None
        if self.vector.start is None:
            return self.of(offset)
        if offset.number == 0:
            return self.vector.start
        return self._builder.like("add", self.of(offset), self.vector.start, name="at")

    def rows(self, address: Address, is_whole: bool = True) -> tuple[Rows, int, int]:
        """With their width, and the column that is meant. A short row moves whole."""
        shape, indices, width, column = address.shape, [*address.indices], 1, 0
        last = shape[-1]
        if (
            is_whole
            and isinstance(last, int)
            and last <= MAX_SHORT_ROW
            and indices[-1].number is not None
        ):
            width, column, indices[-1] = last, indices[-1].number, constant(0)
        moving = [at for at, index in enumerate(indices) if self.is_vector(index)]
        if len(moving) == 1:
            rows, indices[moving[0]] = indices[moving[0]], constant(0)
            unit = [constant(at == moving[0]) for at in range(len(shape))]
            start, stride = (flat_index(shape, each) for each in (indices, unit))
        else:
            start, stride, rows = constant(0), constant(1), flat_index(shape, indices)
        return Rows(address.array, self.of(start), self.of(rows), self.of(stride)), width, column
