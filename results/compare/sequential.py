"""The gate's rule: a t interval on the processes' log values, looked at again and again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median

from scipy.special import stdtrit

from gradmark.results.compare.thresholds import Threshold
from gradmark.results.record.comparison import Change, ChangeVerdict
from gradmark.results.statistics.estimates import SecondsByRound, trimmed_mean

FALSE_ALARMS = 0.005  # a whole gate's chance, for each metric
FALSE_PASSES = 0.05  # the chance that a cell right at its threshold is called unchanged

Block = tuple[Sequence[float], Sequence[float]]  # one race: a value for each process of each side


@dataclass(frozen=True)
class Stage:
    number: int  # from 1
    cells: int

    @property
    def share(self) -> float:
        """Of the allowed error. The shares of all stages, however many, sum to 1."""
        return 4 / ((self.number + 3) * (self.number + 4))


def decide(blocks: Sequence[Block], threshold: Threshold, stage: Stage) -> Change:
    blocks = [([*map(threshold.resolved, a)], [*map(threshold.resolved, b)]) for a, b in blocks]
    shift, error, freedom = _log_difference(blocks)
    alarm = -float(stdtrit(freedom, FALSE_ALARMS * stage.share / stage.cells)) * error
    margin = -float(stdtrit(freedom, FALSE_PASSES * stage.share)) * error
    base = geometric_mean(value for block, _ in blocks for value in block)
    limit = threshold.limit(base)

    verdict: ChangeVerdict = "inconclusive"
    if abs(shift) > max(math.log(limit), alarm):
        verdict = "regressed" if shift > 0 else "improved"
    elif shift + margin < math.log(limit):
        verdict = "unchanged"
    ratio = math.exp(shift)
    interval = [math.exp(shift - margin), math.exp(shift + margin)]
    return Change(verdict, ratio, interval, limit, base, base * ratio)


def _log_difference(blocks: Sequence[Block]) -> tuple[float, float, int]:
    """Head less base within each race, its standard error, and the degrees of freedom."""
    weighted = weights = squares = 0.0
    freedom = 0
    for block in blocks:
        base, head = ([math.log(value) for value in side] for side in block)
        weight = 1 / (1 / len(base) + 1 / len(head))
        weighted, weights = weighted + weight * (fmean(head) - fmean(base)), weights + weight
        squares += sum((value - fmean(side)) ** 2 for side in (base, head) for value in side)
        freedom += len(base) + len(head) - 2
    return weighted / weights, math.sqrt(squares / freedom / weights), freedom


def process_times(race: Sequence[SecondsByRound]) -> list[float]:
    """A time for each process of one race, with what each round did to all of them divided out."""
    logs = [{round_: math.log(seconds) for round_, seconds in each.items()} for each in race]
    levels = [trimmed_mean(list(each.values())) for each in logs]
    excess: dict[int, list[float]] = {}
    for each, level in zip(logs, levels, strict=True):
        for round_, value in each.items():
            excess.setdefault(round_, []).append(value - level)
    drift = {round_: median(each) if len(each) > 1 else 0.0 for round_, each in excess.items()}
    return [math.exp(trimmed_mean([v - drift[r] for r, v in each.items()])) for each in logs]
