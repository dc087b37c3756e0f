"""The reference function near one set of inputs. Slopes are found when asked for, and kept."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking import differences, directions
from gradmark.checking.budget import Budget
from gradmark.checking.claims import Claim
from gradmark.checking.differences import (
    DECISIVE_DOUBT,
    EPSILON,
    LONG_STEP,
    SHORT_STEP,
    Effort,
    Line,
    Slopes,
)
from gradmark.checking.directions import Direction, Scale, real_entries, rms
from gradmark.checking.gradient_changes import GradientChanges
from gradmark.checking.nearby import nudged
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import OPERATORS, Operator

QUICK_S = 0.005  # up to this time an evaluation, there are eight directions
SLOW_S = 0.05  # from this time on there are two, and the steps start short
SLOW_GOAL = {"float64": 1e-8, "float32": 1e-5}  # a tenth of the tolerance
AD_DOUBT = 1e-5  # a loss that defeats differences is often single precision inside
MAX_BY_AD = 1 << 26  # entries of a dense Jacobian
NOISE_STEP = 3e-7  # a few units in float32's last place
SHARP_DOUBT = 1e-7  # second differences that cross kinks are not so precise
# What an evaluation costs beside the function's own time
OVERHEAD_S = 2e-4
OVERHEAD_PER_ENTRY_S = 5e-9

Weights = Mapping[int, float]  # by variable


class _Kept(NamedTuple):
    slopes: Slopes | None
    left: int  # of the budget, when the search began
    cost: int

    def serves(self, budget: Budget) -> bool:
        """Whether a search within that budget would take the very same steps."""
        return self.left == budget.left or self.cost < min(self.left, budget.left)


class CheckPoint:
    def __init__(
        self,
        function: ReferenceFunction,
        operator: Operator,
        point: InputValues,
        is_timed: bool,
        hold_libraries: bool = True,
    ) -> None:
        self.function, self.operator, self.point = function, operator, point
        self.variables, self.names = point.variables, point.variable_names
        self._start = [*map(real_entries, self.variables)]
        self._moved = point.widened()  # its variables are overwritten for each evaluation
        self._buffers, self._displaced = [*map(real_entries, self._moved.variables)], set[int]()
        self.nearby, self._is_timed = function.near(self._moved, hold_libraries), is_timed
        self.value = self.nearby.value
        seconds = function.seconds * operator.order
        self.is_slow = seconds > SLOW_S
        self.count = 2 if self.is_slow else 8 if seconds < QUICK_S and is_timed else 3
        self._hold_libraries = hold_libraries
        entries = sum(each.size for each in self._start)
        self._evaluation_s = function.seconds + OVERHEAD_S + OVERHEAD_PER_ENTRY_S * entries
        self._kept: dict[Hashable, _Kept] = {}

    def budget(self, seconds: float) -> Budget:
        return Budget(math.ceil(seconds / self._evaluation_s))

    @cached_property
    def of_gradient(self) -> "CheckPoint":
        return CheckPoint(
            self.function, OPERATORS["gradient"], self.point, False, self._hold_libraries
        )

    @cached_property
    def without_libraries_stops(self) -> "CheckPoint":
        return CheckPoint(self.function, self.operator, self.point, self._is_timed, False)

    @cached_property
    def is_at_a_kink(self) -> bool:
        """Of the function itself, whatever the operator."""
        effort = Effort(SHORT_STEP, evaluations=0)
        slopes = differences.find_slopes(self._value_along, self.everywhere(), 1, 0.0, effort)
        return slopes is not None and bool(rms(slopes.jump) > 10 * slopes.error)

    @cached_property
    def mixed_scales(self) -> list[int]:
        """The variables with so many tiny entries that a step of one size cannot suit them all."""

        def is_mixed(entries: NumpyArray, size: float) -> bool:
            sample = np.abs(entries[:: 1 + len(entries) // directions.TILE])
            return 20 * int(np.count_nonzero(sample[sample < size / 100])) > len(sample)

        return [at for at, each in enumerate(self._start) if is_mixed(each, self.sizes[at])]

    @cached_property
    def sizes(self) -> list[float]:
        """Of each variable's entries. An array of zeros takes that of all the variables."""
        own = [*map(rms, self._start)]
        counts = np.array([each.size for each in self._start])
        overall = directions.norm(own * np.sqrt(counts / counts.sum()))
        return [each or overall or 1.0 for each in own]

    @cached_property
    def tangent_length(self) -> float:
        """What the tangent is multiplied by for a step."""
        return float(np.median(self.sizes))

    def directions(self, weights: Weights, scale: Scale, claim: Claim | None) -> list[Direction]:
        """Along only the entries that the claim has."""

        def one(variable: int, seed: int) -> Direction:
            size = self.sizes[variable] if scale in ("rms", "symmetric") else 1.0
            only = claim.entries[variable] if claim and claim.entries else None
            x, factor = self.variables[variable], weights[variable] * size
            return directions.gaussian(variable, x, seed, scale, factor, only)

        return [[p for each in weights for p in one(each, seed)] for seed in range(self.count)]

    def everywhere(self) -> list[Direction]:
        weights = {at: 1.0 for at, each in enumerate(self._start) if each.size}
        return self.directions(weights, "rms", None)

    def slopes(self, along: Sequence[Direction], budget: Budget, key: Hashable) -> Slopes | None:
        """They are kept under the `key`, for the next cell."""

        def search() -> Slopes | None:
            effort, found = Effort(), None
            if self.is_slow and self.operator.order == 1:
                effort = Effort(goal=SLOW_GOAL[self._start[0].dtype.name])
                found = self._find(along, replace(effort, first_step=SHORT_STEP), budget)
            if not found or (_needs_longer_steps(found) and budget.left):
                longer = self._find(along, effort, budget)
                found = differences.best([*filter(None, [found, longer])])
            return found

        return self._kept_or_found(key, budget, search)

    def key(self, weights: Weights, scale: Scale, claim: Claim) -> Hashable:
        return scale, *weights.items(), *(each.tobytes() for each in claim.entries or [])

    def value_slopes(self, budget: Budget) -> Slopes | None:
        """The function's own first derivatives, whatever the operator."""

        def search() -> Slopes | None:
            effort = Effort(SHORT_STEP if self.is_slow else LONG_STEP, DECISIVE_DOUBT, budget.left)
            line = _charging(self._value_along, budget, 1)
            return differences.find_slopes(line, self.everywhere(), 1, rms(self.value), effort)

        return self._kept_or_found("value", budget, search)

    def _kept_or_found(
        self, key: Hashable, budget: Budget, search: Callable[[], Slopes | None]
    ) -> Slopes | None:
        kept = self._kept.get(key)
        if kept and kept.serves(budget):
            budget.spent += kept.cost
            return kept.slopes
        left, spent = budget.left, budget.spent
        slopes = search()
        self._kept[key] = _Kept(slopes, left, budget.spent - spent)
        return slopes

    def one_sided(self, direction: Direction, budget: Budget) -> Slopes | None:
        """In few evaluations, for a search for a kink."""
        return self._find([direction], Effort(SHORT_STEP / 10, 1e-5, evaluations=0), budget)

    def is_level(self, direction: Direction, step: float) -> bool:
        """Whether so long a step, to either side, leaves every bit of the value as it is."""
        here = self.value.ravel()
        return all(np.array_equal(self._at((direction, h)), here) for h in (step, -step))

    def holds_at_short_steps(self, along: Sequence[Direction], found: Slopes, miss: float) -> bool:
        """Whether second differences stay the same down to where round-off would hide the miss.

        Those that have settled on the average over many kinks do not.
        """
        noise = max(found.noise, EPSILON * found.height)
        step = min(math.sqrt(1e3 * noise / miss), LONG_STEP / differences.SHRINK)

        def at(h: float) -> NumpyArray:
            return np.array([(self._line(v, h) - self._line(v, -h)) / (2 * h) for v in along])

        extrapolated = (4 * at(step) - at(2 * step)) / 3
        return rms(extrapolated - found.values) < miss / 30

    def gradient_changes(self, budget: Budget) -> GradientChanges | None:
        """For a second derivative, if they are more precise than second differences."""
        along = self.everywhere()[:2]
        plain = self.slopes(along, budget, "second differences")
        if plain and (plain.flat or plain.doubt < SHARP_DOUBT):
            return None
        if (changes := self._gradient_changes) is None:
            return None
        slopes = changes.slopes(along)
        if not (slopes.decisive or slopes.flat):
            return None
        if plain and plain.uncertainty < slopes.uncertainty:
            return None
        if self.nearby.evaluate != self.function.value:
            # What the function stops moves in these differences, which is harmless if AD agrees.
            by_ad = self.slopes_by_ad(along)
            if not by_ad or rms(by_ad.values - slopes.values) > 3 * slopes.uncertainty:
                return None
        return changes

    @cached_property
    def _gradient_changes(self) -> GradientChanges | None:
        def gradient(step: float) -> list[NumpyArray] | None:
            moved = self.point.widened()
            for x, tangent in zip(moved.variables, self.point.seeds, strict=True):
                x += step * self.tangent_length * tangent.astype(x.dtype)
            outcome = self.function.derivative(moved, "gradient")
            return [real_entries(each).copy() for each in outcome.numbers] if outcome else None

        return GradientChanges.find(gradient, rms(self.value))

    def slopes_by_ad(self, along: Sequence[Direction]) -> Slopes | None:
        """The last resort. The derivative must hold still under rounding, which chaos does not."""
        if not self._automatic:
            return None
        values, shaken = (np.array([*map(each.along, along)]) for each in self._automatic)
        return Slopes(values, 0 * values, rms(shaken - values) + AD_DOUBT * rms(values))

    @cached_property
    def _automatic(self) -> list[Claim]:
        op = {"hessian": "hvp", "jvp": "jacobian"}.get(self.operator.name, self.operator.name)
        if op == "jacobian" and self.value.size * sum(x.size for x in self._start) > MAX_BY_AD:
            return []
        exact = self.point.widened()
        shaken = nudged(exact, float(np.finfo(self._start[0].dtype).eps))
        outcomes = [self.function.derivative(at, op) for at in (exact, shaken)]
        claims = [self.claim_of(each) for each in outcomes if each]
        return claims if len(claims) == 2 else []

    def claim_of(self, outcome: Outcome) -> Claim:
        factor = 1.0
        if self.operator.order == 2:
            factor = self.tangent_length
        elif self.operator.seed == "cotangent":
            factor = 1 / directions.norm(self.point.seeds[0])
        return Claim.of(outcome, self.point, self.operator, factor)

    @cached_property
    def is_rough(self) -> bool:
        """Whether the function rounds to float32 somewhere, going by the noise in its values."""
        direction = self.everywhere()[0]
        values = np.array([self._at((direction, n * NOISE_STEP)) for n in range(1, 9)])
        noise, change = rms(np.diff(values, 4, axis=0)) / 8, rms(values[-1] - values[0])
        floor = max(1e3 * EPSILON * rms(values), 2e-9 * change / (7 * NOISE_STEP))
        return noise > floor or not change

    def _find(self, along: Sequence[Direction], effort: Effort, budget: Budget) -> Slopes | None:
        height, order = rms(self._differenced(self.value)), self.operator.order
        effort = replace(effort, evaluations=min(effort.evaluations, budget.left))
        line = _charging(self._line, budget, order)
        return differences.find_slopes(line, along, order, height, effort)

    def _line(self, direction: Direction, step: float) -> NumpyArray:
        if self.operator.order < 2:
            return self._differenced(self._value_along(direction, step))
        # The inner difference has the outer one's step, so that the error stays a series in that.
        across, h = directions.along(self.point.seeds, self.tangent_length), abs(step)
        up, down = (self._at((direction, step), (across, each)) for each in (h, -h))
        return np.asarray((up - down) / (2 * h))

    def _value_along(self, direction: Direction, step: float) -> NumpyArray:
        return self._at((direction, step)) if direction else self.value.ravel()

    def _at(self, *moves: tuple[Direction, float]) -> NumpyArray:
        for variable in self._displaced:
            self._buffers[variable][...] = self._start[variable]
        self._displaced = {piece.variable for direction, _ in moves for piece in direction}
        for direction, step in moves:
            for variable, entries, values, factor in direction:
                self._buffers[variable][entries] += np.multiply(values, step * factor, dtype=float)
        try:
            with np.errstate(all="ignore"):
                return self.nearby.evaluate(self._moved).reshape(self.value.size)
        except MemoryError:
            raise
        except Exception:  # noqa: BLE001 - it ran at the point itself, so this is off its domain
            return np.full(self.value.size, math.nan)

    def _differenced(self, value: NumpyArray) -> NumpyArray:
        """Of the function's value, what the operator takes the derivative of."""
        flat = value.ravel()
        if self.operator.seed != "cotangent":
            return flat
        cotangent = self.point.seeds[0].ravel()
        return np.atleast_1d(cotangent @ flat / directions.norm(cotangent))


def _charging(line: Line, budget: Budget, evaluations: int) -> Line:
    def charged(direction: Direction, step: float) -> NumpyArray:
        if direction:
            budget.spent += evaluations
        return line(direction, step)

    return charged


def _needs_longer_steps(found: Slopes) -> bool:
    """Short steps are cheap, but the function's round-off may drown a small slope there."""
    if found.kinked or found.flat:
        return False
    is_drowned = found.uncertainty < 100 * EPSILON * found.height / SHORT_STEP
    return found.doubt > (DECISIVE_DOUBT / 100 if is_drowned else DECISIVE_DOUBT)
