"""The instructions for each action of a schedule."""

import math
from collections.abc import Mapping, Sequence

from gradmark.compiler.arrays.dtypes import INT64
from gradmark.compiler.arrays.operations import identity
from gradmark.compiler.arrays.sizes import Shape, Symbol
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.expressions.indices import entries_in
from gradmark.compiler.expressions.loop_order import Nest
from gradmark.compiler.loops.program import Array, For, Function, Statement, Value, While
from gradmark.compiler.passes.emitting import jamming
from gradmark.compiler.passes.emitting.builder import Builder, Operand, assigned_in, used_in
from gradmark.compiler.passes.emitting.reductions import Reductions
from gradmark.compiler.passes.emitting.values import Address, Values, VectorLoop
from gradmark.compiler.passes.emitting.writing import Writer
from gradmark.compiler.passes.scheduling.schedule import (
    Action,
    AxisLoop,
    OrderedLoop,
    Ready,
    Storage,
    Task,
)
from gradmark.compiler.passes.scheduling.tables import is_apart, is_covered, is_in_order
from gradmark.compiler.passes.vectorising import Vectoriser, cost_of
from gradmark.compiler.runtime.threads import MIN_WORK_PER_THREAD

# In additions for each lane. A thread's least work then takes about 60 µs, and starting it 45 µs.
PLAIN_PASS_COST = 3
MIN_THREADED_SHARE = 0.1  # of the longest loop's work
MAX_UNFETCHED_LENGTH = 1024
MAX_PEELED_COST = 80  # of a loop's body, in additions


class Emitter:
    def __init__(
        self, builder: Builder, values: Values, vectors: Vectoriser, outputs: Mapping[Node, Array]
    ) -> None:
        """`outputs` are the arrays that some tables are to be written in."""
        self._builder, self._values, self._vectors = builder, values, vectors
        self._outputs, self._reductions = outputs, Reductions(builder, values, vectors)
        self._addresses: dict[Storage, Address] = {}
        self._functions = 0

    def emit(self, actions: Sequence[Action]) -> None:
        most = max((each.work for each in actions if isinstance(each, AxisLoop)), default=0)
        for action in actions:
            is_long = isinstance(action, AxisLoop) and action.work >= MIN_THREADED_SHARE * most
            if isinstance(action, AxisLoop) and is_long and self._can_be_split(action):
                self._in_parts(action)
            else:
                self._actions([action], ())

    def _actions(self, actions: Sequence[Action], outer: Nest) -> None:
        writer = Writer(self._builder, self._values)
        for action in actions:
            if isinstance(action, Storage):
                self._declare(action)
            elif isinstance(action, Ready):
                if action.storage in self._addresses:
                    self._values.stored[action.storage.node] = self._addresses[action.storage]
            elif isinstance(action, AxisLoop):
                self._axis_loop(action, outer, 0, self._values.of(constant(action.axis.length)))
            elif isinstance(action, OrderedLoop):
                self._ordered_loop(action)
            else:
                self._task(action, writer)
        writer.finish()

    def _size(self, shape: Shape) -> Operand:
        return self._values.of(entries_in(shape))

    def _declare(self, storage: Storage) -> None:
        builder, values, node = self._builder, self._values, storage.node
        dtype = values.dtypes[node.kind]
        if node.op in graph.ARRAYS:
            if node.op != "final":  # which is its loop's state
                self._declare_array(node)
        elif storage.axes:
            shape = tuple(axis.length for axis in storage.axes)
            lanes = values.vector.lanes if values.vector else 0
            size = self._size((*shape, lanes or 1))
            array = builder.allocate("sums" if node.op == "sum" else "block", dtype, size)
            if storage.accumulator == "memory":
                builder.do(
                    "fill", array, size, values.number(identity(node.op, node.kind), node.kind)
                )
            self._addresses[storage] = Address(array, shape, storage.axes, lanes)

    def _declare_array(self, node: Node) -> None:
        builder, values = self._builder, self._values
        entries = entries_in(node.shape)
        size = values.of(node.args[0] * entries if node.op == "history" else entries)
        array = self._outputs.get(node) or builder.allocate(node.op, values.dtypes[node.kind], size)
        if not is_covered(node):
            builder.do("fill", array, size, values.number(0, node.kind))
        values.arrays[node] = array

    def _task(self, task: Task, writer: Writer) -> None:
        values, storage, source = self._values, task.storage, task.source
        if source.op in graph.WRITES:
            address = Address(values.arrays[storage.node], source.detail, source.args[1:])
            adds = source.op == "write" and not is_covered(storage.node)
            value = values.of(source.args[0])
            writer.put(address, value, "sum" if adds else None, can_wait=not is_in_order(task))
        elif source.op in graph.ROUTINES:
            self._routine(source)
        elif task.moves_rows:
            values.transpose(source, self._addresses[storage])
        elif storage.accumulator:
            self._reductions.add(task, self._addresses.get(storage), writer)
        else:
            self._keep(storage, values.of(source))

    def _keep(self, storage: Storage, value: Operand) -> None:
        if storage in self._addresses:
            Writer(self._builder, self._values).put(self._addresses[storage], value, None)
        else:
            self._values.known[storage.node] = value

    def _routine(self, node: Node) -> None:
        (*batch, m, n), *settings = node.detail
        if node.op == "matrix_product":
            lengths, settings = [m, settings[0], n], settings[1:]
        else:
            lengths = [m, n] if node.op == "triangular_solve" else [n]
        arrays = [self._values.arrays[each] for each in (node, *node.args)]
        sizes = [self._size(shape) for shape in (tuple(batch), *((it,) for it in lengths))]
        self._builder.do(node.op, *arrays, *sizes, *settings)

    def _axis_loop(self, loop: AxisLoop, outer: Nest, start: Operand, stop: Operand) -> None:
        values, axis = self._values, loop.axis
        for node in loop.invariants:
            if node.kind != "int" or node.op == "position":
                values.of(node)
        nest = (*outer, axis)
        lanes = self._vectors.lanes(axis) if self._vectors.axis_in(nest) is axis else 0
        ending = _ending_in(loop)
        for task in ending:
            self._reductions.start(task, lanes, not outer)
        if lanes and self._vectors.is_whole(axis):
            with values.in_a_block(VectorLoop(axis, lanes, None, None)):
                self._actions(loop.body, nest)
        elif lanes:
            self._in_blocks(loop, nest, start, stop)
        else:
            self._one_by_one(loop, nest, start, stop)
        for task in ending:
            if task.storage.accumulator == "lanes":
                self._reductions.collapse_lanes(task, self._addresses[task.storage])
            else:
                self._keep(task.storage, self._reductions.result(task, lanes))

    def _in_blocks(self, loop: AxisLoop, nest: Nest, start: Operand, stop: Operand) -> None:
        """If its body is short, only last blocks of their own test how many rows are left.

        Those fill one register each, since every register of a partial block is dear to store.
        """
        builder, axis, lanes = self._builder, loop.axis, self._vectors.lanes(loop.axis)

        def emit_a_block(first: Operand, count: Operand | None) -> None:
            with self._values.in_a_block(VectorLoop(axis, lanes, first, count)):
                self._actions(loop.body, nest)

        if _cost_of_a_block(loop) <= MAX_PEELED_COST:
            middle = builder.rounded_down(start, stop, lanes)
            with builder.loop(_counter_name(axis), start, middle, lanes) as counter:
                # A load that is given a count also prefetches.
                emit_a_block(counter, lanes if _may_be_long(loop) else None)
            start = middle
            if all(task.storage.node.op == "sum" for task in _ending_in(loop)):
                lanes = self._vectors.register_lanes
        if isinstance(start, int) and isinstance(stop, int) and stop - start < lanes:
            if stop > start:
                emit_a_block(start, stop - start)
            return
        with builder.loop(_counter_name(axis), start, stop, lanes) as counter:
            emit_a_block(counter, builder.like("subtract", stop, counter, name="count"))

    def _one_by_one(self, loop: AxisLoop, nest: Nest, start: Operand, stop: Operand) -> None:
        builder, values, name = self._builder, self._values, _counter_name(loop.axis)

        def body_at(counter: Value, ahead: int = 0) -> list[Statement]:
            with builder.new_block() as body, values.in_a_block():
                values.known[loop.axis] = builder.like("add", counter, ahead) if ahead else counter
                self._actions(loop.body, nest)
            return body

        counter = Value(name, INT64)
        body = body_at(counter)
        passes = jamming.passes_for(body)
        if passes > 1:
            together = Value(name, INT64)
            jammed = jamming.jammed([body_at(together, ahead) for ahead in range(passes)])
            middle = builder.rounded_down(start, stop, passes)
            builder.block.append(For(together, start, middle, passes, jammed, assigned_in(jammed)))
            start = middle
        if not (isinstance(start, int) and start == stop):
            builder.block.append(For(counter, start, stop, 1, body, assigned_in(body)))

    def _ordered_loop(self, action: OrderedLoop) -> None:
        builder, values, loop = self._builder, self._values, action.loop
        arrays: dict[Node, Array] = {}
        for state, carried in loop.states.items():
            size = self._size(state.shape)
            arrays[state] = builder.allocate("state", values.dtypes[state.kind], size)
            builder.do("copy", arrays[state], values.arrays[carried.first], size)
        if loop.op == "while":
            self._while_loop(action, arrays)
        else:
            count = values.of(loop.limit)
            last = values.of(loop.limit - 1) if loop.counts_down else None
            with builder.loop("taken" if loop.counts_down else "step", 0, count) as taken:
                step = taken if last is None else builder.like("subtract", last, taken, name="step")
                self._step(action, arrays, step)
        for task in action.tasks:
            if task.source.op == "final":
                values.arrays[task.source] = arrays[control.state_of(task.source)]

    def _while_loop(self, action: OrderedLoop, arrays: Mapping[Node, Array]) -> None:
        builder, values, loop = self._builder, self._values, action.loop
        taken = builder.variable("step", 0)
        with builder.new_block() as head, values.in_a_block():
            values.arrays.update(arrays)
            values.known[loop.step] = builder.read(taken)
            self._actions(action.head, ())
            test = values.of(graph.load(loop.limit, (), ()))
        with builder.new_block() as body:
            step = builder.read(taken)
            self._step(action, arrays, step)
            builder.do("assign", taken, builder.like("add", step, 1))
        builder.block.append(While(head, test, body, assigned_in([*head, *body])))

    def _step(self, action: OrderedLoop, arrays: Mapping[Node, Array], step: Operand) -> None:
        values = self._values
        with values.in_a_block():
            values.arrays.update(arrays)
            values.known[action.loop.step] = step
            self._actions(action.body, ())
            self._actions(action.updates, ())
            for state, carried in action.loop.states.items():
                if carried.next.op != "updated":
                    following = values.arrays[carried.next]
                    self._builder.do("copy", arrays[state], following, self._size(state.shape))

    def _can_be_split(self, loop: AxisLoop) -> bool:
        if self._vectors.is_whole(loop.axis) or any(map(is_in_order, loop.tasks)):
            return False
        can_grow = any(isinstance(axis.length, Symbol) for it in loop.tasks for axis in it.nest)
        if not can_grow and loop.work * self._weight(loop) < 2 * MIN_WORK_PER_THREAD:
            return False
        reductions = (it.storage.node for it in loop.tasks if it.storage.accumulator)
        return all(it.op == "sum" for it in reductions if it.detail is loop.axis)

    def _weight(self, loop: AxisLoop) -> int:
        """How many plain passes one of its innermost loop counts for."""
        deepest = max((task.nest for task in loop.tasks), key=graph.size_of)
        sources = [task.source for task in loop.tasks if task.nest == deepest]
        cost = _cost_along(deepest[-1], sources) / self._vectors.register_lanes
        return max(1, round(cost / PLAIN_PASS_COST))

    def _in_parts(self, loop: AxisLoop) -> None:
        """It becomes a function, which each thread calls for a part of the axis."""
        builder, values = self._builder, self._values
        numbers = [it.storage for it in _ending_in(loop) if it.storage not in self._addresses]
        for storage in numbers:
            array = builder.allocate("total", values.dtypes[storage.node.kind], 1)
            self._addresses[storage] = Address(array, (), ())
        summed: dict[Array, Operand] = {}
        for task in (it for it in loop.tasks if not is_apart(it, loop)):
            if address := self._addresses.get(task.storage):
                summed[address.array] = self._size(address.shape)
            else:
                summed[values.arrays[task.storage.node]] = self._size(task.storage.node.shape)
        start, stop = Value("start", INT64), Value("stop", INT64)
        with builder.new_block() as body, values.in_a_block():
            self._axis_loop(loop, (), start, stop)
        shared = tuple(it for it in used_in(body) if it not in (start, stop) and it not in summed)
        self._functions += 1
        function = Function(f"loop_{self._functions}", (start, stop, *shared, *summed), body)
        deepest = max((task.nest for task in loop.tasks), key=graph.size_of)
        length = self._size((loop.axis.length,))
        work = self._size((*(axis.length for axis in deepest), self._weight(loop)))
        builder.do("in_parts", function, length, work, shared, tuple(summed.items()))


def _may_be_long(loop: AxisLoop) -> bool:
    """A state that is short when it is traced is taken to stay in the cache."""
    is_in_a_step = all(task.source.scope for task in loop.tasks)
    can_grow = isinstance(loop.axis.length, Symbol) and not is_in_a_step
    return can_grow or graph.size_of([loop.axis]) > MAX_UNFETCHED_LENGTH


def _cost_of_a_block(loop: AxisLoop) -> float:
    if any(isinstance(action, AxisLoop) for action in loop.body):
        return math.inf
    return _cost_along(loop.axis, [task.source for task in loop.tasks])


def _cost_along(axis: Node, sources: Sequence[Node]) -> int:
    """Of what must be computed again at each position on the axis."""

    def operands(node: Node) -> Sequence[Node]:
        return node.args if axis in node.free and node.op != "load" else ()

    return sum(cost_of(node) for node in in_order(sources, operands) if axis in node.free)


def _counter_name(axis: Node) -> str:
    return "t" if isinstance(axis.length, Symbol) else "k"


def _ending_in(loop: AxisLoop) -> list[Task]:
    """The reductions over its axis that are built up outside their storage."""
    return [
        task
        for task in loop.tasks
        if task.storage.accumulator in ("register", "lanes")
        and task.storage.node.detail is loop.axis
    ]
