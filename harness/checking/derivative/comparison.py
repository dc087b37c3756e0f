"""A claim's slopes beside the reference's, and how far apart they may be."""

from dataclasses import dataclass
from functools import cached_property

from gradmark.checking.slopes.differences import EPSILON, MAX_USABLE_DOUBT, Slopes
from gradmark.checking.slopes.directions import Direction, rms
from gradmark.checking.tolerances import Tolerances
from gradmark.problems.inputs.values import NumpyArray

MARGIN = 10  # by which a miss must exceed what the reference or round-off could explain


def round_off(slopes: Slopes, tolerances: Tolerances) -> float:
    """What a correct computation may be off by, however small the true slopes are."""
    cancelled = 0.0 if slopes.decisive else slopes.noise * tolerances.epsilon / EPSILON
    return MARGIN * max(tolerances.epsilon * slopes.curvature, cancelled)


def relative_error(miss: float, true: float, expected: float) -> float:
    """Along so few directions, the true slopes may by chance be far below those to expect."""
    is_nearly_right = miss < expected / 10  # or the claim says little of what to expect
    return miss / max(true, expected / 3) if is_nearly_right else miss / true


@dataclass(frozen=True)
class SlopeComparison:
    directions: list[Direction]
    slopes: Slopes
    claimed: NumpyArray
    true: NumpyArray  # of `slopes.values`, the part that is claimed
    tolerances: Tolerances
    limit: float  # the miss that the tolerances allow
    expected: float  # the slope that the claim leads one to expect, along a usual direction
    weakest: float  # that from the array that counts least
    whole: float  # and from all the variables, in the same units

    @cached_property
    def miss(self) -> float:
        return rms(self.claimed - self.true)

    @property
    def error(self) -> float | None:
        size = rms(self.true)
        if not size or self.slopes.flat:
            return None
        return relative_error(self.miss, size, self.expected)

    @property
    def negligible(self) -> float:
        """Below this, an array's derivative may be only the round-off of the others'."""
        return 10 * MARGIN * self.tolerances.epsilon * self.whole

    @cached_property
    def resolution(self) -> float:
        """The smallest miss that means anything."""
        slopes = self.slopes
        floors = [MARGIN * slopes.uncertainty, round_off(slopes, self.tolerances)]
        if slopes.kinked:
            floors.append(3 * MARGIN * rms(slopes.jump))
        if slopes.flat:
            floors.append(self.negligible)
        return max(floors)

    @property
    def allowed(self) -> float:
        return max(self.limit, self.resolution)

    @property
    def fails(self) -> bool:
        is_usable = self.slopes.flat or self.slopes.doubt <= MAX_USABLE_DOUBT
        return is_usable and self.miss > self.allowed

    @property
    def confirms(self) -> bool:
        """Whether it shows every array to be right."""
        if self.fails or self.slopes.stepped:
            return False
        if self.slopes.flat:
            from_zero = min(self.miss, rms(self.claimed))  # the differences have round-off too
            return from_zero <= max(self.negligible, round_off(self.slopes, self.tolerances))
        # One that would let a larger error through has judged nothing.
        is_sharp = self.resolution < self.tolerances.usual.part * self.weakest
        return self.miss <= self.allowed and is_sharp

    @property
    def decides(self) -> bool:
        return self.confirms or self.fails

    @property
    def rules_out_a_gross_error(self) -> bool:
        """Such as a sign or a factor of two, in any array."""
        if self.slopes.flat:
            return rms(self.claimed) <= self.negligible
        at_worst = self.miss + self.slopes.uncertainty
        return self.slopes.doubt <= MAX_USABLE_DOUBT and at_worst < self.weakest / 2
