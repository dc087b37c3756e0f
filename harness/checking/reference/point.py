"""The reference at one set of inputs. Slopes are found when they are asked for, and kept.

A search for slopes depends on nothing but its directions, so what is kept from one cell is what the
next would have found.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.reference.budget import Budget, allowance_for
from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.nearby import nudged
from gradmark.checking.reference.neighbourhood import Neighbourhood
from gradmark.checking.slopes import differences, directions
from gradmark.checking.slopes.claims import Claim
from gradmark.checking.slopes.differences import (
    DECISIVE_DOUBT,
    EPSILON,
    LONG_STEP,
    SHORT_STEP,
    Curve,
    Effort,
    Slopes,
)
from gradmark.checking.slopes.directions import Direction, Scale, rms
from gradmark.checking.tolerances import USUAL_TOLERANCES
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import OPERATORS, Operator

AD_DOUBT = 1e-5  # a loss that defeats differences is often single precision inside
_IN_REVERSE = {"hessian": "hvp", "jvp": "jacobian"}
MAX_BY_AD = 1 << 26  # entries of a dense Jacobian
TINY_STEP = 3e-7  # a few units in float32's last place

T = TypeVar("T")
Weights = Mapping[int, float]  # by variable


class CheckPoint:
    def __init__(
        self,
        function: ReferenceFunction,
        operator: Operator,
        inputs: InputValues,
        hold_libraries: bool = True,
        timed: "CheckPoint | None" = None,
    ) -> None:
        """`timed` is the one at the timed inputs, if these are others."""
        self.function, self.operator, self.inputs = function, operator, inputs
        self.variables, self.names = inputs.variables, inputs.variable_names
        self.allowance = allowance_for(inputs)
        self.around = Neighbourhood(function, inputs, hold_libraries)
        self.value, self.held = self.around.value, self.around.held
        self._hold_libraries, self._timed = hold_libraries, timed
        self._kept: dict[Hashable, Any] = {}

    def new_budget(self) -> Budget:
        return Budget(self.allowance)

    @cached_property
    def of_gradient(self) -> "CheckPoint":
        return CheckPoint(self.function, OPERATORS["gradient"], self.inputs, self._hold_libraries)

    @cached_property
    def without_libraries_stops(self) -> "CheckPoint":
        return CheckPoint(self.function, self.operator, self.inputs, hold_libraries=False)

    @cached_property
    def sizes(self) -> list[float]:
        """Of each variable's entries. An array of zeros takes that of all the variables."""
        own = [rms(each) for each in self.around.start]
        counts = np.array([each.size for each in self.around.start])
        overall = directions.norm(own * np.sqrt(counts / counts.sum()))
        return [each or overall or 1.0 for each in own]

    @cached_property
    def tangent_length(self) -> float:
        """What the tangent is multiplied by for a step."""
        return float(np.median(self.sizes))

    @cached_property
    def height(self) -> float:
        """The size of what is differenced, which its round-off is in proportion to."""
        return rms(self._differenced(self.value))

    def directions(self, weights: Weights, scale: Scale, claim: Claim | None) -> list[Direction]:
        """Along only the entries that the claim has."""
        along: list[Direction] = [[] for _ in range(self.allowance.directions)]
        for at, weight in weights.items():
            size = self.sizes[at] if scale in ("rms", "symmetric") else 1.0
            only = claim.entries[at] if claim and claim.entries else None
            x, factor = self.variables[at], weight * size
            own = directions.at_random(at, x, len(along), scale, factor, only)
            for direction, pieces in zip(along, own, strict=True):
                direction.extend(pieces)
        return along

    @cached_property
    def everywhere(self) -> list[Direction]:
        weights = {at: 1.0 for at, each in enumerate(self.variables) if each.size}
        return self.directions(weights, "rms", None)

    def kept(self, key: Hashable, find: Callable[[], T]) -> T:
        """What `find` gives, which is called only for the first cell that asks."""
        if key not in self._kept:
            self._kept[key] = find()
        found: T = self._kept[key]
        return found

    def slopes(self, along: Sequence[Direction], key: Hashable, budget: Budget) -> Slopes | None:
        """By a search for the best step. The `key` names the directions."""

        def search() -> tuple[Slopes | None, int]:
            own = self.new_budget()
            return self._search(along, own), own.spent

        slopes, cost = self.kept(key, search)
        budget.spent += cost
        return slopes

    @cached_property
    def value_slopes(self) -> Slopes | None:
        """The function's own first derivatives, whatever the operator."""
        first_step = SHORT_STEP if self.allowance.is_large else LONG_STEP
        effort = Effort(first_step, DECISIVE_DOUBT, self.allowance.for_doubts)
        return differences.find_slopes(
            self.around.along, self.everywhere, 1, rms(self.value), effort
        )

    def one_sided(self, direction: Direction, budget: Budget) -> Slopes | None:
        """In few evaluations, for a search for a kink."""
        return self._find([direction], Effort(SHORT_STEP / 10, 1e-5, evaluations=0), budget)

    def slopes_by_ad(self, along: Sequence[Direction]) -> Slopes | None:
        """The last resort. The derivative must hold still under rounding, which chaos does not."""
        if not self._by_ad:
            return None
        values, shaken = (claim.slopes(along) for claim in self._by_ad)
        return Slopes(values, 0 * values, rms(shaken - values) + AD_DOUBT * rms(values))

    def claim_of(self, outcome: Outcome) -> Claim:
        factor = 1.0
        if self.operator.order == 2:
            factor = self.tangent_length
        elif self.operator.seed == "cotangent":
            factor = 1 / directions.norm(self.inputs.seeds[0])
        return Claim.of(outcome, self.inputs, self.operator, factor)

    @cached_property
    def is_at_a_kink(self) -> bool:
        """Of the function itself, whatever the operator."""
        effort = Effort(SHORT_STEP, evaluations=0)
        slopes = differences.find_slopes(self.around.along, self.everywhere, 1, 0.0, effort)
        return slopes is not None and rms(slopes.jump) > 10 * slopes.error

    @cached_property
    def is_rough(self) -> bool:
        """Whether the function rounds to float32 somewhere, going by the noise in its values."""
        direction = self.everywhere[0]
        values = np.array([self.around.along(direction, n * TINY_STEP) for n in range(1, 9)])
        noise, change = rms(np.diff(values, 4, axis=0)) / 8, rms(values[-1] - values[0])
        floor = max(1e3 * EPSILON * rms(values), 2e-9 * change / (7 * TINY_STEP))
        return noise > floor or not change

    @property
    def takes_tiny_steps(self) -> bool:
        """A term that is rounded to float32 would not move, and so would seem to have no slope."""
        if self.allowance.is_large and self.function.adapter.parts.reference.can_widen:
            return True
        return not (self._timed or self).is_rough

    def curve(self, direction: Direction, step: float) -> NumpyArray:
        """What the operator takes the derivative of, so far along the direction."""
        if self.operator.order < 2:
            return self._differenced(self.around.along(direction, step))
        # The inner difference has the outer one's step, so that the error stays a series in that.
        across, h = directions.along(self.inputs.seeds, self.tangent_length), abs(step)
        up, down = (self.around.at((direction, step), (across, each)) for each in (h, -h))
        return np.asarray((up - down) / (2 * h))

    def _search(self, along: Sequence[Direction], budget: Budget) -> Slopes | None:
        effort = Effort(evaluations=self.allowance.for_doubts)
        if not self.allowance.is_large or self.operator.order == 2:
            return self._find(along, effort, budget)
        # The shortest steps cross the fewest kinks, but are too coarse for float64's tolerance.
        dtype = self.around.start[0].dtype.name
        first_steps = [SHORT_STEP, LONG_STEP]
        if dtype != "float64" and self.takes_tiny_steps:
            first_steps.insert(0, TINY_STEP)
        goal, found = USUAL_TOLERANCES[dtype].derivative / 10, []
        for first_step in first_steps:
            slopes = self._find(along, replace(effort, first_step=first_step, goal=goal), budget)
            if slopes and not (slopes.flat and first_step == TINY_STEP):
                found.append(slopes)
                if not _needs_longer_steps(slopes, first_step):
                    break
        return differences.best(found)

    def _find(self, along: Sequence[Direction], effort: Effort, budget: Budget) -> Slopes | None:
        curve = _charging(self.curve, budget, self.operator.order)
        return differences.find_slopes(curve, along, self.operator.order, self.height, effort)

    @cached_property
    def _by_ad(self) -> list[Claim]:
        """At the inputs, and at inputs that are off by a rounding error."""
        op = in_reverse(self.operator).name
        entries = sum(each.size for each in self.around.start)
        if op == "jacobian" and self.value.size * entries > MAX_BY_AD:
            return []
        exact = self.inputs.widened()
        shaken = nudged(exact, float(np.finfo(self.around.start[0].dtype).eps))
        outcomes = [self.function.derivative(at, op) for at in (exact, shaken)]
        claims = [self.claim_of(each) for each in outcomes if each]
        return claims if len(claims) == 2 else []

    def _differenced(self, value: NumpyArray) -> NumpyArray:
        flat = value.ravel()
        if self.operator.seed != "cotangent":
            return flat
        cotangent = self.inputs.seeds[0].ravel()
        return np.atleast_1d(cotangent @ flat / directions.norm(cotangent))


def in_reverse(operator: Operator) -> Operator:
    """The operator whose result gives all the slopes that this one is checked by."""
    return OPERATORS[_IN_REVERSE.get(operator.name, operator.name)]


def _charging(curve: Curve, budget: Budget, evaluations: int) -> Curve:
    def charged(direction: Direction, step: float) -> NumpyArray:
        if direction:
            budget.spent += evaluations
        return curve(direction, step)

    return charged


def _needs_longer_steps(found: Slopes, first_step: float) -> bool:
    """Short steps are cheap, but the function's round-off may drown a small slope there."""
    if found.kinked or found.flat:
        return False
    is_drowned = found.uncertainty < 100 * EPSILON * found.height / first_step
    return found.doubt > (DECISIVE_DOUBT / 100 if is_drowned else DECISIVE_DOUBT)
