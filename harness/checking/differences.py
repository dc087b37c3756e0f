"""Directional derivatives by central differences, with how far they can be trusted."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gradmark.problems.inputs.values import NumpyArray

EPSILON = float(np.finfo(np.float64).eps)
FIRST_STEP = 0.1
SHRINK = 4
MAX_STEPS = 14
STEPS_FOR_OUTPUTS = 4  # a large output may settle long before a small one
CONVERGED = 1e-9
DECISIVE = 1e-3
FLAT = 1e-8
ROUGH = 1e-11

Scale = Literal["rms", "entrywise", "unit"]
Differenced = Callable[[NumpyArray], NumpyArray]


def rms(values: NumpyArray) -> float:
    peak = float(np.max(np.abs(values), initial=0.0))
    return (
        peak * math.sqrt(np.mean(np.square(np.abs(values) / peak))) if 0 < peak < math.inf else peak
    )


@dataclass(frozen=True)
class Directions:
    """Seeded Gaussian directions, kept as a recipe because each is as large as the gradient."""

    count: int
    scale: Scale = "rms"
    entries: NumpyArray | None = None  # the only entries that move
    leading: NumpyArray | None = None  # takes the first one's place
    across: NumpyArray | None = None  # the slopes are those of the function's slope along this

    def unit(self, x: NumpyArray) -> float:
        """What `leading` and `across` are multiplied by."""
        return 1.0 if self.scale == "unit" else rms(x) or 1.0

    def at(self, x: NumpyArray) -> Iterator[NumpyArray]:
        rng = np.random.default_rng(self.count)
        size: NumpyArray | float = np.abs(x) if self.scale == "entrywise" else self.unit(x)
        if self.entries is not None:
            size = size * np.isin(np.arange(len(x)), self.entries)
        if self.leading is not None:
            yield self.unit(x) * self.leading
        for _ in range(self.count - (self.leading is not None)):
            yield size * rng.standard_normal(len(x), np.float32).astype(np.float64)


@dataclass(frozen=True)
class Outputs:
    """Each output's slopes, at the step that suited it best."""

    values: NumpyArray
    doubts: NumpyArray

    def or_sharper(self, other: "Outputs | None") -> "Outputs":
        if other is None:
            return self
        values = np.where(self.doubts < other.doubts, self.values, other.values)
        return Outputs(values, np.minimum(self.doubts, other.doubts))


@dataclass(frozen=True)
class Slopes:
    directions: Directions
    values: NumpyArray  # by direction and, for a function of several outputs, by output
    uncertainty: float  # absolute; it includes any gap between the slopes to the left and right
    size: float  # what errors are relative to
    curvature: float  # how far the slopes move when x moves by its own size
    flat: bool  # the slopes are zero, as far as float64 can tell
    noise: float  # float64's round-off in the loss itself; 0 if the loss is far rougher than that
    first_slope: float = 0.0  # the function's own, where these are second derivatives
    by_output: Outputs | None = None  # if there are several
    automatic: bool = False  # the slopes are AD's, since differences could not decide

    @property
    def value_scale(self) -> float:
        """About how large the function's terms are, though they may cancel."""
        return max(self.size, self.first_slope)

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
        self.row: list[NumpyArray] = []

    def add(self, estimate: NumpyArray) -> NumpyArray:
        row = [estimate]
        for older, power in zip(self.row, self._powers, strict=False):
            row.append(row[-1] + (row[-1] - older) / (SHRINK**power - 1))
        self.row = row
        return row[-1]


def find_slopes(
    f: Differenced, x: NumpyArray, directions: Directions, deadline: float, least_size: float = 0.0
) -> Slopes | None:
    """The best slopes to be had by `deadline`; None if every step leaves the domain of `f`.

    Entry-wise steps stay inside most domains and off kinks at zero. Unit steps suit a tiny x.
    """
    found: list[Slopes] = []
    scales: tuple[Scale, ...] = ("rms", "entrywise", "unit") if x.any() else ("unit",)
    for scale in scales:
        found += _converge(f, x, replace(directions, scale=scale), deadline, least_size)
        if any(each.doubt < 100 * CONVERGED for each in found):
            break
        if found and time.monotonic() > deadline:
            break
    return _best(found)


def _converge(
    f: Differenced, x: NumpyArray, directions: Directions, deadline: float, least_size: float
) -> list[Slopes]:
    centre = f(x)
    vectors = list(directions.at(x))
    slope, kink = _Extrapolation(2, 4, 6), _Extrapolation(1, 3, 5)
    tried: list[Slopes] = []
    outputs: Outputs | None = None
    height, noise = rms(centre), math.inf
    for step in FIRST_STEP / float(SHRINK) ** np.arange(MAX_STEPS):
        g = f if directions.across is None else _slope(f, directions, x, step)
        centre = centre if g is f else g(x)
        up, down = (np.array([g(x + h * v) for v in vectors]) for h in (step, -step))
        if not all(np.isfinite(each).all() for each in (up, down, centre)):
            slope.row, kink.row = [], []
            continue
        height = max(height, rms(up)) if not tried else height
        previous = slope.row[-1] if slope.row else None
        bend = (up + down - 2 * centre) / (2 * step)
        values, jump = slope.add((up - down) / (2 * step)), kink.add(bend)
        if previous is None:
            continue
        reach = step if g is f else step**2  # what round-off in the function is divided by
        round_off = EPSILON * (max(rms(up), rms(down)) if g is f else height) / reach
        gap = max(rms(values - previous), round_off)
        uncertainty, noise = max(gap, rms(jump)), min(noise, gap * reach)
        second = 2 * bend / step
        curvature = max(rms(second.std(0)), rms(second.mean(0)) / math.sqrt(len(x)))
        size = max(rms(values), least_size)
        flat = size <= 10 * uncertainty and uncertainty <= FLAT * height
        if values.ndim > 1 and values.shape[1] > 1:
            errors = values - previous, jump, EPSILON * up / step
            outputs = Outputs(values, np.abs(errors).max(axis=(0, 1))).or_sharper(outputs)
        first = 0.0 if g is f else rms(centre)
        tried.append(Slopes(directions, values, uncertainty, size, curvature, flat, noise, first))
        settled = tried[-1].doubt < CONVERGED or uncertainty <= 4 * round_off
        settled &= outputs is None or len(tried) >= STEPS_FOR_OUTPUTS
        if settled or (len(tried) > 2 and time.monotonic() > deadline):
            break
    noise *= noise < ROUGH * max(1.0, height)
    return [replace(each, noise=noise, by_output=outputs) for each in tried]


def _slope(f: Differenced, directions: Directions, x: NumpyArray, step: float) -> Differenced:
    """With the outer difference's own step, so that the error stays a series in that."""
    assert directions.across is not None
    shift = step * directions.unit(x) * directions.across
    return lambda at: (f(at + shift) - f(at - shift)) / (2 * step)


def _best(found: list[Slopes]) -> Slopes | None:
    flat = [each for each in found if each.flat]
    if flat and not any(each.decisive for each in found):
        return min(flat, key=lambda each: (each.directions.scale != "rms", each.uncertainty))
    return min(found, key=lambda each: each.doubt, default=None)
