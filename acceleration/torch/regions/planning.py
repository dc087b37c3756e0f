"""Cuts a graph into stages, in an order that keeps the meaning of its writes and its draws."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod

from gradmark.acceleration.partition import Operation, Plan, Prices, Work, partition
from gradmark.acceleration.torch.graphs.graph import Call, Graph, Value
from gradmark.compiler.arrays.refusals import refuse

EAGER = Prices(operation_s=8e-6, entry_s=6e-10, indexed_s=3e-9, region_s=1e-4)
FORWARD = replace(EAGER, region_s=3e-5)  # a call's work already tells that it has no gradient


def plan_of(graph: Graph, kept: Mapping[Call, str]) -> Plan:
    """The `node` of each operation is a call, or None. Its other values only give an order."""
    _require_plain_results(graph)
    prices = EAGER if any(value.requires_grad for value in graph.outputs) else FORWARD
    pinned: set[Call] = set()
    while True:
        operations = _Ordering(graph.calls, graph.outputs).operations(kept, pinned)
        values = (it for each in operations for it in (*each.reads, *each.writes))
        sizes = {it: _size_of(it) for it in (*values, *graph.outputs)}
        plan = partition(operations, graph.outputs, sizes, prices)
        strays = {it for region in plan.regions for it in _stray_writes(region.operations)}
        if not strays:
            return plan
        pinned |= strays


def calls_of(operations: Sequence[Operation]) -> list[Call]:
    return [each.node for each in operations if isinstance(each.node, Call)]


def _require_plain_results(graph: Graph) -> None:
    """The caller may ask for the gradient that comes back to a result from the others.

    A cut after its last write shows all of that, unless the result is a view that is older than the
    write, or autograd does not see the write.
    """
    results = {it for it in graph.outputs if it.requires_grad}
    if len(results) < 2:
        return
    made, viewed, detached = set[Hashable](), set[Hashable](), set[Hashable]()
    for call in graph.calls:
        for memory in made.intersection(call.written):
            if memory in viewed or memory in detached or not call.has_grad:
                refuse("a change in place to a result by way of a view, or without grad", call.line)
        memories = {it.memory for it in call.made if it in results}
        made |= memories
        if call.is_view:
            viewed |= memories
        if call.is_view and ("detach" in call.operators or not call.has_grad):
            detached.update(it.memory for it in call.made)


def _size_of(value: Hashable) -> int:
    return prod(value.shape) if isinstance(value, Value) else 0


def _stray_writes(operations: Sequence[Operation]) -> list[Call]:
    """Those of a region to memory that it has not made."""
    calls = calls_of(operations)
    own = {value.memory for call in calls if not call.is_view for value in call.made}
    return [call for call in calls if not own.issuperset(call.written)]


class _Ordering:
    """A write gives a token. Later uses of that memory read it, and earlier ones give it theirs."""

    def __init__(self, calls: Sequence[Call], outputs: Sequence[Value]) -> None:
        self._calls, self._outputs = calls, set(outputs)
        self._last_writes = {memory: call for call in calls for memory in call.written}
        self._to_be_written = set(self._last_writes)
        self._writes: dict[Hashable, object] = {}  # the latest token, by memory
        self._uses = defaultdict[Hashable, list[object]](list)  # the tokens since then
        self._results_made: list[Value] = []
        self._cuts: dict[Value, object] = {}
        self._operations: list[Operation] = []

    def operations(self, kept: Mapping[Call, str], pinned: Collection[Call]) -> list[Operation]:
        for call in self._calls:
            cuts = [self._cut_at(it) for it in self._watchable_by(call)]
            # A view reads no numbers, so it can be made before a write or after it.
            is_timeless = call.is_view and call not in kept
            waits_for, gives = ([], []) if is_timeless else self._tokens_of(call)
            operation = Operation(
                call,
                [*call.reads, *cuts, *waits_for],
                [*call.made, *gives],
                call.work,
                call.line,
                kept.get(call),
                is_cheap=self._is_cheap(call),
                is_ordered=call in kept or call in pinned,
            )
            self._operations.append(operation)
            self._results_made += [value for value in call.made if value in self._outputs]
        return self._operations

    def _is_cheap(self, call: Call) -> bool:
        """Whether it may be made again for each stage that needs it."""
        if self._outputs.intersection(call.made):
            return False
        is_written = any(value.memory in self._last_writes for value in call.made)
        return call.is_view or (bool(call.made) and not call.reads and not is_written)

    def _tokens_of(self, call: Call) -> tuple[list[object], list[object]]:
        memories, token = {value.memory for value in call.reads}, object()
        waits_for = [self._writes[it] for it in memories if it in self._writes]
        is_awaited = bool(memories & self._to_be_written)
        for memory in call.written:
            waits_for += self._uses.pop(memory, [])
            self._writes[memory] = token
            if self._last_writes[memory] is call:
                self._to_be_written.remove(memory)
        for memory in memories.difference(call.written) & self._to_be_written:
            self._uses[memory].append(token)
        return waits_for, [token] if is_awaited else []

    def _watchable_by(self, reader: Call) -> list[Value]:
        """The results that it reads. The caller may ask for the gradient that comes back to them.

        After a write, that of a view passes through its base, even if the view is the older.
        """
        memories = {value.memory for value in reader.reads} & self._writes.keys()
        read = [it for it in self._results_made if it in reader.reads or it.memory in memories]
        are_final = [it for it in read if it.memory not in self._to_be_written]
        return [it for it in are_final if it.requires_grad and reader.has_grad]

    def _cut_at(self, value: Value) -> object:
        """A token that keeps the value's readers out of the region that makes it."""
        if value not in self._cuts:
            self._cuts[value] = token = object()
            reads = [value, self._writes.get(value.memory, value)]
            self._operations.append(Operation(None, reads, [token], Work(0), is_ordered=True))
        return self._cuts[value]
