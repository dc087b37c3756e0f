"""From the graph to loops: what shares a loop, what is computed before it, and what is kept.

At each depth, whatever the tasks need before their next loop becomes a task too. Tasks that are
ready and have the same next axis share one loop, inside which the same is done again.
"""

import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gradmark.compiler.arrays import tensors
from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.loop_order import Nest
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.passes.vectorising import MAX_LANE_SUMS, Vectoriser, cost_of, is_transposed

MIN_KEPT_COST = 4  # a cheaper node is computed again in a later loop
MAX_KEPT = 1 << 16  # numbers
_LEAVES = ("constant", "axis", "input")

# How a reduction adds up: in a register, in lanes that are collapsed after its loop, or in place.
Accumulator = Literal["register", "lanes", "memory"]


@dataclass(frozen=True, eq=False)
class Storage:
    """Holds a node for all the values of `axes`, inside the loops `outer`."""

    node: Node
    outer: Nest
    axes: Nest
    accumulator: Accumulator | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """Evaluates `source` throughout `nest`, and assigns or adds it to the storage."""

    storage: Storage
    source: Node  # the storage's own node, a reduction's argument, or a table's write
    nest: Nest

    @property
    def moves_rows(self) -> bool:
        """Whether it loads along its source's last axis all at once."""
        return not self.source.free <= {*self.nest}


@dataclass(frozen=True)
class Ready:
    storage: Storage


@dataclass
class Loop:
    axis: Node
    tasks: list[Task]
    invariants: list[Node] = field(default_factory=list)  # computed just before it
    body: list["Step"] = field(default_factory=list)

    @property
    def work(self) -> int:
        return max(graph.size_of(task.nest) for task in self.tasks)


Step = Storage | Task | Loop | Ready  # a storage is declared, filled, and then ready


@dataclass
class _Needs:
    stored: dict[Node, Nest] = field(default_factory=dict)  # with the nest of a user of each
    invariants: dict[Node, None] = field(default_factory=dict)
    inside: dict[Node, None] = field(default_factory=dict)  # computed within the tasks' loop


class Scheduler:
    def __init__(self, program: Program, vectors: Vectoriser) -> None:
        self._program, self._vectors, self._nest = program, vectors, program.order.nest

    def schedule(self) -> list[Step]:
        return self._plan((), [], frozenset(), self._program.tables)

    def _plan(
        self,
        outer: Nest,
        given: Sequence[Task],
        known: frozenset[Node],
        wanted: Iterable[Node] = (),
    ) -> list[Step]:
        """`known` are the nodes that are stored further out."""
        tasks, storages = list(given), dict[Node, Storage]()

        def store(node: Node, user: Nest) -> None:
            if node not in storages:
                storages[node] = self._storage(node, outer, user)
                tasks.extend(self._tasks(storages[node]))

        for node in wanted:
            store(node, ())
        for task in tasks:  # which grows meanwhile
            for node, user in self._needs([task], outer, known).stored.items():
                store(node, user)

        steps: list[Step] = []
        waits = {task: self._needs([task], outer, known, storages).stored for task in tasks}
        declared, ready, loops = set[Node](), set[Node](), list[Loop]()
        while True:
            for node, storage in storages.items():
                if node not in ready and not any(task.storage is storage for task in waits):
                    steps += [storage] * (node not in declared) + [Ready(storage)]
                    ready.add(node)
            if not waits:
                break
            group = _next_group([it for it in waits if waits[it].keys() <= ready], len(outer))
            for task in group:
                del waits[task]
                if storages.get(node := task.storage.node) is task.storage and node not in declared:
                    steps.append(task.storage)
                    declared.add(node)
            if len(group[0].nest) == len(outer):
                steps += group
            else:
                steps.append(loop := Loop(group[0].nest[len(outer)], group))
                self._keep_for(loop, loops, outer, known, steps)
                loops.append(loop)

        for step in steps:
            if isinstance(step, Ready):
                known |= {step.storage.node}
            elif isinstance(step, Loop):
                step.invariants = [*self._needs(step.tasks, outer, known).invariants]
                step.body = self._plan((*outer, step.axis), step.tasks, known)
        return steps

    def _keep_for(
        self,
        loop: Loop,
        earlier: Sequence[Loop],
        outer: Nest,
        known: frozenset[Node],
        steps: list[Step],
    ) -> None:
        """Have earlier loops over the same axis store what would be dear to compute again."""
        for first in (each for each in earlier if each.axis is loop.axis):
            stored = known | _ready_among(steps)
            before = known | _ready_among(itertools.takewhile(lambda it: it is not first, steps))  # noqa: B023
            computed = self._needs(first.tasks, outer, before).inside
            dear = {it for it in computed if self._is_worth_keeping(it, outer, computed)}
            for node, user in self._needs(loop.tasks, outer, stored, dear).stored.items():
                if node in dear:
                    storage = self._storage(node, outer, user, is_copy=True)
                    first.tasks.append(Task(storage, node, self._nest(node.free)))
                    at = next(at for at, step in enumerate(steps) if step is first)
                    steps[at : at + 1] = [storage, first, Ready(storage)]

    def _is_worth_keeping(self, node: Node, outer: Nest, computed: Container[Node]) -> bool:
        nest = self._nest(node.free)
        axes, vector = nest[len(outer) :], self._vectors.axis_in(nest)
        if node.kind != "float" or node.op == "write" or not axes or nest[: len(outer)] != outer:
            return False
        if nest != self._nest(node.space)[: len(nest)]:
            return False
        lanes = self._vectors.lanes(vector) if vector and vector in outer else 1
        long_axes = sum(isinstance(axis.length, Symbol) for axis in axes)
        if long_axes > bool(outer) or graph.size_of(axes) * lanes > MAX_KEPT:
            return False
        cost, waiting, seen = 0, [node], set[Node]()
        while waiting and cost < MIN_KEPT_COST:
            if (it := waiting.pop()) in computed and it not in seen:
                is_dear = it.op in REDUCTIONS or (it.op == "load" and graph.is_strided(it, vector))
                cost += MIN_KEPT_COST if is_dear else cost_of(it)
                waiting += it.args
                seen.add(it)
        return cost >= MIN_KEPT_COST

    def _needs(
        self,
        tasks: Iterable[Task],
        outer: Nest,
        known: Container[Node],
        stored: Container[Node] = (),
    ) -> _Needs:
        """What the tasks need at this depth. Nodes in `stored` count as that, wherever they lie."""
        needs, seen = _Needs(), set[tuple[Node, Nest]]()
        waiting = [
            (each, task.nest, task.storage.node)
            for task in tasks
            for each in (task.source.args[:-1] if task.moves_rows else [task.source])
        ][::-1]
        while waiting:
            node, user, target = waiting.pop()
            if node.op in _LEAVES or node in known or (node, user) in seen:
                continue
            seen.add((node, user))
            nest = self._nest(node.space)
            shared = _shared_depth(node, nest, user)
            if node is not target and self._is_transposed(node):
                shared = min(shared, len(nest) - 1)
            is_elsewhere = shared < len(nest) or node.op == "table"
            if node in stored and node is not target:
                needs.stored.setdefault(node, user)
                continue
            if (
                is_elsewhere
                and not self._is_transposed(node)
                and self._is_read_in_place(node, user)
            ):
                nest = user
            elif shared > len(outer):
                needs.inside[node] = None
            elif is_elsewhere:
                needs.stored.setdefault(node, user)
                continue
            elif len(user) > len(outer) and len(nest) <= len(outer):
                needs.invariants[node] = None
            waiting += [(each, nest, target) for each in reversed(node.args)]
        return needs

    def _is_transposed(self, node: Node) -> bool:
        nest = self._nest(node.free)
        return node.kind == "float" and is_transposed(node, nest, self._vectors.axis_in(nest))

    def _is_read_in_place(self, node: Node, user: Nest) -> bool:
        """Whether a buffer would be no quicker than the node itself."""
        if node.op == "stop_gradient" or (node.kind != "float" and node.op not in REDUCTIONS):
            return True
        if node.op != "load" or graph.is_strided(node, self._vectors.axis_in(user)):
            return False
        looked_up = (it for it in in_order(node.args[1:]) if it.op == "load")
        return all(self._nest(it.free) == user[: len(it.free)] for it in looked_up)

    def _storage(self, node: Node, outer: Nest, user: Nest, is_copy: bool = False) -> Storage:
        nest = self._nest(node.space)
        axes, vector = self._nest(node.free - {*outer}), self._vectors.axis_in(nest)
        if graph.size_of(axes) > self._program.max_buffer:
            shape = " × ".join(f"{graph.size_of([axis]):,}" for axis in axes)
            tensors.refuse(f"a loss that needs a whole intermediate array of {shape}")
        accumulator: Accumulator | None = None
        if node.op in REDUCTIONS and not is_copy:
            inner, accumulator = nest[nest.index(node.detail) + 1 :], "memory"
            is_across = not self._vectors.is_whole(node.detail) and vector is node.detail
            if not inner:
                accumulator = "register"
            elif (
                is_across
                and (node.op, node.kind) == ("sum", "float")
                and graph.size_of(inner) <= MAX_LANE_SUMS
            ):
                return Storage(node, outer, axes, "lanes")
        readers = self._vectors.axis_in(user)
        is_read_more = readers in axes and graph.size_of(user) > graph.size_of(nest)
        last = readers if node.op == "load" or vector not in axes or is_read_more else vector
        return Storage(node, outer, tuple(sorted(axes, key=lambda it: it is last)), accumulator)

    def _tasks(self, storage: Storage) -> list[Task]:
        node = storage.node
        if node.op == "table":
            return [Task(storage, write, self._nest(write.free)) for write in node.args]
        nest = self._nest(node.space)
        if (
            self._is_transposed(node)
            and self._vectors.axis_in(nest) in storage.outer
            and storage.axes[-1] is nest[-1]
        ):
            return [Task(storage, node, nest[:-1])]
        return [
            Task(storage, node.args[0] if storage.accumulator else node, self._nest(node.space))
        ]


def _ready_among(steps: Iterable[Step]) -> set[Node]:
    return {each.storage.node for each in steps if isinstance(each, Ready)}


def _shared_depth(node: Node, nest: Nest, user: Nest) -> int:
    """How many loops a node can share with its user. A reduction must end before it is used."""
    depth = 0
    for ours, theirs in zip(nest, user, strict=False):
        if ours is not theirs or ours not in node.free:
            break
        depth += 1
    return depth


def _next_group(ready: Sequence[Task], depth: int) -> list[Task]:
    """The longest loop waits, so that as many tasks as possible can join it."""
    loops: dict[Node, list[Task]] = {}
    for task in ready:
        if len(task.nest) > depth:
            loops.setdefault(task.nest[depth], []).append(task)
    at_once = [task for task in ready if len(task.nest) == depth]
    if fills := [task for task in at_once if len(task.storage.outer) == depth]:
        return fills
    if at_once and not loops:  # inside a loop they go last, to be scattered together
        return at_once
    return min(loops.values(), key=lambda tasks: max(graph.size_of(it.nest) for it in tasks))
