"""One cell's two sides, raced in ever more new interpreters until the verdict is clear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from gradmark import clock
from gradmark.diagnostics import Diagnostic
from gradmark.gate.attribution import attributed
from gradmark.gate.measurer import Measurer
from gradmark.gate.pairing import PlannedComparison, as_on_side
from gradmark.measuring.progress import Progress
from gradmark.measuring.references import Entry, References
from gradmark.plan.planning import PlannedCell
from gradmark.processes.environment import WorkerEnvironment
from gradmark.results.compare import sequential, verdicts
from gradmark.results.compare.replicates import Batch, Replicates
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import Change, Comparison

# A round costs far less than a process, so rounds are added until it is the processes that differ.
SAMPLING_ERROR = 0.15  # of the threshold
MIN_SAMPLING_ERROR = 0.001


@dataclass(frozen=True)
class Settled:
    comparison: Comparison
    base: Cell | None = None
    head: Cell | None = None


class CellComparison:
    def __init__(
        self,
        measurer: Measurer,
        environments: Sequence[WorkerEnvironment],
        planned: PlannedComparison,
    ) -> None:
        """`environments` are the base's and the head's."""
        self.pair, self._planned, self._measurer = planned.pair, planned, measurer
        self._environments = dict(zip(("base", "head"), environments, strict=True))
        self._references = References(measurer.pool, measurer.config)
        self._replicates = Replicates()
        self._seconds_per_process = 0.0

    @property
    def stages(self) -> int:
        """How many batches it has had."""
        return len(self._replicates.batches)

    def has_time(self, deadline: float) -> bool:
        """For another batch. There is always time for the first."""
        seconds = self._seconds_per_process * sequential.batch_size(self.stages)
        return self.stages == 0 or clock.now() + seconds <= deadline

    def run_batch(self, progress: Progress) -> Comparison:
        """Returns the comparison of all its processes so far."""
        started = clock.now()
        count = sequential.batch_size(self.stages) if self.pair.has_two_sides else 1
        self._replicates.batches.append(self._race(count, progress))
        self._seconds_per_process = (clock.now() - started) / count
        return self._compare()

    def settle(self) -> Settled:
        """Ends it, and says of each undecided metric what would decide it."""
        self._references.close()
        comparison = self._compare()
        why = partial(self._what_would_decide, comparison)
        return Settled(verdicts.explain_undecided(comparison, why), *self._replicates.sides)

    def with_attribution(self, settled: Settled, progress: Progress) -> Settled:
        """If it has regressed, with the operations and lines that have."""
        base, head = self.pair
        if not (base and head and settled.comparison.verdict == "regressed"):
            return settled
        entries = self._entry("base", base), self._entry("head", head)
        comparison = attributed(settled.comparison, *entries, self._measurer, progress)
        return replace(settled, comparison=comparison)

    def _race(self, count: int, progress: Progress) -> Batch:
        """A cell without a counterpart is only checked, and one that was removed is not run."""
        if self.pair.head is None:
            return [replace(self.pair.latest.cell(), side="base")], []
        error = max(SAMPLING_ERROR * self._planned.thresholds["time"].share, MIN_SAMPLING_ERROR)
        config = replace(
            self._measurer.config,
            timed=self.pair.has_two_sides,
            function_alone=False,
            roofline=False,
            jobs=1,
            spares_hopeless=False,
            max_sampling_error=error,
        )
        present = [(side, cell) for side, cell in self.pair._asdict().items() if cell]
        entries = [self._entry(side, planned) for side, planned in present] * count
        results = self._measurer.race(entries, config, progress, self._references)
        by_side: dict[str, list[Cell]] = {"base": [], "head": []}
        for (side, planned), cell in zip(present * count, results, strict=True):
            by_side[side].append(replace(cell, side=side, identity=planned.identity))
        return by_side["base"], by_side["head"]

    def _entry(self, side: str, cell: PlannedCell) -> Entry:
        return self._environments[side], as_on_side(cell, self._environments[side])

    def _compare(self) -> Comparison:
        return self._replicates.compare(self._planned.thresholds, self._planned.cells)

    def _what_would_decide(self, comparison: Comparison, change: Change) -> Diagnostic:
        if change.ratio is None:
            return Diagnostic("no-common-meter")
        if change.needs is None:
            return Diagnostic("near-threshold")
        needed, processes = change.needs, comparison.processes
        if comparison.verdict == "regressed":
            return Diagnostic("regressed-before-decided", needed=needed, processes=processes)
        more_s = 10 * math.ceil((needed - processes) * self._seconds_per_process / 10)
        return Diagnostic("needs-more-processes", needed=needed, processes=processes, more_s=more_s)


def could_be_decided(comparison: Comparison) -> bool:
    """Whether it is undecided, and more processes could change that."""
    has_an_interval = any(change.ratio for change in comparison.undecided_metrics.values())
    return comparison.verdict == "inconclusive" and has_an_interval
