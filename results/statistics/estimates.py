"""From samples to a time and its interval. Numbers in, numbers out: no clock is read here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, median_low, stdev

SecondsByRound = Mapping[int, float]  # seconds a call, by round

# One process cannot show how far the next one's time will differ, so every interval allows this.
PROCESS_NOISE = 0.04
# Drawn again, the least of many samples is under today's fifth least 97% of the time.
LEAST_SAMPLES = 5
UNEVEN = 1.6
ONE_RUN_NOISE = 0.3  # a single run of a job shows nothing of its own spread


@dataclass(frozen=True)
class Estimate:
    centre: float
    low: float
    high: float


def undisturbed_time(samples: Sequence[float], disturbance: float = 1.0) -> Estimate:
    """The least sample, since a disturbance only ever adds time.

    Neighbours slow each backend by another factor, so a median's ratios move with their load.
    The least is as certain as the next few samples are close to it, unless there is reason to
    think that all of them were slowed, by up to the factor `disturbance`.
    """
    estimate = _widened(min(samples), spread_of_least(samples))
    return replace(estimate, low=min(estimate.low, estimate.centre / disturbance))


def spread_of_least(samples: Sequence[float]) -> float:
    """The log of how far the least few samples lie apart; stretched if there are too few."""
    least = sorted(samples)[:LEAST_SAMPLES]
    spread = math.log(least[-1] / least[0]) * (LEAST_SAMPLES / len(least)) ** 2
    return spread if len(least) > 2 else max(spread, math.log(2))  # two may agree by chance


def are_too_few(samples: int, low: float, high: float) -> bool:
    """Whether they are fewer than usual, and leave an interval too wide to be of use."""
    return samples < LEAST_SAMPLES and high > 2 * low


def is_uneven(samples: Sequence[float], busy_means: Sequence[float]) -> bool:
    """Whether some calls do far more work than others, so that the quickest would flatter.

    The worst few turns are left out: a virtual machine counts a stall as CPU time.
    """
    usual = sorted(busy_means)[: len(busy_means) - len(busy_means) // 20]
    return fmean(usual) > UNEVEN * median(samples)


def average_time(means: Sequence[float]) -> Estimate:
    centre = fmean(means)
    return _widened(centre, _margin_of_the_mean(means) / centre)


def cold_time(totals: Sequence[float]) -> Estimate:
    """Of a whole job, which runs too long for any run of it to be undisturbed: the median."""
    if len(totals) < 3:
        return _widened(median_low(totals), math.log(max(totals) / min(totals)) + ONE_RUN_NOISE)
    return _widened(median_low(totals), _margin_of_the_mean([*map(math.log, totals)]))


def trimmed_mean(values: Sequence[float]) -> float:
    """Of the middle half."""
    cut = len(values) // 4
    return fmean(sorted(values)[cut : len(values) - cut])


def _margin_of_the_mean(values: Sequence[float]) -> float:
    """Student's, two-sided at 95%."""
    from scipy.special import stdtrit  # here, as most runs never need it

    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))


def _widened(centre: float, log_margin: float) -> Estimate:
    factor = math.exp(math.hypot(log_margin, PROCESS_NOISE))
    return Estimate(centre, centre / factor, centre * factor)
