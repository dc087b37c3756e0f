"""One cell's two sides, raced in ever more fresh processes until the verdict is clear."""

import time
from collections.abc import Sequence

from gradmark.gating.sides import Side
from gradmark.measuring.race import Progress, Protocol, Race
from gradmark.measuring.references import References
from gradmark.measuring.track import Track
from gradmark.planning import PlannedCell
from gradmark.results.compare.replicates import Replicates
from gradmark.results.compare.thresholds import Thresholds
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import Comparison

PROCESSES_A_HEAT = (3, 2, 3, 4)  # a side; the last repeats, for looks at 3, 5, 8, 12, 16, ...
PROTOCOL = Protocol(function_alone=False, roofline=False, jobs=1, fewest_rounds=60, most_seconds=0)


class Duel:
    def __init__(
        self, track: Track, sides: Sequence[Side], planned: Sequence[PlannedCell | None]
    ) -> None:
        self.planned = planned
        self.cell = next(each for each in reversed(planned) if each)
        self.replicates = Replicates()
        self.comparison: Comparison | None = None
        self._track, self._sides = track, sides
        self._references = References(track)
        self._seconds_a_process = 0.0

    @property
    def has_two_sides(self) -> bool:
        return all(each and not each.refusal for each in self.planned)

    @property
    def undecided(self) -> bool:
        """Whether more processes could settle it."""
        if self.comparison is None or self.comparison.verdict != "inconclusive":
            return self.comparison is None
        changes = self.comparison.changes.values()
        return any(each.verdict == "inconclusive" and each.ratio for each in changes)

    @property
    def next_heat_seconds(self) -> float:
        return self._seconds_a_process * self._next_processes

    @property
    def _next_processes(self) -> int:
        return PROCESSES_A_HEAT[min(len(self.replicates.heats), len(PROCESSES_A_HEAT) - 1)]

    def heat(self, thresholds: Thresholds, cells: int, progress: Progress) -> None:
        """A cell without a rival is only checked, and one that was removed is not run at all."""
        started = time.monotonic()
        count = self._next_processes if self.has_two_sides else 1
        turns = [at for _ in range(count) for at, planned in enumerate(self.planned) if planned]
        entries = [(self._sides[at].site, each) for at in turns if (each := self.planned[at])]
        results = [planned.blank() for _, planned in entries]
        if self.planned[1]:
            protocol = PROTOCOL if self.has_two_sides else Protocol(timed=False)
            results = Race(self._track, self._references, entries, protocol, progress).finish()
        heat: tuple[list[Cell], list[Cell]] = [], []
        for at, cell in zip(turns, results, strict=True):
            cell.side = self._sides[at].name
            heat[at].append(cell)
        self.replicates.heats.append(heat)
        self.comparison = self.replicates.compare(thresholds, cells)
        self._seconds_a_process = (time.monotonic() - started) / count

    def close(self) -> None:
        self._references.close()
