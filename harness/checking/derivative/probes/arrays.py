"""Every array of the derivative has the slopes that finite differences find.

Arrays are tested in groups, and a group that is not confirmed is halved until the array is found.
What differences cannot settle is left to the probes after this one.
"""

from collections.abc import Iterator

from gradmark.checking.derivative import causes, glance
from gradmark.checking.derivative.comparison import SlopeComparison
from gradmark.checking.derivative.group import Group, in_bands
from gradmark.checking.derivative.sharpest import sharpest_comparison
from gradmark.checking.derivative.subject import JudgedResult, Unsettled
from gradmark.checking.findings import SMALL_ERROR, Fault, Finding, Findings, Measured
from gradmark.checking.reference.budget import Budget
from gradmark.checking.reference.point import AD_DOUBT


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    budget = result.point.new_budget()
    for group in in_bands(result, result.claim.variables):
        yield from _judge(group, budget)


def _judge(group: Group, budget: Budget) -> Iterator[Finding]:
    if measured := glance.confirmed_at_a_glance(group, budget):
        yield measured
        return
    comparison = sharpest_comparison(group, budget)
    if comparison and comparison.confirms and not _needs_ad_too(group, comparison):
        yield Measured(comparison.error, comparison.slopes.flat)
        return
    failed = comparison if comparison and group.is_shown_wrong(comparison) else None
    if failed and _may_lie_in_one_array(group, failed, budget):
        yield from _in_the_likeliest_array(group, budget)
    if _is_worth_halving(group, failed, budget):
        for half in group.halves():
            yield from _judge(half, budget)
    elif failed and group.is_beyond_doubt(failed):
        yield group.fault(failed)
    else:
        yield _unsettled(group, comparison)


def _in_the_likeliest_array(group: Group, budget: Budget) -> Iterator[Fault]:
    """Glances lead to it far more cheaply than a search in each half, but cannot convict it."""
    if not glance.is_possible(group.result):
        return
    while len(group.variables) > 1 and not budget.is_used_up:
        first, second = group.halves()
        group = second if glance.confirmed_at_a_glance(first, budget) else first
    comparison = sharpest_comparison(group, budget)
    if comparison and group.is_shown_wrong(comparison) and group.is_beyond_doubt(comparison):
        yield group.fault(comparison)


def _may_lie_in_one_array(group: Group, failed: SlopeComparison, budget: Budget) -> bool:
    """A miss that is slight for the group can be large for one of its arrays."""
    if len(group.variables) == 1 or causes.factor(failed) or budget.is_used_up:
        return False
    return group.is_beyond_doubt(failed) or _is_worth_halving(group, failed, budget)


def _is_worth_halving(group: Group, failed: SlopeComparison | None, budget: Budget) -> bool:
    if len(group.variables) == 1:
        return False
    if failed and causes.factor(failed):  # all are off alike, so there is no one array to find
        return False
    if budget.allows_doubts:
        return True
    if failed is None or budget.is_used_up:
        return False
    # A slight miss is most often round-off. AD can judge each array more cheaply, if it may.
    is_slight = failed.error is not None and failed.error < SMALL_ERROR
    return not is_slight or group.result.point.function.has_own_rule


def _needs_ad_too(group: Group, comparison: SlopeComparison) -> bool:
    """Second differences across kinks settle coarsely, and a zero may be a lack of digits."""
    if not comparison.slopes.flat:
        return group.result.point.operator.order == 2 and comparison.slopes.doubt > AD_DOUBT
    if comparison.whole and comparison.miss <= comparison.negligible:
        return False
    by_ad = group.by_ad()
    return by_ad is not None and by_ad.slopes.decisive and by_ad.slopes.size > by_ad.negligible


def _unsettled(group: Group, comparison: SlopeComparison | None) -> Unsettled:
    if comparison is None:
        return Unsettled(group.variables)
    return Unsettled(
        group.variables,
        is_kinked=comparison.slopes.kinked or group.result.has_no_derivative,
        is_roughly_right=comparison.confirms and not comparison.slopes.flat,
        is_not_far_off=comparison.rules_out_a_gross_error,
    )
