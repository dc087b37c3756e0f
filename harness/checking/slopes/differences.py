"""Directional derivatives by central differences, with how far they can be trusted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradmark.checking.slopes.directions import Direction, rms
from gradmark.problems.inputs.values import NumpyArray

EPSILON = float(np.finfo(np.float64).eps)
LONG_STEP = 0.1
SHORT_STEP = 1e-4
SHRINK = 4
MAX_STEPS = 14
STEPS_FOR_OUTPUTS = 4  # a large output may settle long before a small one
SHARP_DOUBT = 1e-7  # no other directions or steps would do better
DECISIVE_DOUBT = 1e-3
MAX_USABLE_DOUBT = 0.03  # slopes more doubtful than this cannot even show a gross error
FLAT = 1e-8  # a slope that is known to be below this, of the function itself, is zero
ROUGH = 1e-11  # more noise than this is not float64's

# What is differenced, at so many steps along a direction. For a second derivative, it is a slope.
Curve = Callable[[Direction, float], NumpyArray]


@dataclass(frozen=True)
class Effort:
    first_step: float = LONG_STEP
    goal: float = 1e-9  # the relative error at which to stop
    evaluations: float = math.inf  # past so many, only the steps that any estimate needs are taken


@dataclass(frozen=True)
class OutputSlopes:
    """Each output's slopes, at the step that suited it best."""

    values: NumpyArray
    doubts: NumpyArray

    def or_sharper(self, other: "OutputSlopes | None") -> "OutputSlopes":
        if other is None:
            return self
        values = np.where(self.doubts < other.doubts, self.values, other.values)
        return OutputSlopes(values, np.minimum(self.doubts, other.doubts))


@dataclass(frozen=True)
class Slopes:
    """Each array is by direction, and then by output."""

    values: NumpyArray
    jump: NumpyArray  # the slopes to the right and to the left are `values` plus and minus this
    error: float  # of both, absolute
    curvature: float = 0.0  # how far the slopes move when x moves by its own size
    height: float = 0.0  # of the function itself
    noise: float = 0.0  # float64's round-off in the function; 0 if it is far rougher than that
    by_output: OutputSlopes | None = None  # if there are several
    stepped: bool = False  # it is flat here, but was not at a longer step

    @property
    def size(self) -> float:
        return rms(self.values)

    @property
    def uncertainty(self) -> float:
        return max(self.error, rms(self.jump))

    @property
    def doubt(self) -> float:
        return self.uncertainty / self.size if self.size else math.inf

    @property
    def decisive(self) -> bool:
        return self.doubt < DECISIVE_DOUBT

    @property
    def flat(self) -> bool:
        """Whether the slopes are zero, as far as float64 can tell."""
        return self.size <= 10 * self.uncertainty and self.uncertainty <= FLAT * self.height

    @property
    def kinked(self) -> bool:
        """Whether the two sides have settled on different slopes."""
        return self.error < DECISIVE_DOUBT * rms(self.jump) and rms(self.jump) > FLAT * self.size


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
    f: Curve, directions: Sequence[Direction], order: int, height: float, effort: Effort
) -> Slopes | None:
    """At ever shorter steps. None if every step leaves the function's domain."""
    slope, kink = _Extrapolation(2, 4, 6), _Extrapolation(1, 3, 5)
    entries = sum(len(piece.values) for piece in directions[-1])
    tried: list[Slopes] = []
    outputs: OutputSlopes | None = None
    noise, spent = math.inf, 0
    for step in effort.first_step / float(SHRINK) ** np.arange(MAX_STEPS):
        centre = f([], step)
        up, down = (np.array([f(each, h) for each in directions]) for h in (step, -step))
        spent += 2 * order * len(directions)
        if not all(np.isfinite(each).all() for each in (up, down, centre)):
            slope.row, kink.row = [], []
            if spent > effort.evaluations:
                break
            continue
        height = height if tried else max(height, rms(up))
        before = (slope.row[-1], kink.row[-1]) if slope.row else None
        bend = (up + down - 2 * centre) / (2 * step)
        values, jump = slope.add((up - down) / (2 * step)), kink.add(bend)
        if before is None:
            continue
        reach = step**order  # what round-off in the function is divided by
        round_off = EPSILON * (max(rms(up), rms(down)) if order == 1 else height) / reach
        gap = max(rms(values - before[0]), round_off)
        error, noise = max(gap, min(rms(jump), rms(jump - before[1]))), min(noise, gap * reach)
        second = 2 * (bend - jump) / step
        curvature = max(rms(second.std(0)), rms(second.mean(0)) / math.sqrt(entries))
        if values.shape[1] > 1:
            errors = values - before[0], jump, EPSILON * up / step
            outputs = OutputSlopes(values, np.abs(errors).max(axis=(0, 1))).or_sharper(outputs)
        tried.append(Slopes(values, jump, error, curvature, height))
        is_settled = error < effort.goal * max(rms(values), rms(jump)) or error <= 4 * round_off
        has_served_outputs = outputs is None or len(tried) >= STEPS_FOR_OUTPUTS
        if (is_settled and has_served_outputs) or _is_only_getting_worse(tried):
            break
        if spent > effort.evaluations and (len(tried) > 2 or tried[-1].decisive):
            break
    if (found := best(tried)) is None:
        return None
    had_slopes = any(each.size > 1e3 * found.uncertainty for each in tried)
    stepped = found.flat and had_slopes and not (up - centre).any()
    if noise >= ROUGH * max(1.0, height):
        noise = 0.0
    return replace(found, noise=noise, by_output=outputs, stepped=stepped)


def slope_and_jump(
    f: Curve, direction: Direction, steps: Sequence[float]
) -> tuple[NumpyArray, NumpyArray]:
    """From just these steps, each `SHRINK` times shorter than the last. See `Slopes.jump`."""
    slope, kink = _Extrapolation(2, 4, 6), _Extrapolation(1, 3, 5)
    for step in steps:
        centre, up, down = f([], step), f(direction, step), f(direction, -step)
        slope.add((up - down) / (2 * step))
        kink.add((up + down - 2 * centre) / (2 * step))
    return slope.row[-1], kink.row[-1]


def _is_only_getting_worse(tried: list[Slopes]) -> bool:
    """As it does once the function's own round-off has taken over."""
    sharpest = min(tried[:-3], key=lambda each: each.doubt, default=None)
    if sharpest is None or sharpest.doubt > MAX_USABLE_DOUBT:
        return False
    return all(each.error > 2 * sharpest.error for each in tried[-3:])


def best(found: Sequence[Slopes]) -> Slopes | None:
    if found and found[-1].kinked:
        return found[-1]
    flat = [each for each in found if each.flat]
    if flat and not any(each.decisive for each in found):
        return min(flat, key=lambda each: each.uncertainty)
    return min(found, key=lambda each: each.doubt, default=None)
