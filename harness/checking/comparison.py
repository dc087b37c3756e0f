"""A claim's slopes beside the reference's, and how far apart they may be."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradmark.checking.differences import EPSILON, MAX_USABLE_DOUBT, Slopes
from gradmark.checking.directions import Direction, rms
from gradmark.checking.verdicts import DERIVATIVE_TOLERANCE
from gradmark.problems.inputs.values import NumpyArray

# A long float32 sum drifts by 7e-4.
VALUE_TOLERANCE = {"float64": 1e-8, "float32": 2e-3, "float16": 5e-3, "bfloat16": 0.03}
PART_TOLERANCE = 0.01  # for an array or an output that is small beside the whole
HALF_PART_TOLERANCE = {"float16": 0.05, "bfloat16": 0.15}
# Far below the true ones, which with the margins of the wider dtypes would excuse any error.
HALF_EPSILON = {"float16": 1.2e-5, "bfloat16": 1e-4}
MARGIN = 10
GROSS_ERROR = 0.5


@dataclass(frozen=True)
class Tolerances:
    dtype: str  # the precision in which the result was computed
    given: float | None = None  # by the user, for the derivative

    @property
    def derivative(self) -> float:
        return self.given or DERIVATIVE_TOLERANCE[self.dtype]

    @property
    def part(self) -> float:
        return max(HALF_PART_TOLERANCE.get(self.dtype, PART_TOLERANCE), self.derivative)

    @property
    def value(self) -> float:
        return max(VALUE_TOLERANCE[self.dtype], self.given or 0.0)

    @property
    def epsilon(self) -> float:
        return HALF_EPSILON.get(self.dtype) or float(np.finfo(self.dtype).eps)

    @property
    def max_resolution(self) -> float:
        """A comparison that would let a larger error through has judged nothing."""
        return HALF_PART_TOLERANCE.get(self.dtype, PART_TOLERANCE)

    def round_off(self, slopes: Slopes) -> float:
        """What a correct computation may be off by, however small the true slopes are."""
        cancelled = 0.0 if slopes.decisive else slopes.noise * self.epsilon / EPSILON
        return MARGIN * max(self.epsilon * slopes.curvature, cancelled)


@dataclass(frozen=True)
class Comparison:
    directions: list[Direction]
    slopes: Slopes
    claimed: NumpyArray
    true: NumpyArray  # of `slopes.values`, the part that is claimed
    tolerances: Tolerances
    limit: float  # the miss that the tolerances allow
    weakest: float  # the slope to expect from the array that counts least
    whole: float  # and from all the variables, in the same units

    @cached_property
    def miss(self) -> float:
        return rms(self.claimed - self.true)

    @property
    def error(self) -> float | None:
        return self.miss / size if (size := rms(self.true)) and not self.slopes.flat else None

    @property
    def negligible(self) -> float:
        """Below this, an array's derivative may be only the round-off of the others'."""
        return 10 * MARGIN * self.tolerances.epsilon * self.whole

    @cached_property
    def resolution(self) -> float:
        """The smallest miss that means anything."""
        slopes = self.slopes
        floor = max(MARGIN * slopes.uncertainty, self.tolerances.round_off(slopes))
        return max(
            floor, 3 * MARGIN * rms(slopes.jump) * slopes.kinked, self.negligible * slopes.flat
        )

    @property
    def allowed(self) -> float:
        return max(self.limit, self.resolution)

    @property
    def fails(self) -> bool:
        return self.miss > self.allowed and (
            self.slopes.flat or self.slopes.doubt <= MAX_USABLE_DOUBT
        )

    @property
    def confirms(self) -> bool:
        """Whether it shows every array to be right."""
        if self.fails or self.slopes.stepped:
            return False
        if self.slopes.flat:
            return self.miss <= max(self.negligible, self.tolerances.round_off(self.slopes))
        is_sharp = self.resolution < self.tolerances.max_resolution * self.weakest
        return self.miss <= self.allowed and is_sharp

    @property
    def rules_out_a_gross_error(self) -> bool:
        """Such as a sign or a factor of two, in any array."""
        if self.slopes.flat:
            return rms(self.claimed) <= self.negligible
        at_worst = self.miss + self.slopes.uncertainty
        return self.slopes.doubt <= MAX_USABLE_DOUBT and at_worst < GROSS_ERROR * self.weakest
