"""The reference: a problem's value and slopes at the timed inputs, and at others like them."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from gradmark.backends.chunks import sampled_entries
from gradmark.checking.differences import Slopes, find_slopes, rms
from gradmark.checking.oracle import Evaluate, Oracle
from gradmark.errors import CellError
from gradmark.problems import trees
from gradmark.problems.point import Host, Point, is_array, is_float
from gradmark.problems.vectors import flatten, unflatten

DIRECTIONS = 8
FEWER_DIRECTIONS = 3
CALLS_A_DIRECTION = 40  # about what it takes at all the points together
NUDGE = 0.02
REPEATABLE = 1e-6


@dataclass(frozen=True)
class Probe:
    point: Point
    value: float
    slopes: Slopes | None
    sampled_slopes: Slopes | None  # along only the entries that an estimate computes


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
        probes = [self._probe(timed, value, count)]
        for attempt in (
            _other(timed, reseeded),
            *(_nudged(timed, NUDGE / 10**k) for k in range(4)),
        ):
            if math.isfinite(value := _value_or_nan(self.oracle.value, attempt.cast("float64"))):
                probes.append(self._probe(attempt, value, FEWER_DIRECTIONS))
                decided = any(each.slopes and each.slopes.decisive for each in probes)
                if decided or len(probes) > 2:
                    break
        return probes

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

    def _probe(self, point: Point, value: float, count: int) -> Probe:
        wide = point.cast("float64")
        x, like = flatten(wide.variables), wide.variables
        evaluate = self.oracle.near(wide)

        def f(moved: Host) -> float:
            return _value_or_nan(evaluate, wide.with_variables(unflatten(moved.copy(), like)))

        slopes = find_slopes(f, x, count, time.monotonic() + self.seconds / 3)
        entries = sampled_entries(point)
        if not (self.estimates and slopes and len(entries) < len(x)):
            return Probe(point, value, slopes, slopes)
        share = slopes.size * math.sqrt(len(entries) / len(x))
        deadline = time.monotonic() + self.seconds / 6
        return Probe(point, value, slopes, find_slopes(f, x, 2, deadline, entries, share))


def _value_or_nan(evaluate: Evaluate, point: Point) -> float:
    try:
        with np.errstate(all="ignore"):
            return evaluate(point)
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - it ran at the timed point, so this one is off its domain
        return math.nan


def _other(timed: Point, reseeded: Point | None) -> Point:
    """Another seed's inputs are best, since they keep any structure that a rule relies on."""
    if reseeded is not None and _alike(timed, reseeded) and reseeded.digest() != timed.digest():
        pairs = zip(timed.variables, reseeded.variables, strict=True)
        return replace(reseeded, networks=timed.networks).with_variables(
            [_nudge(new, NUDGE) if np.array_equal(old, new) else new for old, new in pairs]
        )

    def nudge_data(leaf: Host) -> Host:  # whole numbers are likely labels or masks
        return (
            _nudge(leaf, NUDGE, fill_zeros=False)
            if is_float(leaf) and (leaf.real % 1).any()
            else leaf
        )

    moved = replace(timed, inputs=trees.map_leaves(nudge_data, timed.inputs))
    return moved.with_variables(_nudged(timed, NUDGE).variables)


def _alike(one: Point, other: Point) -> bool:
    """Whether one compiled function serves both."""
    try:
        pairs = zip(
            trees.leaves(one.inputs), trees.leaves_like(one.inputs, other.inputs), strict=True
        )
    except trees.StructureError:
        return False
    return all(
        is_array(b) and (a.shape, a.dtype) == (b.shape, b.dtype)
        if is_array(a)
        else a is b or (isinstance(a, str | int | float | complex) and a == b)
        for a, b in pairs
    )


def _nudged(point: Point, amount: float) -> Point:
    return point.with_variables([_nudge(array, amount) for array in point.variables])


def _nudge(array: Host, amount: float, fill_zeros: bool = True) -> Host:
    """Slightly other values, with the same signs, and symmetric if the array is."""
    if not array.size:
        return array
    noise = np.random.default_rng(array.size).uniform(0.25, 1.0, array.shape)
    if array.ndim > 1 and np.array_equal(array, array.swapaxes(-1, -2)):
        noise = np.minimum(noise, noise.swapaxes(-1, -2))
    size = np.where(array == 0, (rms(array) or 1.0) * fill_zeros, -array)
    return np.asarray(array + amount * size * noise, array.dtype)
