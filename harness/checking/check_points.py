"""The reference: a problem's value and slopes at the timed inputs, and at others like them."""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from gradmark.backends.operators.chunks import sampled_entries
from gradmark.checking.differences import DECISIVE, Differenced, Slopes, find_slopes, rms
from gradmark.checking.nearby import NUDGE, nudged, other_than
from gradmark.checking.reference_function import Evaluate, ReferenceFunction
from gradmark.checking.targets import Target
from gradmark.errors import CellError
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.inputs.vectors import flatten, real_size, unflatten
from gradmark.problems.operators import Operator

DIRECTIONS = 8
FEWER_DIRECTIONS = 3
CALLS_PER_DIRECTION = 40  # about what it takes at all the points together
MAX_PARTS = 6
AD_DOUBT = 1e-5  # a loss that defeats differences is often single precision inside
REPEATABLE = 1e-6


@dataclass(frozen=True)
class CheckPoint:
    target: Target
    value: NumpyArray
    slopes: Slopes | None
    sampled_slopes: Slopes | None  # along only the entries that an estimate computes
    parts: dict[int, Slopes] = field(default_factory=dict)  # along one variable alone, by number

    @property
    def point(self) -> InputValues:
        return self.target.point


@dataclass(frozen=True)
class CheckPointMaker:
    function: ReferenceFunction
    seconds: float  # a budget: past it, fewer and coarser differences are taken
    operator: Operator
    for_estimates: bool  # a cell may compute only some of the entries

    def make(self, timed: InputValues, reseeded: InputValues | None) -> list[CheckPoint]:
        """The timed point, then one that shows up a cached answer or a baked-in constant."""
        started = time.monotonic()
        value = self._sound_value(timed)
        calls = DIRECTIONS * CALLS_PER_DIRECTION * self.operator.order
        quick = (time.monotonic() - started) * calls < 2 * self.seconds
        count = DIRECTIONS if quick and self.operator.order else FEWER_DIRECTIONS
        check_points = [self._check_point(timed, value, count, in_parts=count == DIRECTIONS)]
        # Second differences across kinks settle coarsely, which would let a small fault through.
        enough = AD_DOUBT if self.operator.order == 2 else DECISIVE
        for attempt in (
            other_than(timed, reseeded),
            *(nudged(timed, NUDGE / 10**k) for k in range(4)),
        ):
            value = _value_or_nan(self.function.value, attempt.cast("float64"))
            if np.isfinite(value).all():
                check_points.append(self._check_point(attempt, value, FEWER_DIRECTIONS))
                if any(each.slopes and each.slopes.doubt < enough for each in check_points):
                    return check_points
                if len(check_points) > 2:
                    break
        last = self._by_ad(check_points[-1]) if self.operator.order else check_points[-1]
        if last is check_points[-1]:
            return check_points
        # AD sees a slope, so any flatness was only a coarsely rounded loss under tiny steps.
        kept = (
            check_points
            if check_points[-1].slopes and check_points[-1].slopes.decisive
            else check_points[:-1]
        )
        return [*map(_not_flat, kept), last]

    def _by_ad(self, check_point: CheckPoint) -> CheckPoint:
        """The last resort. The derivative must hold still under rounding, which chaos does not."""
        target, point = check_point.target, check_point.point
        rounded = nudged(point.cast("float64"), float(np.finfo(point.variables[0].dtype).eps))
        op = "hvp" if self.operator.order == 2 else self.operator.name
        exact, shaken = (
            self.function.derivative(at, op) for at in (point.cast("float64"), rounded)
        )
        if exact is None or shaken is None:
            return check_point

        def slopes(entries: NumpyArray | None) -> Slopes:
            directions = target.directions(DIRECTIONS, entries)
            values = target.slopes_of(exact, directions)
            doubt = rms(target.slopes_of(shaken, directions) - values) + AD_DOUBT * rms(values)
            if target.holds_output_rows(exact):
                assert exact.lines is not None
                values = values[:, np.argsort(exact.lines)]
            noise = check_point.slopes.noise if check_point.slopes else 0.0
            return Slopes(directions, values, doubt, rms(values), 0.0, False, noise, automatic=True)

        whole = slopes(None)
        if not whole.decisive:
            return check_point
        return CheckPoint(target, check_point.value, whole, slopes(sampled_entries(point)))

    def _sound_value(self, point: InputValues) -> NumpyArray:
        value, again = (self.function.value(point.cast("float64")) for _ in range(2))
        if not np.isfinite(value).all():
            bad = value[~np.isfinite(value)][0]
            raise CellError(
                "error", f"the loss is {bad}, and must be finite: keep the inputs in its domain"
            )
        if rms(value - again) > max(REPEATABLE * rms(value), 1e-12):
            raise CellError(
                "error",
                f"the loss is random: two calls gave {summed_up(value):.9g} and "
                f"{summed_up(again):.9g}. Draw the noise in the inputs function and pass it in, "
                f"or turn dropout off",
            )
        return value

    def _check_point(
        self, point: InputValues, value: NumpyArray, count: int, in_parts: bool = False
    ) -> CheckPoint:
        target, wide = Target(self.operator, point), point.cast("float64")
        x, like = flatten(wide.variables), wide.variables
        evaluate = self.function.near(wide)

        def f(moved: NumpyArray) -> NumpyArray:
            there = wide.with_variables(unflatten(moved.copy(), like))
            return target.differenced(_value_or_nan(evaluate, there))

        slopes = find_slopes(f, x, target.directions(count), self._in(1 / 3))
        if not (slopes and target.has_input_lines):
            return CheckPoint(target, value, slopes, slopes)
        parts = self._parts(target, f, x) if in_parts and slopes.decisive else {}
        entries = sampled_entries(point)
        if not (self.for_estimates and len(entries) < len(x)):
            return CheckPoint(target, value, slopes, slopes, parts)
        share = slopes.size * math.sqrt(len(entries) / len(x))
        sampled = find_slopes(f, x, target.directions(2, entries), self._in(1 / 6), share)
        return CheckPoint(target, value, slopes, sampled, parts)

    def _parts(self, target: Target, f: Differenced, x: NumpyArray) -> dict[int, Slopes]:
        """For the smallest of several variables, where their slopes are sharp."""
        sizes = [real_size(array) for array in target.point.variables]
        smallest = sorted(
            (at for at, size in enumerate(sizes) if 0 < size < len(x)), key=sizes.__getitem__
        )
        deadline, found = self._in(1 / 6), {}
        for at in smallest[:MAX_PARTS]:
            directions = target.directions(2, sum(sizes[:at]) + np.arange(sizes[at]))
            found[at] = find_slopes(f, x, directions, deadline)
        return {at: slopes for at, slopes in found.items() if slopes and slopes.decisive}

    def _in(self, share: float) -> float:
        """The deadline that allows a share of the budget."""
        return time.monotonic() + share * self.seconds


def summed_up(value: NumpyArray) -> float:
    """A scalar itself, and a vector's 2-norm."""
    return float(value.item()) if value.size == 1 else rms(value) * math.sqrt(value.size)


def _not_flat(check_point: CheckPoint) -> CheckPoint:
    whole, sampled = (
        slopes and replace(slopes, flat=False)
        for slopes in (check_point.slopes, check_point.sampled_slopes)
    )
    return replace(check_point, slopes=whole, sampled_slopes=sampled)


def _value_or_nan(evaluate: Evaluate, point: InputValues) -> NumpyArray:
    try:
        with np.errstate(all="ignore"):
            return evaluate(point).reshape(point.output_shape)
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - it ran at the timed point, so this one is off its domain
        return np.full(point.output_shape, math.nan)
