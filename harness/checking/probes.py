"""The reference: a problem's value and slopes at the timed inputs, and at others like them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gradmark.backends.chunks import sampled_entries
from gradmark.checking.differences import Directions, Slopes, find_slopes, rms
from gradmark.checking.nearby import NUDGE, nudged, other_than
from gradmark.checking.oracle import Evaluate, Oracle
from gradmark.errors import CellError
from gradmark.problems.point import Host, Point
from gradmark.problems.vectors import flatten, real_size, unflatten

DIRECTIONS = 8
FEWER_DIRECTIONS = 3
CALLS_A_DIRECTION = 40  # about what it takes at all the points together
MOST_PARTS = 6
AD_DOUBT = 1e-5  # a loss that defeats differences is often single precision inside
REPEATABLE = 1e-6


@dataclass(frozen=True)
class Probe:
    point: Point
    value: float
    slopes: Slopes | None
    sampled_slopes: Slopes | None  # along only the entries that an estimate computes
    parts: dict[int, Slopes] = field(default_factory=dict)  # along one variable alone, by number


@dataclass(frozen=True)
class Prober:
    oracle: Oracle
    seconds: float  # a budget: past it, fewer and coarser differences are taken
    derivatives: bool
    estimates: bool

    def probes(self, timed: Point, reseeded: Point | None) -> list[Probe]:
        """The timed point, then one that shows up a cached answer or a baked-in constant."""
        started = time.monotonic()
        value = self._sound_value(timed)
        quick = (time.monotonic() - started) * DIRECTIONS * CALLS_A_DIRECTION < 2 * self.seconds
        count = DIRECTIONS if quick and self.derivatives else FEWER_DIRECTIONS
        probes = [self._probe(timed, value, count, in_parts=count == DIRECTIONS)]
        for attempt in (
            other_than(timed, reseeded),
            *(nudged(timed, NUDGE / 10**k) for k in range(4)),
        ):
            if math.isfinite(value := _value_or_nan(self.oracle.value, attempt.cast("float64"))):
                probes.append(self._probe(attempt, value, FEWER_DIRECTIONS))
                if any(each.slopes and each.slopes.decisive for each in probes):
                    return probes
                if len(probes) > 2:
                    break
        last = self._by_ad(probes[-1]) if self.derivatives else probes[-1]
        if last is probes[-1]:
            return probes
        # AD sees a slope, so any flatness was only a coarsely rounded loss under tiny steps.
        return [*map(_not_flat, probes[:-1]), last]

    def _by_ad(self, probe: Probe) -> Probe:
        """The last resort. The gradient must hold still under rounding, which chaos does not."""
        point = probe.point
        rounded = nudged(point.cast("float64"), float(np.finfo(point.variables[0].dtype).eps))
        gradient, shaken = map(self.oracle.gradient, (point.cast("float64"), rounded))
        if gradient is None or shaken is None:
            return probe

        def slopes(entries: Host | None) -> Slopes:
            directions, x = Directions(DIRECTIONS, "rms", entries), flatten(point.variables)
            values = directions.slopes_of(gradient, x)
            doubt = rms(directions.slopes_of(shaken, x) - values) + AD_DOUBT * rms(values)
            noise = probe.slopes.noise if probe.slopes else 0.0
            return Slopes(directions, values, doubt, rms(values), 0.0, False, noise, automatic=True)

        whole = slopes(None)
        return (
            Probe(point, probe.value, whole, slopes(sampled_entries(point)))
            if whole.decisive
            else probe
        )

    def _sound_value(self, point: Point) -> float:
        value, again = (self.oracle.value(point.cast("float64")) for _ in range(2))
        if not math.isfinite(value):
            raise CellError(
                "error",
                f"the loss is {value}, and must be finite: keep the inputs in its domain",
            )
        if not math.isclose(value, again, rel_tol=REPEATABLE, abs_tol=1e-12):
            raise CellError(
                "error",
                f"the loss is random: two calls gave {value:.9g} and {again:.9g}. "
                f"Draw the noise in the inputs function and pass it in, or turn dropout off",
            )
        return value

    def _probe(self, point: Point, value: float, count: int, in_parts: bool = False) -> Probe:
        wide = point.cast("float64")
        x, like = flatten(wide.variables), wide.variables
        evaluate = self.oracle.near(wide)

        def f(moved: Host) -> float:
            return _value_or_nan(evaluate, wide.with_variables(unflatten(moved.copy(), like)))

        slopes = find_slopes(f, x, count, time.monotonic() + self.seconds / 3)
        parts = self._parts(f, x, like) if in_parts and slopes and slopes.decisive else {}
        entries = sampled_entries(point)
        if not (self.estimates and slopes and len(entries) < len(x)):
            return Probe(point, value, slopes, slopes, parts)
        share = slopes.size * math.sqrt(len(entries) / len(x))
        deadline = time.monotonic() + self.seconds / 6
        return Probe(point, value, slopes, find_slopes(f, x, 2, deadline, entries, share), parts)

    def _parts(self, f: Callable[[Host], float], x: Host, like: list[Host]) -> dict[int, Slopes]:
        """For the smallest of several variables, where their slopes are sharp."""
        sizes = [real_size(array) for array in like]
        smallest = sorted(
            (at for at, size in enumerate(sizes) if 0 < size < len(x)), key=sizes.__getitem__
        )
        deadline = time.monotonic() + self.seconds / 6
        found = {
            at: find_slopes(f, x, 2, deadline, sum(sizes[:at]) + np.arange(sizes[at]))
            for at in smallest[:MOST_PARTS]
        }
        return {at: slopes for at, slopes in found.items() if slopes and slopes.decisive}


def _not_flat(probe: Probe) -> Probe:
    whole, sampled = (
        slopes and replace(slopes, flat=False) for slopes in (probe.slopes, probe.sampled_slopes)
    )
    return replace(probe, slopes=whole, sampled_slopes=sampled)


def _value_or_nan(evaluate: Evaluate, point: Point) -> float:
    try:
        with np.errstate(all="ignore"):
            return evaluate(point)
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - it ran at the timed point, so this one is off its domain
        return math.nan
