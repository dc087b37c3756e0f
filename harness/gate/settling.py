"""Sharing a gate's budget among its cells."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from gradmark.gate.cell_comparison import CellComparison, Settled, could_be_decided
from gradmark.gate.measurer import Measurer
from gradmark.gate.pairing import PlannedComparison
from gradmark.processes.environment import WorkerEnvironment
from gradmark.reports.text.progress import Observer


def settle(
    planned: Sequence[PlannedComparison],
    environments: Sequence[WorkerEnvironment],
    measurer: Measurer,
    deadline: float,
    observer: Observer,
) -> Iterator[Settled]:
    """Every cell gets its first batch. The undecided then take turns while the budget lasts.

    Regressions are profiled last, since that must take no time from a verdict.
    """
    waiting = deque(CellComparison(measurer, environments, each) for each in planned)
    regressed: list[CellComparison] = []

    def progress(
        cell: CellComparison, stage: str, share: float, doing: str, _: float | None
    ) -> None:
        it = cell.pair.latest.identity
        done = len(planned) - len(waiting) - 1 + share
        observer.progress(done / len(planned), f"{it.problem} {it.backend}, {stage}: {doing}")

    while waiting:
        cell = waiting.popleft()
        if not cell.has_time(deadline):
            yield cell.settle()
            continue
        comparison = cell.run_batch(partial(progress, cell, f"stage {cell.stages + 1}"))
        if comparison.verdict == "regressed":
            regressed.append(cell)
        elif could_be_decided(comparison):
            waiting.append(cell)
        else:
            yield cell.settle()
    for cell in regressed:
        yield cell.with_attribution(cell.settle(), partial(progress, cell, "profiling"))
