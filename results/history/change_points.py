"""Where a series of positive figures moves to another level. It works on their logarithms."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median, stdev

import numpy as np
from numpy.typing import NDArray

from gradmark.results.statistics.estimates import PROCESS_NOISE

MIN_CHANGE = 0.05
MAX_CHANGES = 60
MAD_TO_DEVIATION = 1.4826
# A few runs say little of their own noise, so this many with the usual noise are added to them.
PRIOR_RUNS = 2
# By how much a change must raise the log-likelihood, beyond what choosing its position does.
EVIDENCE_TO_FIND = 2.5
EVIDENCE_TO_BE_SURE = 5.5
POSITION_DOUBT = 8  # in variances: a position that fits no worse than this may be the true one
ODD_DEVIATIONS = 5
ALWAYS_ODD = 1.4  # a ratio to both neighbours, for a series too short to show its noise

Logs = NDArray[np.float64]


@dataclass(frozen=True)
class ChangePoint:
    position: int  # of the first run at the new level, most likely
    before: float
    after: float
    earliest: int  # these two bound the position, or a gradual change
    latest: int
    runs_before: Sequence[int]  # at each level
    runs_after: Sequence[int]
    is_significant: bool = False

    @property
    def ratio(self) -> float:
        return self.after / self.before


def odd_runs(values: Sequence[float]) -> dict[int, float]:
    """The runs that stand far from two neighbours that agree, each with the neighbours' level."""
    logs = np.log(values)
    if len(logs) < 3:
        return {}
    noise = MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2)
    far = min(ODD_DEVIATIONS * max(noise, PROCESS_NOISE / 2), math.log(ALWAYS_ODD))
    found, left = {}, logs[0]
    for at in range(1, len(logs) - 1):
        right = logs[at + 1]
        distance = max(logs[at] - max(left, right), min(left, right) - logs[at])
        if distance > max(far, 2 * abs(left - right)):
            found[at] = math.exp((left + right) / 2)
        else:
            left = logs[at]
    return found


def scatter(values: Sequence[float]) -> float:
    """The standard deviation of the logarithms, without the odd runs."""
    odd = odd_runs(values)
    logs = [math.log(value) for at, value in enumerate(values) if at not in odd]
    return stdev(logs) if len(logs) > 1 else 0.0


def change_points(values: Sequence[float], margin: float = PROCESS_NOISE) -> list[ChangePoint]:
    """`margin` is the half-width of a value's own interval, as a logarithm. Odd runs are no change.

    A level may be a single run, so that a change is found at either end, and next to another.
    """
    odd = odd_runs(values)
    kept = [at for at in range(len(values)) if at not in odd]
    if len(kept) < 2 or max(values) <= (1 + MIN_CHANGE) * min(values):
        return []
    series = _Series(np.log(values)[kept], kept, margin)
    bounds = series.best_bounds()
    changes = [series.change_point(bounds, number) for number in range(1, len(bounds) - 1)]
    found = [each for each in _joined(changes) if _is_large(each)]
    if changes and not found:  # small changes may add up
        whole = _spanning(changes[0], changes[-1])
        return [whole] if _is_large(whole) else []
    return found


def separation(values: Sequence[float]) -> ChangePoint | None:
    """The widest split at which all the later values lie to one side. Chance can do that too."""
    splits = []
    for at in range(2, len(values) - 1):
        earlier, later = values[:at], values[at:]
        if max(min(later) / max(earlier), min(earlier) / max(later)) > 1 + MIN_CHANGE:
            runs = range(at), range(at, len(values))
            splits.append(ChangePoint(at, median(earlier), median(later), at, at, *runs))
    return max(splits, key=lambda split: abs(math.log(split.ratio)), default=None)


@dataclass(frozen=True)
class _Series:
    """Bounds cut it into levels: 0, the start of each later level, and its length."""

    logs: Logs
    positions: Sequence[int]  # of each, among all the runs
    margin: float

    def best_bounds(self) -> list[int]:
        import ruptures  # it takes half a second

        count = len(self.logs)
        search = ruptures.KernelCPD(kernel="linear", min_size=1).fit(self.logs - self.logs.mean())
        most = min(count - 1, MAX_CHANGES)
        # The search for the most changes keeps its answers for fewer.
        cuts = [[0, *map(int, search.predict(n_bkps=changes))] for changes in range(most, 0, -1)]
        price = math.log(count) + EVIDENCE_TO_FIND
        return max([[0, count], *cuts], key=lambda cut: self._fit(cut) - price * len(cut))

    def change_point(self, bounds: Sequence[int], number: int) -> ChangePoint:
        start, at, end = bounds[number - 1 : number + 2]
        evidence = self._fit(bounds) - self._fit([each for each in bounds if each != at])
        before, after = (float(np.median(self.logs[a:b])) for a, b in [(start, at), (at, end)])
        misfit, variance = self._squares([start, at, end]), self._variance(bounds)
        cuts = [
            cut
            for cut in range(start + 1, end)
            if self._squares([start, cut, end]) <= misfit + POSITION_DOUBT * variance
        ]
        runs = np.arange(start, end)
        line = np.polyval(np.polyfit(runs, self.logs[start:end], 1), runs)
        if np.sum((self.logs[start:end] - line) ** 2) + variance < misfit:  # it is gradual
            before, after, cuts = line[0], line[-1], [start + 1, end - 1]
        return ChangePoint(
            self.positions[at],
            math.exp(before),
            math.exp(after),
            earliest=self.positions[cuts[0] - 1] + 1,
            latest=self.positions[cuts[-1]],
            runs_before=self.positions[start:at],
            runs_after=self.positions[at:end],
            is_significant=evidence > math.log(len(self.logs)) + EVIDENCE_TO_BE_SURE,
        )

    def _squares(self, bounds: Sequence[int]) -> float:
        return sum(float(self.logs[a:b].var()) * (b - a) for a, b in itertools.pairwise(bounds))

    def _variance(self, bounds: Sequence[int]) -> float:
        count = len(self.logs)
        least = count * (max(self.margin, PROCESS_NOISE) / 4) ** 2
        prior = PRIOR_RUNS * PROCESS_NOISE**2
        return (self._squares(bounds) + least + prior) / (count + PRIOR_RUNS)

    def _fit(self, bounds: Sequence[int]) -> float:
        """The log-likelihood of those levels under normal noise of unknown size."""
        return -(len(self.logs) + PRIOR_RUNS) / 2 * math.log(self._variance(bounds))


def _joined(changes: Sequence[ChangePoint]) -> list[ChangePoint]:
    """Changes in one direction whose positions run into each other are one gradual change."""
    found: list[ChangePoint] = []
    for change in changes:
        if found and _runs_into(found[-1], change):
            found[-1] = _spanning(found[-1], change)
        else:
            found.append(change)
    return found


def _runs_into(first: ChangePoint, second: ChangePoint) -> bool:
    return (first.ratio > 1) == (second.ratio > 1) and second.earliest <= first.latest


def _spanning(first: ChangePoint, last: ChangePoint) -> ChangePoint:
    is_significant = first.is_significant or last.is_significant
    spanning = replace(first, after=last.after, latest=last.latest, runs_after=last.runs_after)
    return replace(spanning, is_significant=is_significant)


def _is_large(change: ChangePoint) -> bool:
    return abs(math.log(change.ratio)) > math.log1p(MIN_CHANGE)
