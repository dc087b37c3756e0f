"""The samples of one callable."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median

from gradmark.results.statistics import estimates

SETTLED = 0.02
LONG_S = 0.002  # a longer call seldom fits between a busy neighbour's bursts by luck
CALM = 1.12


@dataclass
class Turn:
    seconds: float  # a call, in the quickest batch
    mean: float
    cpu_share: float
    page_faults: float
    series: "Series" = field(repr=False)
    beside: list["Turn"] = field(default_factory=list, repr=False)  # just before and just after

    @property
    def slowness(self) -> float:
        """How disturbed the machine was, as far as this turn can tell."""
        return 1.0 if self.series.uneven else self.mean / self.series.least.seconds


@dataclass(eq=False)
class Series:
    which: str  # "main" for the cell's own callable, "value" for its function alone
    about: float  # seconds a call, from the warm-up
    turns: dict[int, Turn] = field(default_factory=dict)  # by round

    def figures(self, name: str) -> list[float]:
        return [getattr(turn, name) for turn in self.turns.values()]

    def usual(self, name: str) -> float:
        return median(self.figures(name))

    @property
    def long(self) -> bool:
        return self.about > LONG_S

    @property
    def least(self) -> Turn:
        return min(self.turns.values(), key=lambda turn: turn.seconds)

    @property
    def disturbance(self) -> float:
        """By how much even the least sample may have been slowed, going by the turns beside it."""
        if not self.long:
            return 1.0
        least = self.least.seconds
        witnessed = [
            geometric_mean([other.slowness for other in turn.beside] or [1.0])
            for turn in self.turns.values()
            if turn.seconds <= least * (1 + SETTLED)
        ]
        return max(1.0, min(witnessed))

    @property
    def settled(self) -> bool:
        return (
            estimates.spread_of_least(self.figures("seconds")) < SETTLED and self.disturbance < CALM
        )

    @property
    def uneven(self) -> bool:
        busy = [turn.mean * min(1.0, turn.cpu_share) for turn in self.turns.values()]
        return estimates.is_uneven(self.figures("seconds"), busy)

    def estimate(self) -> estimates.Estimate:
        if self.uneven:
            return estimates.average_time(self.figures("mean"))
        return estimates.undisturbed_time(self.figures("seconds"), self.disturbance)
