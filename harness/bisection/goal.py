"""What a cell's search looks for, and what a comparison says about that."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

from gradmark.results.compare.thresholds import Thresholds
from gradmark.results.record.bisection import Sought, State
from gradmark.results.record.cell import MEASURED, Status
from gradmark.results.record.comparison import METRICS, Change, Comparison, Metric

_EXHAUSTED: dict[Status | None, tuple[Metric, ...]] = {
    "timeout": ("time", "compile"),
    "oom": ("memory",),
}
_PATHS_AND_NUMBERS = re.compile(r"\S*/\S*|\d+")


@dataclass(frozen=True)
class Goal:
    sought: Sought
    metrics: tuple[Metric, ...]  # those that differ between the ends
    ends: Comparison

    @classmethod
    def of(cls, ends: Comparison) -> Self | None:
        """None if the two ends show no change. A regression comes before an improvement."""
        if ends.verdict == "broken" and ends.head_status not in _EXHAUSTED:
            return cls("broken", (), ends)
        if ends.verdict in ("broken", "regressed") and not ends.compared:
            return cls("regressed", _EXHAUSTED.get(ends.head_status, ("time",)), ends)
        directions: tuple[Sought, ...] = "regressed", "improved"
        for sought in directions:
            if metrics := [name for name in METRICS if ends.metrics[name].verdict == sought]:
                return cls(sought, tuple(metrics), ends)
        return None

    @property
    def can_recur(self) -> bool:
        """What has broken, or has no figures any more, cannot get worse again."""
        return self.ends.compared

    def searching(self, thresholds: Thresholds) -> Thresholds:
        """If the ends differ by little more than a threshold, a revision is held to half of it."""
        halved = dict(thresholds)
        for name in self.metrics:
            change = self.ends.metrics[name]
            low, high = sorted([change.base or 1.0, change.head or 1.0])
            if high / low > thresholds[name].limit(low):  # or only its compilations have changed
                share = min(thresholds[name].share, math.sqrt(high / low) - 1)
                floor = min(thresholds[name].floor, (high - low) / 2)
                halved[name] = replace(thresholds[name], share=share, floor=floor)
        return halved

    def state(self, comparison: Comparison) -> State:
        """A revision is `same` only once that has been shown."""
        if comparison.compared:
            states = {self._metric_state(comparison.metrics[name]) for name in self.metrics}
            if "changed" in states:
                return "changed"
            return "undecided" if "undecided" in states else "same"
        if self.sought == "broken":
            if comparison.verdict == "broken":
                return "changed" if _is_same_fault(comparison, self.ends) else "skipped"
            return "same" if comparison.head_status in MEASURED else "skipped"
        if comparison.verdict == "regressed" or self._has_run_out(comparison):
            return "changed" if self.sought == "regressed" else "same"
        return "skipped"

    def telling_metric(self, comparison: Comparison) -> Metric | None:
        changed = [name for name in self.metrics if comparison.metrics[name].verdict == self.sought]
        return next(iter(changed or self.metrics), None)

    def _has_run_out(self, comparison: Comparison) -> bool:
        """Of the time or the memory that the search is about."""
        exhausted = _EXHAUSTED.get(comparison.head_status, ())
        return comparison.verdict == "broken" and any(name in exhausted for name in self.metrics)

    def _metric_state(self, change: Change) -> State:
        if change.verdict == self.sought:
            return "changed"
        if not (change.ci and change.limit):
            return "undecided"
        if self.sought == "improved":
            return "same" if change.ci[0] > 1 / change.limit else "undecided"
        return "undecided" if change.verdict == "inconclusive" else "same"


def _is_same_fault(comparison: Comparison, ends: Comparison) -> bool:
    """Another exception is taken for another fault. An old record does not say which it was."""
    if comparison.head_status != ends.head_status:
        return False
    has_only_words = all(each.code == "quoted" for each in ends.diagnostics)
    if ends.head_status != "error" or has_only_words:
        return True
    return _error(comparison) == _error(ends)


def _error(comparison: Comparison) -> list[str]:
    """Equal for one error in two revisions, whose paths, lines and numbers may differ."""
    raised = comparison.find("exception")
    diagnostics = [raised] if raised else comparison.diagnostics
    parts = [part for each in diagnostics for part in each.parts()]
    fields = [value for part in parts for value in part.fields.values()]
    texts = [_PATHS_AND_NUMBERS.sub("", value) for value in fields if isinstance(value, str)]
    return [part.code for part in parts] + texts
