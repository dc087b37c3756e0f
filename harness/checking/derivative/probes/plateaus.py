"""A loss that is truly flat, as one of rounded numbers is, has a derivative of zero.

One that only lacks digits looks the same to finite differences. They are told apart by steps so
long that the claimed slope would have had to show.
"""

from collections.abc import Iterator

import numpy as np

from gradmark.backends.operators.operation import dense
from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Fault, Finding, Findings
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.directions import Direction, Piece, real_entries, rms
from gradmark.checking.tolerances import USUAL_TOLERANCES
from gradmark.diagnostics import Diagnostic

SAMPLED_ENTRIES = 4
STEPS = (0.1, 0.02, 0.004)  # of an entry's size; even float16 would notice the shortest


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    point, unjudged = result.point, earlier.undecided("unjudged")
    if point.operator.order != 1 or result.claim.entries:
        return
    if point.held.holds_a_librarys_stop:  # then it may be flat only because that is held
        return
    variables = [at for at in result.claim.variables if point.names[at] in unjudged]
    affordable = point.allowance.for_a_fault // (2 * SAMPLED_ENTRIES)
    for variable in variables[:affordable]:
        if not point.function.assumes_symmetry(variable) and _claims_a_slope(result, variable):
            subject = result.subject([variable])
            yield Fault(Diagnostic("slope-on-a-flat-loss", subject=subject), "derivative")


def _claims_a_slope(result: JudgedResult, variable: int) -> bool:
    """Whether some entry leaves the value as it is, where its claimed slope would have moved it."""
    point, claim = result.point, result.claim
    visible = (
        30 * USUAL_TOLERANCES["float32"].epsilon * rms(point.value)
    )  # should it be rounded to float32
    steepness = np.ravel(dense(abs(claim.blocks[variable]).max(axis=0)))
    x = real_entries(point.variables[variable])
    for entry in np.argsort(steepness)[-SAMPLED_ENTRIES:]:
        size = max(point.sizes[variable], abs(float(x[entry])))
        direction = [Piece(variable, np.array([entry]), np.ones(1), size)]
        slope = rms(claim.along(direction))
        steps = [step for step in STEPS if slope * step > visible]
        if steps and _is_level(point, direction, min(steps)):
            return True
    return False


def _is_level(point: CheckPoint, direction: Direction, step: float) -> bool:
    """Whether that step, to either side, leaves every bit of the value as it is."""
    here = point.value.ravel()
    return all(np.array_equal(point.around.along(direction, h), here) for h in (step, -step))
