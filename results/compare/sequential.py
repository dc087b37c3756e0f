"""The gate's rule: a t interval on the processes' log values, looked at again and again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median, quantiles, stdev
from typing import NamedTuple

from scipy.special import stdtrit

from gradmark.results.compare.thresholds import Threshold
from gradmark.results.record.comparison import Change, ChangeVerdict
from gradmark.results.statistics.estimates import SecondsByRound, trimmed_mean

FALSE_ALARMS = 0.005  # a whole gate's chance, for each metric
FALSE_PASSES = 0.05  # the chance that a cell right at its threshold is called unchanged
BATCH_SIZES = (3, 2, 3, 4)  # processes a side; the last repeats, for stages at 3, 5, 8, 12, 16, ...
MAX_PROCESSES = 200  # no more are ever advised

Block = tuple[Sequence[float], Sequence[float]]  # one race: a value for each process of each side


@dataclass(frozen=True)
class Stage:
    number: int  # from 1
    cells: int

    @property
    def share(self) -> float:
        """Of the allowed error. The shares of all stages, however many, sum to 1."""
        return 4 / ((self.number + 3) * (self.number + 4))


class _Difference(NamedTuple):
    """Of the logarithms: head less base."""

    shift: float
    error: float
    freedom: int


def batch_size(batches_done: int) -> int:
    return BATCH_SIZES[min(batches_done, len(BATCH_SIZES) - 1)]


def decide(blocks: Sequence[Block], threshold: Threshold, stage: Stage) -> Change:
    """The verdict can be read off the ratio, its interval and the limit."""
    difference = _log_difference(blocks, threshold)
    base = geometric_mean(threshold.resolved(value) for block, _ in blocks for value in block)
    limit = threshold.limit(base)
    verdict, interval = _test(difference, limit, stage)
    ratio = math.exp(difference.shift)
    return Change(verdict, ratio, [*map(math.exp, interval)], limit, base, base * ratio)


def processes_needed(blocks: Sequence[Block], threshold: Threshold, stage: Stage) -> int | None:
    """For a verdict, if the ratio and the noise stay as they are. None if no number would do."""
    now, limit = _log_difference(blocks, threshold), decide(blocks, threshold, stage).limit
    assert limit
    count = processes = sum(len(head) for _, head in blocks)
    freedom = now.freedom
    while count < MAX_PROCESSES:
        added = batch_size(stage.number)
        count, freedom = count + added, freedom + 2 * added - 2
        stage = Stage(stage.number + 1, stage.cells)
        later = _Difference(now.shift, now.error * math.sqrt(processes / count), freedom)
        if _test(later, limit, stage)[0] != "inconclusive":
            return count
    return None


def _test(difference: _Difference, limit: float, stage: Stage) -> tuple[ChangeVerdict, list[float]]:
    shift, error, freedom = difference
    alarm = -float(stdtrit(freedom, FALSE_ALARMS * stage.share / stage.cells)) * error
    margin = -float(stdtrit(freedom, FALSE_PASSES * stage.share)) * error
    low, high = shift - margin, shift + margin
    if abs(shift) <= alarm:  # the stricter test cannot rule out that nothing has changed
        low, high = min(low, 0.0), max(high, 0.0)
    elif abs(shift) > math.log(limit):
        return "regressed" if shift > 0 else "improved", [low, high]
    return "unchanged" if high < math.log(limit) else "inconclusive", [low, high]


def _log_difference(blocks: Sequence[Block], threshold: Threshold) -> _Difference:
    """It is taken within each race, so that drift between races cancels."""
    weighted = weights = squares = 0.0
    freedom = 0
    for block in blocks:
        base, head = ([math.log(threshold.resolved(value)) for value in side] for side in block)
        weight = 1 / (1 / len(base) + 1 / len(head))
        weighted, weights = weighted + weight * (fmean(head) - fmean(base)), weights + weight
        squares += sum((value - fmean(side)) ** 2 for side in (base, head) for value in side)
        freedom += len(base) + len(head) - 2
    return _Difference(weighted / weights, math.sqrt(squares / freedom / weights), freedom)


def process_times(race: Sequence[SecondsByRound]) -> list[float]:
    """A time for each process of one race, with what each round did to all of them divided out."""
    return [math.exp(trimmed_mean(logs)) for logs in _logs_less_drift(race)]


def sampling_error(race: Sequence[SecondsByRound]) -> float:
    """Of those times, the usual relative error that more rounds would remove."""
    errors = []
    for logs in _logs_less_drift(race):
        low, _, high = quantiles(logs)
        # A trimmed mean's, from the winsorized samples (Tukey and McLaughlin).
        errors.append(2 * stdev(min(max(each, low), high) for each in logs) / math.sqrt(len(logs)))
    return median(errors)


def _logs_less_drift(race: Sequence[SecondsByRound]) -> list[list[float]]:
    logs = [{round_: math.log(seconds) for round_, seconds in each.items()} for each in race]
    levels = [trimmed_mean(list(each.values())) for each in logs]
    excess: dict[int, list[float]] = {}
    for each, level in zip(logs, levels, strict=True):
        for round_, value in each.items():
            excess.setdefault(round_, []).append(value - level)
    drift = {round_: median(each) if len(each) > 1 else 0.0 for round_, each in excess.items()}
    return [[value - drift[round_] for round_, value in each.items()] for each in logs]
