"""Chooses the kind of step along which differences judge a group best."""

from gradmark.checking.derivative import causes
from gradmark.checking.derivative.comparison import SlopeComparison
from gradmark.checking.derivative.group import Group
from gradmark.checking.reference.budget import Budget
from gradmark.checking.slopes.differences import DECISIVE_DOUBT, SHARP_DOUBT
from gradmark.checking.slopes.directions import Scale


def sharpest_comparison(group: Group, budget: Budget) -> SlopeComparison | None:
    """Entry-wise steps stay inside most domains, and unit steps suit tiny values."""
    point, variables = group.result.point, group.variables

    def at_scale(scale: Scale) -> SlopeComparison | None:
        return Group(group.result, variables, scale).by_differences(budget)

    first = group.by_differences(budget)
    if first:
        slopes = first.slopes
        # A step in proportion to small values may change nothing.
        if slopes.flat and min(point.sizes[at] for at in variables) < 0.1:
            unit = at_scale("unit")
            return unit if unit and unit.slopes.decisive else first
        enough = DECISIVE_DOUBT if point.allowance.is_large else SHARP_DOUBT
        if slopes.flat or slopes.kinked or slopes.doubt < enough:
            return _keeping_symmetry(group, first, budget)

    tried = [first]
    if not first or (budget.allows_doubts and not point.is_rough):
        if all(point.variables[at].all() for at in variables):  # or the zeros would not move
            tried.append(at_scale("entrywise"))
        tried.append(at_scale("unit"))
    sharpest = min(filter(None, tried), key=lambda each: each.slopes.doubt, default=None)
    return _keeping_symmetry(group, sharpest, budget)


def _keeping_symmetry(
    group: Group, comparison: SlopeComparison | None, budget: Budget
) -> SlopeComparison | None:
    """A Cholesky factorisation, say, is defined only as long as its input stays symmetric."""
    point, claim, variables = group.result.point, group.result.claim, group.variables
    if (comparison and comparison.confirms) or len(variables) > 1:
        return comparison
    if not point.function.assumes_symmetry(variables[0]):
        return comparison
    if comparison and causes.of(point, claim, variables, comparison) == causes.TRANSPOSED:
        return comparison
    if claim.entries:  # an estimate lacks the mirror images of its entries
        return None
    return Group(group.result, variables, "symmetric").by_differences(budget) or comparison
