"""A jvp has the slope that differences find along its tangent, or else that AD gives.

Random directions beside the tangent tell the slopes' size, which may cancel along it.
"""

from collections.abc import Iterator
from dataclasses import replace

from gradmark.checking.derivative import causes, one_sided
from gradmark.checking.derivative.comparison import SlopeComparison
from gradmark.checking.derivative.outputs import fault_in_an_output
from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Fault, Finding, Findings, KinkFault, Measured
from gradmark.checking.slopes import directions
from gradmark.diagnostics import Diagnostic


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    point = result.point
    everything = list(range(len(point.names)))
    comparison = _compare(result, point.tangent_length)
    if comparison and comparison.slopes.kinked:
        yield result.undecided(everything, "kink")
        yield from _outside_the_kink(result, comparison)
        return
    if not (comparison and comparison.decides and comparison.error):
        unit = _compare(result, 1.0)  # for inputs that are tiny
        if unit and unit.slopes.decisive:
            comparison = unit

    if comparison and comparison.decides and not _is_too_small_to_see(result, comparison):
        yield from _conclude(result, comparison)
    elif point.function.has_own_rule:  # its AD would only confirm itself
        yield result.undecided(everything, "unjudged")
        if not (comparison and not comparison.decides and comparison.rules_out_a_gross_error):
            yield result.undecided(everything, "own rule")
    else:
        by_ad = _compare(result, point.tangent_length, by_ad=True)
        if by_ad and by_ad.decides:
            yield result.undecided(everything, "by AD")
            yield from _conclude(result, by_ad)
        else:
            yield result.undecided(everything, "unjudged")


def _compare(result: JudgedResult, length: float, by_ad: bool = False) -> SlopeComparison | None:
    point, tolerances = result.point, result.tolerances
    along = [directions.along(point.inputs.seeds, length), *point.everywhere[:2]]
    if by_ad:
        slopes = point.slopes_by_ad(along)
    else:
        slopes = point.slopes(along, ("tangent", length), point.new_budget())
    if slopes is None:
        return None
    claimed, size = length * result.outcome.numbers[0].reshape(1, -1), slopes.size
    true, limit = slopes.values[:1], tolerances.derivative * size
    return SlopeComparison(
        along, slopes, claimed, true, tolerances, limit, expected=0.0, weakest=size, whole=size
    )


def _is_too_small_to_see(result: JudgedResult, comparison: SlopeComparison) -> bool:
    """A custom rule's slope that differences take for zero, though it is no round-off."""
    is_unseen = comparison.slopes.flat and comparison.confirms and comparison.claimed.any()
    if not (is_unseen and result.point.function.has_own_rule):
        return False
    by_ad = _compare(result, result.point.tangent_length, by_ad=True)
    return by_ad is not None and by_ad.slopes.decisive


def _conclude(result: JudgedResult, comparison: SlopeComparison) -> Iterator[Finding]:
    is_flat = comparison.slopes.flat
    error = None if is_flat else comparison.miss / (comparison.whole or 1.0)
    yield Measured(error, is_flat)
    if comparison.fails:
        fault = causes.fault(_subject(result), comparison, causes.factor(comparison), error or 0.0)
        yield replace(fault, rel_error=error)
    elif small := fault_in_an_output(result, comparison.claimed, comparison.slopes):
        yield small


def _outside_the_kink(result: JudgedResult, comparison: SlopeComparison) -> Iterator[Finding]:
    """A scalar's slope may rightly lie outside, as its tangent crosses many kinks at once."""
    slopes, length = comparison.slopes, result.point.tangent_length
    claimed, middle, jump = comparison.claimed[0], slopes.values[0], slopes.jump[0]
    beyond = one_sided.excess(claimed, middle, jump, max(slopes.error, comparison.limit))
    if len(claimed) == 1 or not beyond.any() or result.point.function.may_sort_ties:
        return
    at = int(beyond.argmax())
    diagnostic = Diagnostic(
        "output-outside-kink",
        subject=_subject(result),
        output=at,
        claimed=float(claimed[at] / length),
        sides=one_sided.sides(middle[at] / length, jump[at] / length),
    )
    yield KinkFault(Fault(diagnostic, "derivative"))


def _subject(result: JudgedResult) -> Diagnostic:
    return Diagnostic("derivative-of", noun=result.point.operator.noun, arrays=None)
