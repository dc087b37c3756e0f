"""A second derivative that rests on the gradient of the problem's own function is no better."""

from collections.abc import Iterator
from dataclasses import replace

from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Finding, Findings
from gradmark.checking.slopes.directions import rms
from gradmark.diagnostics import Diagnostic


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    is_by_ad_alone = bool(earlier.undecided("by AD", "unjudged"))
    if result.point.operator.order != 2 or not (result.changes or is_by_ad_alone):
        return
    gradient = result.own_gradient
    if gradient is None:
        return
    if result.changes:  # it was judged by differences of that gradient
        yield from gradient.obstacles
    elif gradient.fault and _is_what_own_ad_gives(result):
        noun, fault = result.point.operator.noun, gradient.fault
        diagnostic = Diagnostic("from-a-wrong-gradient", noun=noun, fault=fault.diagnostic)
        yield replace(fault, diagnostic=diagnostic, rel_error=None)


def _is_what_own_ad_gives(result: JudgedResult) -> bool:
    point, claim = result.point, result.claim
    along = point.directions(dict.fromkeys(claim.variables, 1.0), "rms", claim)
    by_ad = point.slopes_by_ad(along)
    if by_ad is None:
        return False
    miss = rms(claim.slopes(along) - by_ad.values)
    return miss < result.tolerances.derivative * by_ad.size + by_ad.error
