"""The samples of one callable, and in which rounds it takes a turn."""

import math
from dataclasses import dataclass, field
from statistics import median

from gradmark.results import statistics

FEWEST_SAMPLES = 6
SETTLED = 0.02
SHARE_OF_A_ROUND_S = 0.025  # a slower call sits out some rounds


@dataclass
class Series:
    which: str  # "main" for the cell's own callable, "value" for its function alone
    about: float  # seconds a call, from the warm-up
    turns: dict[int, dict[str, float]] = field(default_factory=dict)

    def figures(self, name: str) -> list[float]:
        return [turn[name] for turn in self.turns.values()]

    def usual(self, name: str) -> float:
        return median(self.figures(name))

    def is_due(self, round_: int, fewest_rounds: int) -> bool:
        stride = math.ceil(self.about / SHARE_OF_A_ROUND_S)
        if round_ < fewest_rounds:
            stride = min(stride, fewest_rounds // FEWEST_SAMPLES)
        return round_ % stride == 0

    @property
    def settled(self) -> bool:
        return statistics.looseness(self.figures("seconds")) < SETTLED

    @property
    def uneven(self) -> bool:
        busy = [turn["mean"] * min(1.0, turn["cpu_share"]) for turn in self.turns.values()]
        return statistics.is_uneven(self.figures("seconds"), busy)

    def estimate(self) -> statistics.Estimate:
        if self.uneven:
            return statistics.average_time(self.figures("mean"))
        return statistics.undisturbed_time(self.figures("seconds"))
