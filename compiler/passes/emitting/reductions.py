"""Sums and extremes that are built up in registers, and collapsed after their loop."""

from typing import Any

from gradmark.compiler.arrays.dtypes import FLOAT64
from gradmark.compiler.arrays.operations import REDUCTIONS, identity
from gradmark.compiler.expressions.graph import constant
from gradmark.compiler.expressions.indices import entries_in, flat_index
from gradmark.compiler.expressions.loop_order import Nest
from gradmark.compiler.loops.program import Array, Variable
from gradmark.compiler.passes.emitting.builder import Builder, Operand, dtype_of, lanes_of
from gradmark.compiler.passes.emitting.values import Address, Values
from gradmark.compiler.passes.emitting.writing import Writer
from gradmark.compiler.passes.scheduling.schedule import Storage, Task
from gradmark.compiler.passes.vectorising import Vectoriser

SUM_LANES = 4
_COLLAPSE = {"sum": "total", "max": "largest", "min": "smallest"}


class Reductions:
    def __init__(self, builder: Builder, values: Values, vectors: Vectoriser) -> None:
        self._builder, self._values, self._vectors = builder, values, vectors
        # A variable, an array of vectors, or the one vector of an axis that needs no loop
        self._partial: dict[Storage, Variable | Array | Operand] = {}

    def start(self, task: Task, lanes: int, is_outermost: bool) -> None:
        """Before its loop, which has those lanes.

        A long sum is kept in float64, so that its round-off does not grow with its length.
        """
        builder, values, node = self._builder, self._values, task.storage.node
        first = values.number(identity(node.op, node.kind), node.kind)
        if task.storage.accumulator == "lanes":
            shape = (*(axis.length for axis in _inner_axes(task)), self._vectors.register_lanes)
            size = values.of(entries_in(shape))
            self._partial[task.storage] = sums = builder.allocate("sums", dtype_of(first), size)
            builder.do("fill", sums, size, first)
            return
        if lanes and self._vectors.is_whole(node.detail):
            return
        if node.op == "sum" and (lanes or is_outermost):
            zero = FLOAT64.type(0) if node.kind == "float" else 0
            first = builder.spread(zero, SUM_LANES if lanes else 0)
        else:
            first = builder.spread(first, lanes or (values.vector.lanes if values.vector else 0))
        self._partial[task.storage] = builder.variable("partial", first)

    def add(self, task: Task, address: Address | None, writer: Writer) -> None:
        builder, values, storage = self._builder, self._values, task.storage
        op, vector = storage.node.op, values.vector
        is_across = vector is not None and vector.axis is storage.node.detail
        has_tail = is_across and op == "sum" and vector is not None and vector.count is not None
        value = self._without_tail(task) if has_tail else values.of(task.source)
        partial: Any = self._partial.get(storage)
        if storage.accumulator == "memory":
            assert address
            writer.put(address, self._collapsed(op, value) if is_across else value, op)
        elif storage.accumulator == "lanes":
            inner, lanes = _inner_axes(task), self._vectors.register_lanes
            at = values.of(flat_index(tuple(it.length for it in inner), inner) * lanes)
            builder.do("add_to", partial, at, self._folded(value, lanes), None)
        elif is_across and vector and vector.start is None:
            self._partial[storage] = value
        else:
            if op == "sum":
                value = self._folded(value, SUM_LANES) if is_across else value
                value = builder.converted(value, partial.dtype)
            builder.do(
                "assign", partial, builder.like(REDUCTIONS[op], builder.read(partial), value)
            )

    def result(self, task: Task, lanes: int) -> Operand:
        """Of one that was built up in a register."""
        partial, node = self._partial.pop(task.storage), task.storage.node
        value = self._builder.read(partial) if isinstance(partial, Variable) else partial
        value = self._collapsed(node.op, value) if lanes else value
        return self._builder.converted(value, self._values.dtypes[node.kind])

    def collapse_lanes(self, task: Task, address: Address) -> None:
        builder, values, sums = self._builder, self._values, self._partial.pop(task.storage)
        inner, lanes = _inner_axes(task), self._vectors.register_lanes
        first = tuple(constant(0) if axis in inner else axis for axis in address.indices)
        start = values.position(Address(address.array, address.shape, first))
        size = values.of(entries_in(tuple(it.length for it in inner)))
        with builder.loop("k", 0, size) as number:
            at = builder.like("multiply", number, lanes, name="at")
            vector = builder.value("sums_at", sums.dtype, lanes, "load", sums, at, lanes, None)
            at = builder.like("add", start, number, name="at")
            builder.do("store", address.array, at, self._collapsed("sum", vector), None)

    def _collapsed(self, op: str, vector: Operand) -> Operand:
        return self._builder.value(_COLLAPSE[op], dtype_of(vector), 0, _COLLAPSE[op], vector)

    def _folded(self, vector: Operand, lanes: int) -> Operand:
        if lanes_of(vector) == lanes:
            return vector
        return self._builder.value("folded", dtype_of(vector), lanes, "fold", vector, lanes)

    def _without_tail(self, task: Task) -> Operand:
        """Lanes past the end repeat the first, so one factor of zero is enough to drop them.

        That saves work in a matrix product's inner loop. It turns an infinite entry into a NaN.
        """
        node, values = task.source, self._values
        if (
            node.op == "multiply"
            and node not in values.stored
            and all(map(values.is_vector, node.args))
            and (task.storage.accumulator == "lanes" or node.args[0].free != node.args[1].free)
        ):
            outer, inner = sorted(node.args, key=lambda each: task.nest[-1] in each.free)
            return self._builder.like("multiply", self._masked(values.of(outer)), values.of(inner))
        return self._masked(values.of(node))

    def _masked(self, vector: Operand) -> Operand:
        assert self._values.vector
        count = self._values.vector.count
        return self._builder.value("rows", vector.dtype, vector.lanes, "first_lanes", vector, count)


def _inner_axes(task: Task) -> Nest:
    return task.nest[task.nest.index(task.storage.node.detail) + 1 :]
