"""A schedule's steps as the source of Numba kernels."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gradmark.compiler.arrays.operations import REDUCTIONS, Kind, identity
from gradmark.compiler.arrays.sizes import Shape, Symbol
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.expressions.loop_order import Nest
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.expressions.tables import is_apart, is_covered
from gradmark.compiler.old.expressions import Body, Place, Rows
from gradmark.compiler.passes.scheduling import Loop, Ready, Scheduler, Step, Storage, Task
from gradmark.compiler.passes.vectorising import Vectoriser

MAX_ON_THE_STACK = 8192  # numbers in one buffer
MIN_THREADED_SHARE = 0.1  # of the longest loop's work
_COLLAPSE = {"sum": "total", "max": "largest", "min": "smallest"}

# An array that threads share, one that each adds to by itself, and one that is each thread's own.
Sharing = Literal["shared", "summed", "scratch"]
# By its arguments: a scatter's rows, its function, and each column's place and value.
Scatters = dict[str, tuple[Rows, str, dict[int, tuple[Place, str]]]]


@dataclass(frozen=True)
class Buffer:
    """An array that the driver makes."""

    shape: Shape
    initial: float | None = None
    is_scratch: bool = False
    kind: Kind = "float"


@dataclass
class Kernel:
    name: str
    lines: list[str]
    lengths: list[str]
    arrays: dict[str, Sharing]
    split: Loop | None = None  # if it is one loop, which threads may share


@dataclass
class KernelWriter:
    """Each loop that is worth threads is a kernel, and so is each stretch between two such."""

    program: Program
    arguments: Sequence[str]  # their names, and then those of the captured arrays
    tables: dict[Node, str]  # the names of the outputs; it adds any others
    itemsize: int
    buffers: dict[str, Buffer] = field(default_factory=dict)

    def write(self) -> list[Kernel]:
        self._vectors = Vectoriser(self.program.tables, self.program.order, self.itemsize)
        steps = Scheduler(self.program, self._vectors).schedule()
        self._uses = Counter(each for node in in_order(self.program.tables) for each in node.args)
        self._places: dict[Storage, Place | str] = {}
        self._accumulators: dict[Storage, str] = {}
        self._ready: dict[Node, Place | str] = {}
        most = max((each.work for each in steps if isinstance(each, Loop)), default=0)
        stretches: list[tuple[list[Step], Loop | None]] = [([], None)]
        for step in steps:
            if (
                isinstance(step, Loop)
                and self._can_be_split(step)
                and step.work >= MIN_THREADED_SHARE * most
            ):
                stretches += [([step], step), ([], None)]
            else:
                stretches[-1][0].append(step)
        kernels = [kernel for each in stretches if (kernel := self._kernel(*each)).lines]
        for number, kernel in enumerate(kernels, start=1):
            kernel.name = f"{'loop' if kernel.split else 'step'}_{number}"
        return kernels

    def _can_be_split(self, loop: Loop) -> bool:
        extremes = (
            it for it in loop.tasks if it.storage.accumulator and it.storage.node.op != "sum"
        )
        is_long = isinstance(loop.axis.length, Symbol) or not self._vectors.is_whole(loop.axis)
        return is_long and not any(each.storage.node.detail is loop.axis for each in extremes)

    def _kernel(self, steps: Sequence[Step], split: Loop | None) -> Kernel:
        self._body = body = Body(self._uses, self.arguments, self.itemsize == 8)
        body.tables, body.stored.maps[0] = self.tables, self._ready
        self._steps(steps, (), "start, stop" if split else None)
        arrays: dict[str, Sharing] = {}
        for name in body.arrays:
            if name in self.arguments or name in self.buffers:
                arrays[name] = (
                    "scratch"
                    if name in self.buffers and self.buffers[name].is_scratch
                    else "shared"
                )
        for task in split.tasks if split else ():
            assert split
            if not is_apart(task, split):
                arrays[self.tables.get(task.storage.node) or self._place(task.storage).array] = (
                    "summed"
                )
        lengths = sorted({*re.findall(r"\bn\d+\b", "\n".join(body.lines))})
        ordered = dict(
            sorted(arrays.items(), key=lambda it: ["shared", "summed", "scratch"].index(it[1]))
        )
        return Kernel("", body.lines, lengths, ordered, split)

    def _steps(self, steps: Sequence[Step], outer: Nest, span: str | None = None) -> None:
        scatters: Scatters = {}
        for step in steps:
            if isinstance(step, Storage):
                self._declare(step)
            elif isinstance(step, Ready):
                if step.storage.node.op != "table":
                    self._body.stored[step.storage.node] = self._places[step.storage]
            elif isinstance(step, Loop):
                self._loop(step, outer, span)
            else:
                self._task(step, scatters)
        for rows, function, columns in scatters.values():
            if function == "scatter" and len(columns) < rows.width:  # another loop has the others
                for place, value in columns.values():
                    alone = self._body.rows(place, is_whole=False)
                    self._body.line(f"scatter({alone.arguments}, {alone.left}, {value})")
                continue
            values = (columns[at][1] if at in columns else "0.0" for at in range(rows.width))
            self._body.line(f"{function}({rows.arguments}, {rows.left}, {', '.join(values)})")

    def _declare(self, storage: Storage) -> None:
        node, body = storage.node, self._body
        if node.op == "table":
            name = self.tables.setdefault(node, f"table_{len(self.buffers)}")
            self.buffers[name] = Buffer(node.detail, None if is_covered(node) else 0.0)
            return
        shape = tuple(axis.length for axis in storage.axes)
        initial = identity(node.op, node.kind) if storage.accumulator == "memory" else None
        lanes = body.vector.lanes if body.vector else 0
        if not storage.outer:
            self.buffers[
                name := f"{'sums' if node.op == 'sum' else 'values'}_{len(self.buffers)}"
            ] = Buffer(shape, initial, kind=node.kind)
        elif storage.axes:
            name = self._scratch((*shape, lanes or 1), initial, node.kind)
        else:
            self._places[storage] = body.name(node.op)
            return
        self._places[storage] = Place(name, shape, storage.axes, lanes)

    def _scratch(self, shape: Shape, initial: float | None, kind: Kind = "float") -> str:
        body = self._body
        size = body.text(_product(shape)).code
        if size.isdigit() and int(size) <= MAX_ON_THE_STACK:
            name = body.assign(
                "block", f"on_the_stack({size}, {body.text(constant(0, kind)).code})"
            )
        else:
            self.buffers[name := f"scratch_{len(self.buffers)}"] = Buffer(
                shape, is_scratch=True, kind=kind
            )
            body.arrays[name] = None
        if initial is not None:
            body.line(f"fill({name}, {size}, {body.text(constant(initial, kind)).code})")
        return name

    def _place(self, storage: Storage) -> Place:
        place = self._places[storage]
        assert isinstance(place, Place)
        return place

    def _loop(self, loop: Loop, outer: Nest, span: str | None) -> None:
        body, vectors, axis = self._body, self._vectors, loop.axis
        for node in loop.invariants:
            if node.kind != "int" or node.op == "position":
                body.text(node)
        lanes = vectors.lanes(axis) if vectors.axis_in((*outer, axis)) is axis else 0
        ending = [
            it
            for it in loop.tasks
            if it.storage.accumulator in ("register", "lanes") and it.storage.node.detail is axis
        ]
        for task in ending:
            self._accumulators[task.storage] = self._start_accumulator(task, lanes, not outer)
        with body.loop(axis, lanes, vectors.is_whole(axis), span):
            self._steps(loop.body, (*outer, axis))
        for task in ending:
            self._end_accumulator(task, lanes)

    def _start_accumulator(self, task: Task, lanes: int, is_outermost: bool) -> str:
        """A long sum is kept in float64, so that its round-off does not grow with its length."""
        body, node = self._body, task.storage.node
        if task.storage.accumulator == "lanes":
            inner = [axis.length for axis in _inner_axes(task)]
            return self._scratch((*inner, self._vectors.register_lanes), 0.0)
        start = body.text(constant(identity(node.op, node.kind), node.kind)).code
        if lanes and self._vectors.is_whole(node.detail):
            return body.name("partial")
        if node.op == "sum" and (lanes or is_outermost):
            zero = str(identity("sum", node.kind))
            return body.assign("partial", f"spread({zero}, 4)" if lanes else zero)
        lanes = lanes or (body.vector.lanes if body.vector else 0)
        return body.assign("partial", f"spread({start}, {lanes})" if lanes else start)

    def _end_accumulator(self, task: Task, lanes: int) -> None:
        body, name = self._body, self._accumulators[task.storage]
        place = self._places[task.storage]
        if task.storage.accumulator == "lanes":
            assert isinstance(place, Place)
            inner = _inner_axes(task)
            first = tuple(constant(0) if axis in inner else axis for axis in place.indices)
            at, size = (
                body.position(Place(place.array, place.shape, first)),
                body.text(_product(tuple(it.length for it in inner))).code,
            )
            body.line(
                f"collapse({place.array}, {at}, {size}, {name}, {self._vectors.register_lanes})"
            )
            return
        value = f"{_COLLAPSE[task.storage.node.op]}({name})" if lanes else name
        value = body.number(value) if lanes and task.storage.node.kind == "float" else value
        if isinstance(place, str):
            body.line(f"{place} = {value}")
        else:
            self._put(place, value, None, None)

    def _task(self, task: Task, scatters: Scatters) -> None:
        body, storage, source = self._body, task.storage, task.source
        if source.op == "write":
            place = Place(self.tables[storage.node], source.detail, source.args[1:])
            self._put(
                place,
                body.text(source.args[0]).code,
                None if is_covered(storage.node) else "sum",
                scatters,
            )
            return
        if task.moves_rows:
            body.transpose(source, self._place(storage))
            return
        if not storage.accumulator:
            self._put(self._place(storage), body.text(source, is_named=True).code, None, scatters)
            return
        op, vector = storage.node.op, body.vector
        is_across = vector is not None and vector.axis is storage.node.detail
        has_tail = is_across and op == "sum" and bool(vector and vector.start)
        value = self._without_tail(task) if has_tail else body.text(source).within(6)
        name = self._accumulators.get(storage)
        if storage.accumulator == "memory":
            self._put(
                self._place(storage),
                f"{_COLLAPSE[op]}({value})" if is_across else value,
                op,
                scatters,
            )
        elif storage.accumulator == "lanes":
            inner, lanes = _inner_axes(task), self._vectors.register_lanes
            at = body.text(graph.flat_index(tuple(it.length for it in inner), inner) * lanes).code
            body.line(f"add_to({name}, {at}, fold({value}, {lanes}))")
        elif is_across and vector and not vector.start:
            body.line(f"{name} = {value}")
        elif op == "sum":
            body.line(f"{name} += {f'fold({value}, 4)' if is_across else value}")
        else:
            body.line(f"{name} = {REDUCTIONS[op]}({name}, {value})")

    def _without_tail(self, task: Task) -> str:
        """Lanes past the end repeat the first, so one factor of zero is enough to drop them.

        That saves work in a matrix product's inner loop. It turns an infinite entry into a NaN.
        """
        node = task.source
        if (
            node.op == "multiply"
            and node not in self._body.stored
            and all(map(self._body.is_vector, node.args))
            and (task.storage.accumulator == "lanes" or node.args[0].free != node.args[1].free)
        ):
            outer, inner = sorted(
                node.args, key=lambda each: len(self.program.order.nest(each.free))
            )
            masked = f"first_lanes({self._body.text(outer).code}, count)"
            return f"{masked} * {self._body.text(inner).within(7)}"
        return f"first_lanes({self._body.text(node).code}, count)"

    def _put(
        self,
        place: Place,
        value: str,
        op: str | None,
        scatters: Scatters | None,
    ) -> None:
        """Assign the value, or combine it with what is there."""
        body, vector = self._body, self._body.vector
        if op in ("max", "min"):
            value, op = f"{REDUCTIONS[op]}({body.read(place)}, {value})", None
        if (at := body.position(place)) is None:
            rows, function = body.rows(place), "scatter_add" if op else "scatter"
            if scatters is None or not (op or place.array in self.tables.values()):
                body.line(f"{function}({rows.arguments}, {rows.left}, {value})")
                return
            columns = scatters.setdefault(rows.arguments, (rows, function, {}))[2]
            if rows.column in columns:
                value = f"{columns[rows.column][1]} + ({value})"
            columns[rows.column] = (
                place,
                value if value.isidentifier() else body.assign("addend", value),
            )
        elif vector and (place.lanes or body.is_in_vectors(place)):
            count = vector.count * (not place.lanes)
            value = (
                f"spread({value}, {vector.lanes})" if place.array in self.tables.values() else value
            )
            body.line(f"{'add_to' if op else 'store'}({place.array}, {at}, {value}{count})")
        else:
            body.line(f"{place.array}[{at}] {'+=' if op else '='} {value}")


def _product(shape: Shape) -> Node:
    return math.prod(map(constant, shape), start=constant(1))


def _inner_axes(task: Task) -> Nest:
    return task.nest[task.nest.index(task.storage.node.detail) + 1 :]
