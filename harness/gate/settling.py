"""Sharing a gate's budget among its cells."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from gradmark.gate.cell_comparison import CellComparison, Settled
from gradmark.gate.pairing import PlannedComparison, latest
from gradmark.measuring.config import MeasureConfig
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.pool import WorkerPool
from gradmark.reports.text.progress import Observer


def settle(
    planned: Sequence[PlannedComparison],
    environments: Sequence[WorkerEnvironment],
    pool: WorkerPool,
    config: MeasureConfig,
    deadline: float,
    observer: Observer,
) -> Iterator[Settled]:
    """Every cell gets its first batch. The undecided then take turns while the budget lasts.

    Regressions are profiled last, since that must take no time from a verdict.
    """
    waiting = deque(CellComparison(pool, config, environments, each) for each in planned)
    regressed: list[CellComparison] = []

    def progress(
        cell: CellComparison, stage: str, share: float, doing: str, _: float | None
    ) -> None:
        it, done = latest(cell.pair).identity, len(planned) - len(waiting) - 1 + share
        observer.progress(done / len(planned), f"{it.problem} {it.backend}, {stage}: {doing}")

    while waiting:
        cell = waiting.popleft()
        if cell.has_time(deadline):
            stage = f"stage {len(cell.replicates.batches) + 1}"
            if cell.run_batch(partial(progress, cell, stage)).verdict == "regressed":
                regressed.append(cell)
                continue
            if cell.undecided:
                waiting.append(cell)
                continue
        yield cell.settle(None)
    for cell in regressed:
        yield cell.settle(partial(progress, cell, "profiling"))
