"""Some variables that are moved together, so that many arrays take few evaluations.

Each one's direction is weighted so that a small array counts as much as a large one.
"""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property

from gradmark.checking.derivative import causes
from gradmark.checking.derivative.comparison import SlopeComparison
from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Fault
from gradmark.checking.reference import second_order
from gradmark.checking.reference.budget import Budget
from gradmark.checking.reference.point import Weights
from gradmark.checking.slopes.claims import Claim
from gradmark.checking.slopes.differences import Slopes
from gradmark.checking.slopes.directions import Direction, Scale, rms
from gradmark.checking.tolerances import USUAL_TOLERANCES
from gradmark.problems.inputs.values import NumpyArray

BAND = 1e4  # arrays whose slopes differ by more than this are never in one group
ROUGH_MISS = 100  # times the uncertainty; second differences across kinks are off by less


def directions_key(weights: Weights, scale: Scale, claim: Claim) -> Hashable:
    """It names the directions that `CheckPoint.directions` makes of these."""
    return scale, *weights.items(), *(each.tobytes() for each in claim.entries or [])


class Group:
    def __init__(self, result: JudgedResult, variables: list[int], scale: Scale = "rms") -> None:
        self.result, self.variables, self._scale = result, variables, scale
        tolerances, sizes = result.tolerances, result.sizes(scale)
        self.whole = math.hypot(*sizes.values())  # the slope to expect from all the variables

        def allowed(at: int, of_whole: float) -> float:
            return min(tolerances.part * sizes[at], of_whole * self.whole)

        # Rounded, and the same for both dtypes, so that cells which agree share their differences.
        widest = max(tolerances.derivative, USUAL_TOLERANCES["float32"].derivative)
        self.widest_limit = least = min(allowed(at, widest) for at in variables)
        self._weights = {
            at: 2.0 ** round(math.log2(least / allowed(at, widest))) if least else 1.0
            for at in sorted(variables)
        }
        weights = self._weights.items()
        # These three are as in `SlopeComparison`.
        self.limit = min(weight * allowed(at, tolerances.derivative) for at, weight in weights)
        self.expected = math.hypot(*(weight * sizes[at] for at, weight in weights))
        self._weakest = min(weight * sizes[at] for at, weight in weights)

    @cached_property
    def directions(self) -> list[Direction]:
        return self.result.point.directions(self._weights, self._scale, self.result.claim)

    @cached_property
    def claimed(self) -> NumpyArray:
        return self.result.claim.slopes(self.directions)

    @property
    def key(self) -> Hashable:
        return directions_key(self._weights, self._scale, self.result.claim)

    def halves(self) -> tuple["Group", "Group"]:
        middle = len(self.variables) // 2
        first, second = self.variables[:middle], self.variables[middle:]
        return Group(self.result, first, self._scale), Group(self.result, second, self._scale)

    def by_differences(self, budget: Budget) -> SlopeComparison | None:
        if self.result.changes:
            return self._compared_with(self.result.changes.slopes(self.directions))
        slopes = self.result.point.slopes(self.directions, self.key, budget)
        return self._compared_with(slopes) if slopes else None

    def by_ad(self) -> SlopeComparison | None:
        slopes = self.result.point.slopes_by_ad(self.directions)
        return self._compared_with(slopes) if slopes else None

    def _compared_with(self, slopes: Slopes) -> SlopeComparison:
        return SlopeComparison(
            self.directions,
            slopes,
            self.claimed,
            true=self.result.claim.covered(slopes.values),
            tolerances=self.result.tolerances,
            limit=self.limit,
            expected=self.expected,
            weakest=self._weakest,
            whole=min(self._weights.values()) * self.whole,
        )

    def is_shown_wrong(self, comparison: SlopeComparison) -> bool:
        """Whether it fails that comparison, and the differences cannot be to blame."""
        if not comparison.fails or self.result.has_no_derivative:
            return False
        if comparison.slopes.flat:
            return not self._only_looks_flat(comparison)
        return not self._may_have_crossed_kinks(comparison)

    def is_beyond_doubt(self, failed: SlopeComparison) -> bool:
        """The misses of arrays that are each within the tolerance add up."""
        return failed.miss > failed.allowed * math.sqrt(len(self.variables))

    def fault(self, comparison: SlopeComparison) -> Fault:
        result, miss = self.result, comparison.miss
        cause = causes.of(result.point, result.claim, self.variables, comparison)
        size = miss / max(comparison.whole, rms(comparison.true), miss / 1e9)
        return causes.fault(result.subject(self.variables), comparison, cause, size)

    def _only_looks_flat(self, comparison: SlopeComparison) -> bool:
        """A function that rounds to float32 can."""
        if not self.result.point.is_rough:
            return False
        by_ad = self.by_ad()
        return by_ad is None or by_ad.slopes.size > comparison.resolution

    def _may_have_crossed_kinks(self, comparison: SlopeComparison) -> bool:
        """Second differences can then look settled, and yet be far from the derivative."""
        point, slopes, miss = self.result.point, comparison.slopes, comparison.miss
        if point.operator.order == 1 or self.result.changes:
            return False
        if not point.is_rough:
            return not second_order.hold_at_short_steps(point, comparison.directions, slopes, miss)
        if miss > ROUGH_MISS * slopes.uncertainty:
            return False
        by_ad = self.by_ad()
        return by_ad is not None and by_ad.confirms


def in_bands(result: JudgedResult, variables: list[int], scale: Scale = "rms") -> Iterator[Group]:
    """As few groups as hold them all, the steepest first."""
    sizes = result.sizes(scale)
    waiting = sorted(variables, key=sizes.__getitem__, reverse=True)
    while waiting:
        band = [at for at in waiting if sizes[at] >= sizes[waiting[0]] / BAND]
        yield Group(result, band, scale)
        waiting = waiting[len(band) :]
