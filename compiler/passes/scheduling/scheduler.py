"""At each depth, whatever the tasks need before their next loop becomes a task too.

Tasks that are ready and have the same next loop share it, and inside it the same is done again.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.indices import is_strided
from gradmark.compiler.expressions.loop_order import Nest
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.passes.scheduling.needs import Depth, Needs, Role, Use
from gradmark.compiler.passes.scheduling.schedule import (
    Accumulator,
    Action,
    AxisLoop,
    OrderedLoop,
    Ready,
    Storage,
    Task,
    ready_among,
)
from gradmark.compiler.passes.vectorising import MAX_LANE_SUMS, Vectoriser, cost_of

MIN_KEPT_COST = 4  # a cheaper node is computed again in a later loop
MAX_KEPT = 1 << 16  # numbers


class Scheduler:
    def __init__(self, program: Program, vectors: Vectoriser) -> None:
        self._program, self._vectors, self._nest = program, vectors, program.order.nest

    def schedule(self) -> list[Action]:
        return self._plan(Depth((), frozenset(), frozenset()), [], self._program.roots)

    def _plan(
        self, depth: Depth, given: Sequence[Task], wanted: Iterable[Node] = ()
    ) -> list[Action]:
        tasks, storages = list(given), dict[Node, Storage]()

        def store(node: Node, user: Nest, is_repeated: bool = False) -> None:
            if node not in storages and node not in depth.known:
                storages[node] = self._storage(node, depth.outer, user)
                if not is_repeated:  # what a loop takes from outside is whole in any framework
                    self._refuse_if_too_large(storages[node])
                tasks.extend(self._tasks(storages[node]))

        for node in wanted:
            store(node, ())
        needs = Needs(depth, self._vectors)
        for task in tasks:  # which grows meanwhile
            for use in needs.new([task], "stored"):
                store(use.node, use.user, use.is_repeated)

        actions = self._ordered(depth, tasks, storages)
        for action in actions:
            if isinstance(action, Ready):
                depth = replace(depth, known=depth.known | {action.storage.node})
            elif isinstance(action, AxisLoop):
                invariants = Needs(depth, self._vectors).new(action.tasks, "invariant")
                action.invariants = [use.node for use in invariants]
                inner = replace(depth, outer=(*depth.outer, action.axis))
                action.body = self._plan(inner, action.tasks)
            elif isinstance(action, OrderedLoop):
                self._plan_step(action, replace(depth, steps=depth.steps | {action.loop.step}))
        return actions

    def _ordered(
        self, depth: Depth, tasks: Sequence[Task], storages: dict[Node, Storage]
    ) -> list[Action]:
        needs = Needs(depth, self._vectors, storages)
        waits = {task: needs.awaited(task) for task in tasks}
        actions, computed = list[Action](), dict[Node, AxisLoop]()
        undeclared, unready, ready = {*storages.values()}, [*storages.values()], set[Node]()

        def declare(storage: Storage) -> None:
            if storage in undeclared:
                undeclared.remove(storage)
                actions.append(storage)

        while True:
            unfinished = {task.storage for task in waits}
            for storage in (it for it in unready if it not in unfinished):
                declare(storage)
                actions.append(Ready(storage))
                ready.add(storage.node)
            unready = [it for it in unready if it in unfinished]
            if not waits:
                return actions
            blocked = [task for task in waits if not waits[task] <= ready]
            group = _next_group([it for it in waits if waits[it] <= ready], blocked, depth)
            for task in group:
                del waits[task]
                declare(task.storage)
            if loop := group[0].ordered_loop:
                actions.append(OrderedLoop(control.Loop.of(loop), group))
            elif len(group[0].nest) == len(depth.outer):
                actions += group
            else:
                actions.append(last := AxisLoop(group[0].nest[len(depth.outer)], group))
                self._keep_for(last, computed, depth, actions, ready)

    def _plan_step(self, action: OrderedLoop, depth: Depth) -> None:
        loop = action.loop
        if loop.op == "while":
            action.head = self._plan(depth, [], [loop.limit])
        wanted, updates = list[Node](), list[Task]()
        for state, carried in loop.states.items():
            if carried.next.op != "updated":
                wanted.append(carried.next)
                continue
            writes = control.writes_of(carried.next)
            updates += [Task(Storage(state), it, self._nest(it.free)) for it in writes]
            beneath = in_order(writes, lambda it: () if it.op in graph.ARRAYS else it.args)
            wanted += [it for it in beneath if it.op in graph.ARRAYS and it.op != "state"]
        inner = [(it.storage, it.source.args[1]) for it in action.tasks if it.source.op != "final"]
        tasks = [Task(storage, write, self._nest(write.free)) for storage, write in inner]
        action.body = self._plan(depth, tasks, wanted)
        depth = replace(depth, known=depth.known | ready_among(action.body))
        for task in updates:  # one by one, as their order matters
            action.updates += self._plan(depth, [task])
            depth = replace(depth, known=depth.known | ready_among(action.updates))

    def _keep_for(
        self,
        loop: AxisLoop,
        computed: dict[Node, AxisLoop],
        depth: Depth,
        actions: list[Action],
        ready: set[Node],
    ) -> None:
        """Have earlier loops store what would be dear to compute again.

        `computed` has the first loop in which each node is computed. This one's are added to it.
        """

        def uses(role: Role, stored: Container[Node] = ()) -> list[Use]:
            now = replace(depth, known=depth.known | ready)
            return Needs(now, self._vectors, stored).new(loop.tasks, role)

        inside = [use.node for use in uses("inside")]
        again = {it for it in inside if it in computed and computed[it].axis is loop.axis}
        if dear := {it for it in again if self._is_worth_keeping(it, depth.outer, again)}:
            kept = {use.node: use.user for use in uses("stored", dear) if use.node in dear}
            for node, user in kept.items():
                storage = self._storage(node, depth.outer, user, is_copy=True)
                first = computed[node]
                first.tasks.append(Task(storage, node, self._nest(node.free)))
                at = next(at for at, action in enumerate(actions) if action is first)
                actions[at : at + 1] = [storage, first, Ready(storage)]
                ready.add(node)
            inside = [use.node for use in uses("inside")]
        for node in inside:
            computed.setdefault(node, loop)

    def _is_worth_keeping(self, node: Node, outer: Nest, computed: Container[Node]) -> bool:
        nest = self._nest(node.free)
        axes, vector = nest[len(outer) :], self._vectors.axis_in(nest)
        if node.kind != "float" or node.op in graph.WRITES or not axes:
            return False
        if nest[: len(outer)] != outer or nest != self._nest(node.space)[: len(nest)]:
            return False
        lanes = self._vectors.lanes(vector) if vector and vector in outer else 1
        long_axes = sum(isinstance(axis.length, Symbol) for axis in axes)
        if long_axes > bool(outer) or graph.size_of(axes) * lanes > MAX_KEPT:
            return False
        cost, waiting, seen = 0, [node], set[Node]()
        while waiting and cost < MIN_KEPT_COST:
            if (it := waiting.pop()) in computed and it not in seen:
                is_dear = it.op in REDUCTIONS or (it.op == "load" and is_strided(it, vector))
                cost += MIN_KEPT_COST if is_dear else cost_of(it)
                waiting += it.args
                seen.add(it)
        return cost >= MIN_KEPT_COST

    def _refuse_if_too_large(self, storage: Storage) -> None:
        if graph.size_of(storage.axes) > self._program.max_buffer:
            shape = " × ".join(f"{graph.size_of([axis]):,}" for axis in storage.axes)
            what = f"a loss that needs a whole intermediate array of {shape}"
            refusals.refuse(what, storage.node.line)

    def _storage(self, node: Node, outer: Nest, user: Nest, is_copy: bool = False) -> Storage:
        nest = self._nest(node.space)
        axes, vector = self._nest(node.free - {*outer}), self._vectors.axis_in(nest)
        accumulator: Accumulator | None = None
        if node.op in REDUCTIONS and not is_copy:
            inner = nest[nest.index(node.detail) + 1 :]
            accumulator = "memory" if inner else "register"
            is_across = not self._vectors.is_whole(node.detail) and vector is node.detail
            is_float_sum = (node.op, node.kind) == ("sum", "float")
            if inner and is_across and is_float_sum and graph.size_of(inner) <= MAX_LANE_SUMS:
                return Storage(node, outer, axes, "lanes")
        readers = self._vectors.axis_in(user)
        is_read_more = readers in axes and graph.size_of(user) > graph.size_of(nest)
        last = readers if node.op == "load" or vector not in axes or is_read_more else vector
        return Storage(node, outer, tuple(sorted(axes, key=lambda it: it is last)), accumulator)

    def _tasks(self, storage: Storage) -> list[Task]:
        node, nest = storage.node, self._nest(storage.node.space)
        if node.op in ("table", "history"):
            return [Task(storage, it, self._nest(it.free)) for it in control.writes_of(node)]
        if (
            self._vectors.is_transposed(node)
            and self._vectors.axis_in(nest) in storage.outer
            and storage.axes[-1] is nest[-1]
        ):
            return [Task(storage, node, nest[:-1])]
        return [Task(storage, node.args[0] if storage.accumulator else node, nest)]


def _next_group(ready: Sequence[Task], blocked: Sequence[Task], depth: Depth) -> list[Task]:
    """The longest loop waits, so that as many tasks as possible can join it."""
    level = len(depth.outer)
    at_once, axis_loops, ordered = list[Task](), dict[Node, list[Task]](), dict[Node, list[Task]]()
    for task in ready:
        if task.ordered_loop:
            ordered.setdefault(task.ordered_loop, []).append(task)
        elif len(task.nest) > level:
            axis_loops.setdefault(task.nest[level], []).append(task)
        else:
            at_once.append(task)
    if fills := [task for task in at_once if len(task.storage.outer) == level]:
        return fills
    incomplete = {task.ordered_loop for task in blocked}
    if complete := [tasks for loop, tasks in ordered.items() if loop not in incomplete]:
        return complete[0]
    if axis_loops:
        return min(axis_loops.values(), key=lambda its: max(graph.size_of(it.nest) for it in its))
    # Inside a loop these go last, to be scattered together.
    return at_once or next(iter(ordered.values()))
