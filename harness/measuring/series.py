"""The samples of one callable, and how far they can be trusted."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median

from gradmark.results.statistics import estimates
from gradmark.worker.messages import Timed
from gradmark.worker.replies import Sample

LONG_CALL_S = 0.002  # a longer call seldom fits between a busy neighbour's bursts by luck
NEAR_LEAST = 1.02
CALM = 1.12  # the most slowness of a turn on an undisturbed machine


@dataclass
class Turn:
    sample: Sample
    series: "Series" = field(repr=False)
    printed: bool = False
    neighbours: list["Turn"] = field(default_factory=list, repr=False)  # just before and just after

    @property
    def slowness(self) -> float:
        """How disturbed the machine was, as far as this turn can tell."""
        return 1.0 if self.series.uneven else self.sample.mean / min(self.series.seconds)


@dataclass(eq=False)
class Series:
    timed: Timed
    call_s: float  # roughly, from the warm-up
    max_samples: int | None = None
    turns: dict[int, Turn] = field(default_factory=dict)  # by round

    @property
    def seconds(self) -> list[float]:
        return [turn.sample.seconds for turn in self.turns.values()]

    @property
    def means(self) -> list[float]:
        return [turn.sample.mean for turn in self.turns.values()]

    @property
    def cpu_share(self) -> float:
        return median(turn.sample.cpu_share for turn in self.turns.values())

    @property
    def is_full(self) -> bool:
        return len(self.turns) == self.max_samples

    @property
    def long(self) -> bool:
        return self.call_s > LONG_CALL_S

    @property
    def disturbance(self) -> float:
        """By how much even the least sample may have been slowed, going by the turns beside it."""
        if not self.long:
            return 1.0
        near_least = min(self.seconds) * NEAR_LEAST
        witnessed = [
            geometric_mean([other.slowness for other in turn.neighbours] or [1.0])
            for turn in self.turns.values()
            if turn.sample.seconds <= near_least
        ]
        return max(1.0, min(witnessed))

    @property
    def uneven(self) -> bool:
        samples = (turn.sample for turn in self.turns.values())
        return estimates.is_uneven(self.seconds, [s.mean * min(1.0, s.cpu_share) for s in samples])

    def is_settled(self, max_spread: float) -> bool:
        return estimates.spread_of_least(self.seconds) < max_spread and self.disturbance < CALM

    def estimate(self) -> estimates.Estimate:
        if self.uneven:
            return estimates.average_time(self.means)
        return estimates.undisturbed_time(self.seconds, self.disturbance)
