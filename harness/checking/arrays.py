"""Judges every array of a derivative, in few evaluations.

Arrays are tested in groups. A group's directions are weighted so that a small array counts as much
as a large one, and a group that is not confirmed is split.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gradmark.checking import causes, kinks, plateaus
from gradmark.checking.budget import Budget
from gradmark.checking.check_point import AD_DOUBT, CheckPoint
from gradmark.checking.claims import Claim
from gradmark.checking.comparison import Comparison, Tolerances
from gradmark.checking.differences import DECISIVE_DOUBT, Slopes
from gradmark.checking.directions import Scale, real_entries, rms
from gradmark.checking.gradient_changes import GradientChanges
from gradmark.checking.reasons import listed
from gradmark.checking.verdicts import DERIVATIVE_TOLERANCE, Fault

BAND = 1e4  # arrays whose slopes differ by more than this are never in one group
SMALL_VALUES = 0.1  # a step in proportion to smaller values may change nothing
ROUGH_MISS = 100  # times the uncertainty; second differences across kinks are off by less

Group = list[int]  # of variables, the largest slopes first


@dataclass
class ArraysVerdict:
    fault: Fault | None = None
    kink_fault: Fault | None = None  # it counts only against a derivative that is hand-written
    error: float | None = None
    flat: bool = True
    # The arrays that finite differences did not confirm
    by_ad: Group = field(default_factory=list)
    kinked: Group = field(default_factory=list)
    unjudged: Group = field(default_factory=list)
    unjudged_rule: Group = field(default_factory=list)  # where a custom rule could be far off


class ArrayJudge:
    def __init__(
        self,
        point: CheckPoint,
        claim: Claim,
        tolerances: Tolerances,
        budget: Budget,
        changes: GradientChanges | None = None,
    ) -> None:
        """The `changes` take the place of second differences."""
        self._point, self._claim, self._tolerances = point, claim, tolerances
        self._variables = claim.variables
        self._norms = {at: claim.size(at) for at in self._variables}
        self._budget, self._changes = budget, changes
        self._found = ArraysVerdict()

    def judge(self) -> ArraysVerdict:
        found, mixed = self._found, self._point.mixed_scales
        confirmed = [at for at in mixed if not found.fault and self._judge_entrywise(at)]
        for band in self._bands():
            if not found.fault:
                self._judge(band)
        found.by_ad = [at for at in found.by_ad if at not in confirmed]
        found.unjudged = [at for at in found.unjudged if at not in confirmed]
        found.unjudged_rule = [at for at in found.unjudged_rule if at not in confirmed]
        return found

    def _judge_entrywise(self, variable: int) -> bool:
        """Whether steps in proportion to each entry confirm them all."""
        point = self._point
        if variable not in self._variables or not self._budget.allows_doubts:
            return False
        comparison = self._compare([variable], "entrywise")
        if not (comparison and comparison.slopes.decisive) or point.function.assumes_symmetry(
            variable
        ):
            return False
        if self._fails([variable], comparison):
            self._blame([variable], comparison)
        return comparison.confirms and bool(point.variables[variable].all())

    def _fails(self, group: Group, comparison: Comparison) -> bool:
        if not comparison.fails or self._is_too_coarse(group, comparison):
            return False
        if self._has_no_second_derivative():
            return False
        return not self._may_have_crossed_kinks(group, comparison)

    def _may_have_crossed_kinks(self, group: Group, comparison: Comparison) -> bool:
        """Second differences can then look settled, and yet be far from the derivative."""
        point, slopes = self._point, comparison.slopes
        if point.operator.order == 1 or self._changes or slopes.flat:
            return False
        if not point.is_rough:
            return not point.holds_at_short_steps(comparison.directions, slopes, comparison.miss)
        if comparison.miss > ROUGH_MISS * slopes.uncertainty:
            return False
        by_ad = self._compare(group, "rms", by_ad=True)
        return by_ad is not None and by_ad.confirms

    def _has_no_second_derivative(self) -> bool:
        return self._point.operator.order == 2 and self._point.is_at_a_kink

    def _bands(self) -> Iterator[Group]:
        sizes = self._sizes("rms")
        waiting = sorted(sizes, key=lambda at: -sizes[at])
        while waiting:
            yield (band := [at for at in waiting if sizes[at] >= sizes[waiting[0]] / BAND])
            waiting = waiting[len(band) :]

    def _judge(self, group: Group) -> None:
        found, comparison = self._found, self._sharpest(group)
        if comparison and comparison.confirms and not self._needs_ad_too(group, comparison):
            found.error = comparison.error if found.error is None else found.error
            found.flat &= comparison.slopes.flat
            return
        fails = comparison and self._fails(group, comparison)
        in_time = self._budget.left if fails else self._budget.allows_doubts
        all_off_alike = comparison and fails and causes.factor(comparison)
        if len(group) > 1 and in_time and not all_off_alike:
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                if not found.fault:
                    self._judge(half)
            return
        found.flat = False
        if comparison and fails and comparison.miss > comparison.allowed * len(group) ** 0.5:
            self._blame(group, comparison)
        elif comparison and (comparison.slopes.kinked or self._has_no_second_derivative()):
            self._judge_kinks(group)
        else:
            self._judge_undecided(group, comparison)

    def _needs_ad_too(self, group: Group, comparison: Comparison) -> bool:
        """Second differences across kinks settle coarsely, and a zero may be a lack of digits."""
        if not comparison.slopes.flat:
            return self._point.operator.order == 2 and comparison.slopes.doubt > AD_DOUBT
        in_doubt = comparison.miss > comparison.negligible or not comparison.whole
        by_ad = self._compare(group, "rms", by_ad=True) if in_doubt else None
        return by_ad is not None and by_ad.slopes.decisive and by_ad.slopes.size > by_ad.negligible

    def _is_too_coarse(self, group: Group, comparison: Comparison) -> bool:
        """A function that rounds to float32 can look flat where it is not."""
        if not (comparison.slopes.flat and self._point.is_rough):
            return False
        by_ad = self._compare(group, "rms", by_ad=True)
        return by_ad is None or by_ad.slopes.size > comparison.resolution

    def _judge_undecided(self, group: Group, comparison: Comparison | None) -> None:
        point, found = self._point, self._found
        is_confirmed = bool(comparison and comparison.confirms and not comparison.slopes.flat)
        if not point.function.has_own_rule:
            self._judge_by_ad(group, is_confirmed)
        elif not is_confirmed:
            found.unjudged += group
            if not (comparison and comparison.rules_out_a_gross_error):
                found.unjudged_rule += group
        for variable in group:
            if found.fault or variable not in found.unjudged:
                continue
            if plateaus.claims_a_slope_on_one(point, self._claim, variable):
                found.fault = Fault(f"{self._subject([variable])} {causes.FLAT}", "derivative")

    def _judge_by_ad(self, group: Group, is_confirmed: bool) -> None:
        """Where differences have `is_confirmed` it coarsely, this only looks for a finer fault."""
        found = self._found
        for variable in group:
            comparison = self._compare([variable], "rms", by_ad=True)
            if comparison and comparison.fails:
                self._blame([variable], comparison)
                return
            is_right = comparison is not None and comparison.confirms
            if comparison and is_right and found.error is None:
                found.error = comparison.error
            if not is_confirmed:
                (found.by_ad if is_right else found.unjudged).append(variable)

    def _judge_kinks(self, group: Group) -> None:
        found = self._found
        found.kinked += group
        if len(group) == 1 and not self._claim.entries and self._point.operator.order == 1:
            violation = kinks.violation(self._point, self._claim, group[0], self._budget)
            if violation:
                fault = Fault(f"{self._subject(group)} {violation.text}", "derivative")
                found.fault = fault if violation.is_gross else None
                found.kink_fault = found.kink_fault or fault

    def _blame(self, group: Group, comparison: Comparison) -> None:
        cause = causes.of(self._point, self._claim, group, comparison)
        error = comparison.miss / max(comparison.whole, rms(comparison.true), comparison.miss / 1e9)
        self._found.fault = causes.fault(self._subject(group), comparison, cause, error)
        self._found.error = comparison.error

    def _subject(self, group: Group) -> str:
        subject, names = f"the {self._point.operator.noun}", [self._point.names[at] for at in group]
        if len(group) == len(self._variables):
            return subject
        return f"{subject} of {listed(names)}"

    def _sharpest(self, group: Group) -> Comparison | None:
        """Entry-wise steps stay inside most domains, and unit steps suit tiny values."""
        point, tried = self._point, [self._compare(group, "rms")]
        if first := tried[0]:
            enough = DECISIVE_DOUBT if point.is_slow else 1e-7
            if first.slopes.flat and min(point.sizes[at] for at in group) < SMALL_VALUES:
                unit = self._compare(group, "unit")
                return unit if unit and unit.slopes.decisive else first
            if first.slopes.flat or first.slopes.kinked or first.slopes.doubt < enough:
                return self._if_symmetric(group, first)
        if not first or (self._budget.allows_doubts and not point.is_rough):
            if all(point.variables[at].all() for at in group):  # or the zeros would not move
                tried.append(self._compare(group, "entrywise"))
            tried.append(self._compare(group, "unit"))
        sharpest = min(filter(None, tried), key=lambda each: each.slopes.doubt, default=None)
        return self._if_symmetric(group, sharpest)

    def _if_symmetric(self, group: Group, comparison: Comparison | None) -> Comparison | None:
        """A Cholesky factorisation, say, is defined only as long as its input stays symmetric."""
        point = self._point
        if (comparison and comparison.confirms) or len(group) > 1:
            return comparison
        if not point.function.assumes_symmetry(group[0]):
            return comparison
        if comparison and causes.of(point, self._claim, group, comparison) == causes.TRANSPOSED:
            return comparison
        if self._claim.entries:  # an estimate lacks the mirror images of its entries
            return None
        return self._compare(group, "symmetric") or comparison

    def _sizes(self, scale: Scale) -> dict[int, float]:
        point, claim = self._point, self._claim
        if scale == "entrywise":
            return {at: claim.size(at, real_entries(point.variables[at])) for at in self._variables}
        return {
            at: norm * (1.0 if scale == "unit" else point.sizes[at])
            for at, norm in self._norms.items()
        }

    def _compare(self, group: Group, scale: Scale, by_ad: bool = False) -> Comparison | None:
        point, claim, tolerances = self._point, self._claim, self._tolerances
        sizes = self._sizes(scale)
        whole = math.hypot(*sizes.values())

        def allowed(at: int, of_whole: float) -> float:
            return min(tolerances.part * sizes[at], of_whole * whole)

        # Rounded, and the same for both dtypes, so that cells which agree share their differences.
        widest = max(tolerances.derivative, DERIVATIVE_TOLERANCE["float32"])
        least = min(allowed(at, widest) for at in group)
        weights = {
            at: 2.0 ** round(math.log2(least / allowed(at, widest))) if least else 1.0
            for at in sorted(group)
        }
        directions = point.directions(weights, scale, claim)
        slopes: Slopes | None
        if by_ad:
            slopes = point.slopes_by_ad(directions)
        elif self._changes:
            slopes = self._changes.slopes(directions)
        else:
            slopes = point.slopes(directions, self._budget, point.key(weights, scale, claim))
        if slopes is None:
            return None
        true = claim.covered(slopes.values)
        return Comparison(
            directions,
            slopes,
            claimed=np.array([*map(claim.along, directions)]),
            true=true,
            tolerances=tolerances,
            limit=min(weights[at] * allowed(at, tolerances.derivative) for at in group),
            weakest=min(weights[at] * sizes[at] for at in group),
            whole=min(weights.values()) * whole,
        )
