"""One cell's two sides, raced in ever more new interpreters until the verdict is clear."""

import time
from collections.abc import Sequence
from dataclasses import replace

from gradmark.gate.pairing import Pair
from gradmark.gate.sides import Side
from gradmark.measuring import measure
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.race import Progress
from gradmark.measuring.references import References
from gradmark.processes.pool import WorkerPool
from gradmark.results.compare.replicates import Replicates
from gradmark.results.compare.thresholds import Thresholds
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import Comparison

BATCH_SIZES = (3, 2, 3, 4)  # processes a side; the last repeats, for stages at 3, 5, 8, 12, 16, ...


class CellComparison:
    def __init__(
        self, pool: WorkerPool, config: MeasureConfig, sides: Sequence[Side], pair: Pair
    ) -> None:
        self.planned = next(each for each in reversed(pair) if each)
        self.has_two_sides = all(each and not each.refusal for each in pair)
        self.replicates = Replicates()
        self.comparison: Comparison | None = None
        self._pool, self._sides, self._pair = pool, sides, pair
        # Processes, not samples, make a gate certain, so no round is added.
        self._config = replace(config, function_alone=False, roofline=False, jobs=1, max_rounds_s=0)
        self._references = References(pool, config)
        self._seconds_per_process = 0.0

    @property
    def undecided(self) -> bool:
        """Whether more processes could settle it."""
        if self.comparison is None or self.comparison.verdict != "inconclusive":
            return self.comparison is None
        changes = self.comparison.changes.values()
        return any(each.verdict == "inconclusive" and each.ratio for each in changes)

    @property
    def next_batch_seconds(self) -> float:
        return self._seconds_per_process * self._next_batch_size

    @property
    def _next_batch_size(self) -> int:
        return BATCH_SIZES[min(len(self.replicates.batches), len(BATCH_SIZES) - 1)]

    def run_batch(self, thresholds: Thresholds, cells: int, progress: Progress) -> None:
        """A cell without a counterpart is only checked, and one that was removed is not run."""
        started, count = time.monotonic(), self._next_batch_size if self.has_two_sides else 1
        present = [(side, cell) for side, cell in zip(self._sides, self._pair, strict=True) if cell]
        results = [planned.cell() for _, planned in present]
        if self._pair[1]:
            entries = [(side.environment, planned) for side, planned in present] * count
            config = replace(self._config, timed=self.has_two_sides)
            results = measure(entries, self._pool, config, progress, references=self._references)
        batch: dict[str, list[Cell]] = {side.name: [] for side in self._sides}
        for (side, _), cell in zip(present * count, results, strict=True):
            batch[side.name].append(replace(cell, side=side.name))
        self.replicates.batches.append((batch["base"], batch["head"]))
        self.comparison = self.replicates.compare(thresholds, cells)
        self._seconds_per_process = (time.monotonic() - started) / count

    def close(self) -> None:
        self._references.close()
