"""Which operations read from which, and what a group of them takes and gives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from gradmark.acceleration.partition.operations import Operation, Stage, Value


class Graph:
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
        if operation.is_cheap and not shrinks and not operation.is_kept:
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
