"""A small output's derivative can be quite wrong, and yet vanish in the norm of a Jacobian."""

from collections.abc import Iterator

from gradmark.checking.derivative.group import directions_key
from gradmark.checking.derivative.outputs import fault_in_an_output
from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Finding, Findings


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    point, claim = result.point, result.claim
    if claim.output_count == 1 or any(map(point.function.assumes_symmetry, claim.variables)):
        return
    weights = dict.fromkeys(claim.variables, 1.0)
    along = point.directions(weights, "rms", claim)
    slopes = point.slopes(along, directions_key(weights, "rms", claim), point.new_budget())
    fault = slopes and fault_in_an_output(result, claim.slopes(along), slopes, claim.outputs)
    if fault:
        yield fault
