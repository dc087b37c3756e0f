"""Which operations of a function the compiler takes, and which the framework keeps.

This knows no framework. A value is written by one operation at most.
The costs are rough. They only spare compilations that cannot pay, and a race decides the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradmark.acceleration.trial import MIN_GAIN
from gradmark.compiler.arrays.lines import Line

Value = Any  # the framework's own, and hashable

BOUNDARY_ENTRY_S = 1e-9  # an entry that passes into or out of a region, and its cotangent
MULTIPLY_ADD_S = 8e-11  # with the two more of the reverse pass, whoever computes it


@dataclass(frozen=True)
class Work:
    """What computing a value takes. A loop's is that of its body, times its steps."""

    operations: float = 1
    entries: float = 0  # computed or summed in order
    indexed: float = 0  # entries that are gathered or scattered
    multiply_adds: float = 0  # of matrix products, convolutions and factorisations

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.operations + other.operations,
            self.entries + other.entries,
            self.indexed + other.indexed,
            self.multiply_adds + other.multiply_adds,
        )

    def times(self, n: float) -> "Work":
        return Work(n * self.operations, n * self.entries, n * self.indexed, n * self.multiply_adds)


@dataclass(frozen=True)
class Prices:
    """The seconds that a unit of each kind of work adds to a value and its gradient."""

    operation_s: float
    entry_s: float
    indexed_s: float
    region_s: float = 0.0  # of calling a region's two kernels from this framework

    def seconds(self, work: Work) -> float:
        return (
            work.operations * self.operation_s
            + work.entries * self.entry_s
            + work.indexed * self.indexed_s
            + work.multiply_adds * MULTIPLY_ADD_S
        )


KERNEL = Prices(operation_s=2e-9, entry_s=2e-10, indexed_s=5e-10)


@dataclass(frozen=True, eq=False)
class Operation:
    node: Any  # the framework's own
    reads: Sequence[Value]
    writes: Sequence[Value]
    work: Work = Work()
    line: Line | None = None
    kept_as: str | None = None  # if the framework must keep it, what it is: "a convolution"
    is_cheap: bool = False  # as a broadcast, a view or a constant is, so that it may be repeated
    is_ordered: bool = False  # it has an effect, so it is kept, and in order with others that do


@dataclass(frozen=True)
class Stage:
    operations: list[Operation]  # in their first order; a cheap one may be in several stages
    inputs: list[Value]
    outputs: list[Value]  # what later stages read, and the function's own results
    is_region: bool
    saved_s: float = 0.0  # what compiling it promises


@dataclass(frozen=True)
class Plan:
    stages: list[Stage]
    kept: list[Operation]  # those that have a `kept_as`, the dearest first
    own_s: float  # the framework's time for the whole

    @property
    def regions(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.is_region]

    @property
    def is_hopeless(self) -> bool:
        """Whether the kept operations leave too little to win. `kept[0]` is then the reason."""
        new_s = self.own_s - sum(region.saved_s for region in self.regions)
        return bool(self.kept) and self.own_s <= MIN_GAIN * new_s


def partition(
    operations: Sequence[Operation],
    results: Sequence[Value],
    sizes: Mapping[Value, int],
    prices: Prices,
) -> Plan:
    """Stages that give the `results` when they are run in order.

    `sizes` has the number of entries of every value, and `prices` are the framework's.
    """
    graph = _Graph(operations, results, sizes)
    own_s = sum(prices.seconds(each.work) for each in operations)
    stages, left = [], list[Operation]()
    for level, members in sorted(_by_level(graph).items()):
        if level % 2:
            left += members
            continue
        regions = []
        for group in graph.connected(members, set(members).__contains__):
            region = graph.stage(group, is_region=True)
            saved_s = _saved_s(region, graph, prices)
            if saved_s > 0:
                regions.append(replace(region, saved_s=saved_s))
            else:
                left += group
        if regions:
            stages += [graph.stage(left, is_region=False), *regions]
            left = []
    stages.append(graph.last_stage(left))
    kept = [each for each in operations if each.kept_as]
    kept.sort(key=lambda each: prices.seconds(each.work), reverse=True)
    return Plan([stage for stage in stages if stage.operations], kept, own_s)


def _saved_s(region: Stage, graph: "_Graph", prices: Prices) -> float:
    work = sum((each.work for each in region.operations), Work(0))
    # The framework reads the function's own arguments and writes their gradients just the same.
    crossing = [it for it in [*region.inputs, *region.outputs] if it in graph.writer]
    boundary_s = prices.region_s + BOUNDARY_ENTRY_S * graph.size(crossing)
    return prices.seconds(work) - KERNEL.seconds(work) - boundary_s


def _is_kept(operation: Operation) -> bool:
    return operation.kept_as is not None or operation.is_ordered


def _by_level(graph: "_Graph") -> dict[int, list[Operation]]:
    """Regions have even levels and kept operations odd ones, and none reads from a later level.

    What is kept runs as early as it can and the rest as late, which makes few regions.
    """
    earliest: dict[Operation, int] = {}
    of_last_effect = 0
    for each in graph.placed:
        level = max((earliest[it] for it in graph.producers[each]), default=0)
        if each.is_ordered:
            level = max(level, of_last_effect)
        if (level % 2 == 1) != _is_kept(each):
            level += 1
        earliest[each] = level
        if each.is_ordered:
            of_last_effect = level
    last = max(earliest.values(), default=0)
    last += last % 2
    levels: dict[Operation, int] = {}
    for each in reversed(graph.placed):
        latest = min((levels[it] for it in graph.consumers[each]), default=last)
        levels[each] = earliest[each] if _is_kept(each) else latest - latest % 2
    members = _grouped(graph.placed, levels)
    for level in range(0, last, 2):
        here = [each for each in members[level] if levels[each] == level]
        _bring_forward(graph, here, level, earliest, levels)
    return _grouped(graph.placed, levels)


def _grouped(
    operations: Sequence[Operation], levels: Mapping[Operation, int]
) -> dict[int, list[Operation]]:
    members = defaultdict(list)
    for each in operations:
        members[levels[each]].append(each)
    return members


def _bring_forward(
    graph: "_Graph",
    here: Sequence[Operation],
    level: int,
    earliest: Mapping[Operation, int],
    levels: dict[Operation, int],
) -> None:
    """Moves to this level the later work that makes its results smaller, such as their sum."""

    def is_movable(operation: Operation) -> bool:
        return earliest[operation] <= level < levels[operation]

    readers = [it for each in here for it in graph.consumers[each] if is_movable(it)]
    for group in graph.connected(readers, is_movable):
        read = {value for each in group for value in graph.sources[each]}
        from_here = [it for it in read if it in graph.writer and levels[graph.writer[it]] == level]
        if graph.size(graph.outputs(group)) < graph.size(from_here):
            levels.update(dict.fromkeys(group, level))


class _Graph:
    """The operations that get one place each, joined through those that are repeated."""

    def __init__(
        self,
        operations: Sequence[Operation],
        results: Sequence[Value],
        sizes: Mapping[Value, int],
    ) -> None:
        self._sizes, self._results = sizes, results
        self._position = {each: at for at, each in enumerate(operations)}
        self._repeated: dict[Value, Operation] = {}
        self.placed: list[Operation] = []
        self.writer: dict[Value, Operation] = {}
        self.sources: dict[Operation, list[Value]] = {}  # what it reads, through repeated ones
        self.producers: dict[Operation, list[Operation]] = {}
        self.consumers = defaultdict[Operation, list[Operation]](list)
        self._readers = defaultdict[Value, list[Operation]](list)
        for each in operations:
            self._add(each)
        self._returned = set(self._sources_of(results))

    def _add(self, operation: Operation) -> None:
        self.sources[operation] = sources = self._sources_of(operation.reads)
        shrinks = self.size(operation.writes) < self.size(operation.reads)
        if operation.is_cheap and not shrinks and not _is_kept(operation):
            self._repeated.update(dict.fromkeys(operation.writes, operation))
            return
        self.placed.append(operation)
        self.producers[operation] = [self.writer[it] for it in sources if it in self.writer]
        for producer in self.producers[operation]:
            self.consumers[producer].append(operation)
        for value in sources:
            self._readers[value].append(operation)
        self.writer.update(dict.fromkeys(operation.writes, operation))

    def _sources_of(self, values: Iterable[Value]) -> list[Value]:
        found: list[Value] = []
        for value in values:
            found += self.sources[self._repeated[value]] if value in self._repeated else [value]
        return [*dict.fromkeys(found)]

    def size(self, values: Iterable[Value]) -> int:
        return sum(self._sizes[value] for value in values)

    def connected(
        self, starts: Iterable[Operation], belongs: Callable[[Operation], bool]
    ) -> list[list[Operation]]:
        """The groups that grow from the `starts`, of which none reads from another."""
        seen, groups = set[Operation](), []
        for first in starts:
            if first in seen:
                continue
            seen.add(first)
            group = [first]
            for each in group:
                joined = {*filter(belongs, [*self.producers[each], *self.consumers[each]])} - seen
                seen |= joined
                group += joined
            groups.append(self._in_order(group))
        return groups

    def outputs(self, operations: Sequence[Operation]) -> list[Value]:
        inside = set(operations)
        return [
            value
            for each in operations
            for value in each.writes
            if value in self._returned or not inside.issuperset(self._readers[value])
        ]

    def stage(self, placed: Sequence[Operation], is_region: bool) -> Stage:
        return self._stage(placed, [], is_region)

    def last_stage(self, placed: Sequence[Operation]) -> Stage:
        """It also makes the results that only repeated operations write."""
        return self._stage(placed, [it for it in self._results if it in self._repeated], False)

    def _stage(
        self, placed: Sequence[Operation], results: Sequence[Value], is_region: bool
    ) -> Stage:
        members = set(placed)
        wanted = [*results, *(value for each in placed for value in each.reads)]
        for value in wanted:
            repeated = self._repeated.get(value)
            if repeated and repeated not in members:
                members.add(repeated)
                wanted += repeated.reads
        operations = self._in_order(members)
        written = {value for each in operations for value in each.writes}
        read = dict.fromkeys(value for each in operations for value in each.reads)
        outputs = [*self.outputs(self._in_order(placed)), *dict.fromkeys(results)]
        return Stage(operations, [it for it in read if it not in written], outputs, is_region)

    def _in_order(self, operations: Iterable[Operation]) -> list[Operation]:
        return sorted(operations, key=self._position.__getitem__)
