"""The stages of a function, and what compiling its regions promises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gradmark.acceleration.partition.costs import BOUNDARY_ENTRY_S, KERNEL, Prices, Work
from gradmark.acceleration.partition.graph import Graph
from gradmark.acceleration.partition.levels import by_level
from gradmark.acceleration.partition.operations import Operation, Stage, Value
from gradmark.acceleration.trial import MIN_GAIN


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
    graph = Graph(operations, results, sizes)
    own_s = sum(prices.seconds(each.work) for each in operations)
    stages, left = [], list[Operation]()
    for level, members in sorted(by_level(graph).items()):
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


def _saved_s(region: Stage, graph: Graph, prices: Prices) -> float:
    work = sum((each.work for each in region.operations), Work(0))
    # The framework reads the function's own arguments and writes their gradients just the same.
    crossing = [it for it in [*region.inputs, *region.outputs] if it in graph.writer]
    boundary_s = prices.region_s + BOUNDARY_ENTRY_S * graph.size(crossing)
    return prices.seconds(work) - KERNEL.seconds(work) - boundary_s
