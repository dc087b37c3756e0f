"""Tells a loss that is truly flat, as one of rounded numbers is, from one that lacks digits."""

import numpy as np

from gradmark.backends.operators.operation import dense
from gradmark.checking.check_point import CheckPoint
from gradmark.checking.claims import Claim
from gradmark.checking.directions import Piece, real_entries, rms

SAMPLED_ENTRIES = 4
STEPS = (0.1, 0.02, 0.004)  # of an entry's size; even float16 would notice the shortest
VISIBLE = 30 * float(np.finfo(np.float32).eps)  # of the value, should it be rounded to float32


def claims_a_slope_on_one(point: CheckPoint, claim: Claim, variable: int) -> bool:
    """Whether some entry leaves the value as it is, where its claimed slope would have moved it."""
    if point.operator.order != 1 or claim.entries or point.function.assumes_symmetry(variable):
        return False
    if point.nearby.holds_a_librarys_stop:  # then it may be flat only because that is held
        return False
    block = claim.blocks[variable]
    steepness = np.ravel(dense(abs(block).max(axis=0)))
    x = real_entries(point.variables[variable])
    for entry in np.argsort(steepness)[-SAMPLED_ENTRIES:]:
        size = max(point.sizes[variable], abs(float(x[entry])))
        direction = [Piece(variable, np.array([entry]), np.ones(1), size)]
        slope = rms(claim.along(direction))
        steps = [step for step in STEPS if slope * step > VISIBLE * rms(point.value)]
        if steps and point.is_level(direction, min(steps)):
            return True
    return False
