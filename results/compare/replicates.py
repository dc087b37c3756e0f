"""One cell measured in several fresh processes a side, race by race."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Any

from gradmark.results.compare import sequential, verdicts
from gradmark.results.compare.thresholds import Threshold, Thresholds
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.record.comparison import Change, Comparison, Metric
from gradmark.results.statistics.estimates import average_time

Batch = tuple[Sequence[Cell], Sequence[Cell]]  # the base's and the head's processes in one race


@dataclass
class Replicates:
    batches: list[Batch] = field(default_factory=list)

    @property
    def sides(self) -> tuple[Cell | None, Cell | None]:
        base = [cell for old, _ in self.batches for cell in old]
        head = [cell for _, new in self.batches for cell in new]
        return _merged(base), _merged(head)

    def compare(self, thresholds: Thresholds, cells: int) -> Comparison:
        """`cells` is how many the whole gate compares."""
        base, head = self.sides
        comparison = verdicts.without_numbers(base, head)
        if comparison is None:
            assert base and head
            stage = sequential.Stage(len(self.batches), cells)
            changes = {
                metric: _change(blocks, thresholds[metric], stage) if blocks else Change()
                for metric, blocks in self._blocks(base, head).items()
            }
            comparison = verdicts.with_numbers(base, head, changes)
        return replace(comparison, processes=sum(max(map(len, batch)) for batch in self.batches))

    def _blocks(self, base: Cell, head: Cell) -> dict[Metric, list[sequential.Block]]:
        def blocks(figure: Callable[[Cell], Any]) -> list[sequential.Block]:
            return [([*map(figure, old)], [*map(figure, new)]) for old, new in self.batches]

        same_meter = base.memory_method is not None and base.memory_method == head.memory_method
        return {
            "time": [_times(batch) for batch in self.batches],
            "memory": blocks(lambda cell: cell.peak_bytes) if same_meter else [],
            "compile": blocks(lambda cell: cell.compile_s),
        }


def _change(
    blocks: list[sequential.Block], threshold: Threshold, stage: sequential.Stage
) -> Change:
    change = sequential.decide(blocks, threshold, stage)
    if change.verdict == "inconclusive":
        return replace(change, needs=sequential.processes_needed(blocks, threshold, stage))
    return change


def _times(batch: Batch) -> sequential.Block:
    cells = [*batch[0], *batch[1]]
    if any(cell.uneven for cell in cells):  # the few slow calls count, and must not be trimmed
        times = [average_time(cell.sample_means[0]).centre for cell in cells]
    else:
        series = [dict(zip(c.sample_rounds[0], c.samples[0], strict=True)) for c in cells]
        times = sequential.process_times(series)
    return times[: len(batch[0])], times[len(batch[0]) :]


def _merged(processes: Sequence[Cell]) -> Cell | None:
    """The side as one cell: its first failure, or else the middle of each figure."""
    failed = [cell for cell in processes if cell.status not in MEASURED]
    if failed or len(processes) < 2:
        return next(iter(failed or processes), None)

    def all_of(name: str) -> list[Any]:
        return [value for cell in processes if (value := getattr(cell, name)) is not None]

    usual = ["compile_s", "compiles", "peak_bytes", "startup_s", "cpu_share", "page_faults"]
    figures: dict[str, Any] = {name: median_low(all_of(name)) for name in usual if all_of(name)}
    for name in ("samples", "sample_means", "sample_rounds"):
        figures[name] = [series for each in all_of(name) for series in each]
    time = average_time(all_of("time_s"))
    # The side is checked only as far as its least checked process.
    processes = sorted(processes, key=lambda cell: (cell.check != "none", cell.check != "partial"))
    first = next((cell for cell in processes if cell.status != "ok"), processes[0])
    return replace(first, time_s=time.centre, time_ci_s=[time.low, time.high], **figures)
