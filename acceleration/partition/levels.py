"""An order for regions and kept operations in which none has to wait for itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gradmark.acceleration.partition.graph import Graph
from gradmark.acceleration.partition.operations import Operation


def by_level(graph: Graph) -> dict[int, list[Operation]]:
    """Regions have even levels and kept operations odd ones, and none reads from a later level.

    What is kept runs as early as it can and the rest as late, which makes few regions.
    """
    earliest: dict[Operation, int] = {}
    of_last_effect = 0
    for each in graph.placed:
        level = max((earliest[it] for it in graph.producers[each]), default=0)
        if each.is_ordered:
            level = max(level, of_last_effect)
        if (level % 2 == 1) != each.is_kept:
            level += 1
        earliest[each] = level
        if each.is_ordered:
            of_last_effect = level
    last = max(earliest.values(), default=0)
    last += last % 2
    levels: dict[Operation, int] = {}
    for each in reversed(graph.placed):
        latest = min((levels[it] for it in graph.consumers[each]), default=last)
        levels[each] = earliest[each] if each.is_kept else latest - latest % 2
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
    graph: Graph,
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
