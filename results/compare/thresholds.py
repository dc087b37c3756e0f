"""How much worse a cell may get."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import Metric


@dataclass(frozen=True)
class Threshold:
    share: float
    floor: float  # in seconds or bytes: a smaller change never counts

    def limit(self, base: float) -> float:
        """The ratio beyond which a cell has regressed."""
        return 1 + max(self.share, self.floor / base)

    def resolved(self, value: float) -> float:
        """Values far under the floor are all alike; it keeps a ratio of two zeros at 1."""
        return max(value, self.floor / 10, 1e-12)


Thresholds = Mapping[Metric, Threshold]
Policy = Callable[[Cell], Thresholds]

DEFAULTS: Thresholds = {
    "time": Threshold(0.05, 0.2e-6),
    "memory": Threshold(0.05, 16 << 10),
    "compile": Threshold(0.25, 0.2),
}
