"""Directional derivatives by central differences, with how far they can be trusted."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gradmark.problems.point import Host

EPSILON = float(np.finfo(np.float64).eps)
FIRST_STEP = 0.1
SHRINK = 4
MOST_STEPS = 14
CONVERGED = 1e-9
DECISIVE = 1e-3
FLAT = 1e-8
ROUGH = 1e-11

Scale = Literal["rms", "entrywise", "unit"]


def rms(values: Host) -> float:
    peak = float(np.max(np.abs(values)))
    return (
        peak * math.sqrt(np.mean(np.square(np.abs(values) / peak))) if 0 < peak < math.inf else peak
    )


@dataclass(frozen=True)
class Directions:
    """Seeded Gaussian directions, kept as a recipe because each is as large as the gradient."""

    count: int
    scale: Scale
    entries: Host | None = None  # the only entries that move

    def at(self, x: Host) -> Iterator[Host]:
        rng = np.random.default_rng(self.count)
        sizes: dict[Scale, Callable[[], Host | float]] = {
            "rms": lambda: rms(x) or 1.0,
            "entrywise": lambda: np.abs(x),
            "unit": lambda: 1.0,
        }
        size = sizes[self.scale]()
        if self.entries is not None:
            size = size * np.isin(np.arange(len(x)), self.entries)
        for _ in range(self.count):
            yield size * rng.standard_normal(len(x), np.float32).astype(np.float64)

    def slopes_of(self, gradient: Host, x: Host) -> Host:
        return np.array([gradient @ direction for direction in self.at(x)])


@dataclass(frozen=True)
class Slopes:
    directions: Directions
    values: Host
    uncertainty: float  # absolute; it includes any gap between the slopes to the left and right
    size: float  # what errors are relative to
    curvature: float  # how far the slopes move when x moves by its own size
    flat: bool  # the slopes are zero, as far as float64 can tell
    noise: float  # float64's round-off in the loss itself; 0 if the loss is far rougher than that
    automatic: bool = False  # the slopes are AD's, since differences could not decide

    @property
    def doubt(self) -> float:
        return self.uncertainty / self.size if self.size else math.inf

    @property
    def decisive(self) -> bool:
        return self.doubt < DECISIVE


class _Extrapolation:
    """Richardson's table for estimates whose error is a series in the given powers of the step."""

    def __init__(self, *powers: int) -> None:
        self._powers = powers
        self.row: list[Host] = []

    def add(self, estimate: Host) -> Host:
        row = [estimate]
        for older, power in zip(self.row, self._powers, strict=False):
            row.append(row[-1] + (row[-1] - older) / (SHRINK**power - 1))
        self.row = row
        return row[-1]


def find_slopes(
    f: Callable[[Host], float],
    x: Host,
    count: int,
    deadline: float,
    entries: Host | None = None,
    least_size: float = 0.0,
) -> Slopes | None:
    """The best slopes to be had by `deadline`; None if every step leaves the domain of `f`.

    Entry-wise steps stay inside most domains and off kinks at zero. Unit steps suit a tiny x.
    """
    found: list[Slopes] = []
    scales: tuple[Scale, ...] = ("rms", "entrywise", "unit") if x.any() else ("unit",)
    for scale in scales:
        found += _converge(f, x, Directions(count, scale, entries), deadline, least_size)
        if any(each.doubt < 100 * CONVERGED for each in found):
            break
        if found and time.monotonic() > deadline:
            break
    return _best(found)


def _converge(
    f: Callable[[Host], float], x: Host, directions: Directions, deadline: float, least_size: float
) -> list[Slopes]:
    centre = f(x)
    vectors = list(directions.at(x))
    slope, kink = _Extrapolation(2, 4, 6), _Extrapolation(1, 3, 5)
    tried: list[Slopes] = []
    height, noise = abs(centre), math.inf
    for step in FIRST_STEP / float(SHRINK) ** np.arange(MOST_STEPS):
        up, down = (np.array([f(x + h * v) for v in vectors]) for h in (step, -step))
        if not (np.isfinite(up).all() and np.isfinite(down).all()):
            slope.row, kink.row = [], []
            continue
        height = max(height, rms(up)) if not tried else height
        previous = slope.row[-1] if slope.row else None
        bend = (up + down - 2 * centre) / (2 * step)
        values, jump = slope.add((up - down) / (2 * step)), kink.add(bend)
        if previous is None:
            continue
        round_off = EPSILON * max(rms(up), rms(down)) / step
        gap = max(rms(values - previous), round_off)
        uncertainty, noise = max(gap, rms(jump)), min(noise, gap * step)
        second = 2 * bend / step
        curvature = max(float(np.std(second)), abs(float(np.mean(second))) / math.sqrt(len(x)))
        size = max(rms(values), least_size)
        flat = size <= 10 * uncertainty and uncertainty <= FLAT * height
        tried.append(Slopes(directions, values, uncertainty, size, curvature, flat, noise))
        settled = tried[-1].doubt < CONVERGED or uncertainty <= 4 * round_off
        if settled or (len(tried) > 2 and time.monotonic() > deadline):
            break
    return [replace(each, noise=noise * (noise < ROUGH * max(1.0, height))) for each in tried]


def _best(found: list[Slopes]) -> Slopes | None:
    flat = [each for each in found if each.flat]
    if flat and not any(each.decisive for each in found):
        return min(flat, key=lambda each: (each.directions.scale != "rms", each.uncertainty))
    return min(found, key=lambda each: each.doubt, default=None)
