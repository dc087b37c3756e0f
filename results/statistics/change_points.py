"""Where a series of positive figures steps to another level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from gradmark.results.statistics.estimates import PROCESS_NOISE

MIN_RUNS_PER_LEVEL = 2  # one odd run is an outlier, not a change
MIN_CHANGE = 0.05
MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class ChangePoint:
    position: int  # of the first run at the new level
    ratio: float


def change_points(values: Sequence[float]) -> list[ChangePoint]:
    """By PELT on the logarithms, with a penalty that grows with their run-to-run noise."""
    if len(values) < 2 * MIN_RUNS_PER_LEVEL:
        return []
    import ruptures  # it takes half a second

    logs = np.log(values)
    noise = MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2)
    penalty = 2 * max(noise, PROCESS_NOISE / 2) * math.log(len(logs) + 4)
    search = ruptures.Pelt(model="l1", min_size=MIN_RUNS_PER_LEVEL, jump=1)
    starts = search.fit_predict(_without_spikes(logs), pen=penalty)[:-1]
    levels = [float(np.median(level)) for level in np.split(logs, starts)]
    return [
        ChangePoint(start, math.exp(after - before))
        for start, before, after in zip(starts, levels, levels[1:], strict=False)
        if abs(after - before) > math.log1p(MIN_CHANGE)
    ]


def separation(values: Sequence[float]) -> ChangePoint | None:
    """The widest split at which all the later values lie to one side. Chance can do that too."""
    splits = [
        ChangePoint(at, median(later) / median(earlier))
        for at in range(MIN_RUNS_PER_LEVEL, len(values) - MIN_RUNS_PER_LEVEL + 1)
        for earlier, later in [(values[:at], values[at:])]
        if max(min(later) / max(earlier), min(earlier) / max(later)) > 1 + MIN_CHANGE
    ]
    return max(splits, key=lambda split: abs(math.log(split.ratio)), default=None)


def _without_spikes(logs: "np.ndarray") -> "np.ndarray":
    """A running median of three, which keeps steps where they are."""
    padded = np.concatenate([logs[1:2], logs, logs[-2:-1]])
    return np.asarray(np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1))
