"""One cell's two sides, raced in ever more new interpreters until the verdict is clear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradmark import clock
from gradmark.diagnostics import quoted
from gradmark.gate.attribution import attributed
from gradmark.gate.pairing import PlannedComparison, as_on_side, has_two_sides
from gradmark.measuring import measure
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.progress import Progress
from gradmark.measuring.references import References
from gradmark.plan.planning import PlannedCell
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.pool import WorkerPool
from gradmark.results.compare import sequential, verdicts
from gradmark.results.compare.replicates import Replicates
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import Change, Comparison

SIDES = ("base", "head")
# A round costs far less than a process, so rounds are added until it is the processes that differ.
SAMPLING_ERROR = 0.15  # of the threshold
MIN_SAMPLING_ERROR = 0.001


@dataclass(frozen=True)
class Settled:
    comparison: Comparison
    sides: tuple[Cell | None, Cell | None]


class CellComparison:
    def __init__(
        self,
        pool: WorkerPool,
        config: MeasureConfig,
        environments: Sequence[WorkerEnvironment],
        planned: PlannedComparison,
    ) -> None:
        self.pair, self.replicates = planned.pair, Replicates()
        self.comparison: Comparison | None = None
        self._pool, self._environments = pool, environments
        self._thresholds, self._cells = planned.thresholds, planned.cells
        error = max(SAMPLING_ERROR * planned.thresholds["time"].share, MIN_SAMPLING_ERROR)
        self._config = replace(
            config,
            function_alone=False,
            roofline=False,
            jobs=1,
            max_sampling_error=error,
            spares_hopeless=False,
        )
        self._references = References(pool, config)
        self._seconds_per_process = 0.0

    @property
    def undecided(self) -> bool:
        """Whether more processes could settle it."""
        if self.comparison is None or self.comparison.verdict != "inconclusive":
            return self.comparison is None
        changes = self.comparison.metrics.values()
        return any(each.verdict == "inconclusive" and each.ratio for each in changes)

    def has_time(self, deadline: float) -> bool:
        """For another batch. There is always time for the first."""
        seconds = self._seconds_per_process * sequential.batch_size(len(self.replicates.batches))
        return self.comparison is None or clock.now() + seconds <= deadline

    def run_batch(self, progress: Progress) -> Comparison:
        """A cell without a counterpart is only checked, and one that was removed is not run."""
        started, timed = clock.now(), has_two_sides(self.pair)
        count = sequential.batch_size(len(self.replicates.batches)) if timed else 1
        present = [(side, cell) for side, cell in enumerate(self.pair) if cell]
        results = [planned.cell() for _, planned in present]
        if self.pair[1]:
            entries = [self._entry(side, planned) for side, planned in present] * count
            config = replace(self._config, timed=timed)
            results = measure(entries, self._pool, config, progress, references=self._references)
        batch: tuple[list[Cell], list[Cell]] = [], []
        for (side, planned), cell in zip(present * count, results, strict=True):
            batch[side].append(replace(cell, side=SIDES[side], identity=planned.identity))
        self.replicates.batches.append(batch)
        self.comparison = self.replicates.compare(self._thresholds, self._cells)
        self._seconds_per_process = (clock.now() - started) / count
        return self.comparison

    def settle(self, progress: Progress | None) -> Settled:
        """Ends it. With `progress`, a regression is also traced to its operations and lines."""
        self._references.close()
        comparison, (base, head) = self.comparison, self.pair
        assert comparison
        comparison = verdicts.explain_undecided(
            comparison, lambda change: quoted(self._what_would_decide(change))
        )
        if progress and base and head and comparison.verdict == "regressed":
            entries = [self._entry(0, base), self._entry(1, head)]
            comparison = attributed(comparison, entries, self._pool, self._config, progress)
        return Settled(comparison, self.replicates.sides)

    def _entry(self, side: int, cell: PlannedCell) -> tuple[WorkerEnvironment, PlannedCell]:
        return self._environments[side], as_on_side(cell, self._environments[side])

    def _what_would_decide(self, change: Change) -> str:
        assert self.comparison
        if change.ratio is None:
            return "the sides have no common way to measure it, so install memray for both"
        if change.needs is None:
            return "it is too near its threshold for this noise, so move the threshold"
        enough = f"about {change.needs} processes a side would decide it"
        if self.comparison.verdict == "regressed":
            return f"{enough}, but the cell had regressed after {self.comparison.processes}"
        more_s = (change.needs - self.comparison.processes) * self._seconds_per_process
        return (
            f"{enough}, and it had {self.comparison.processes}, so raise --budget by "
            f"{10 * math.ceil(more_s / 10)} s"
        )
