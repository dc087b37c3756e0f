"""What can be checked of a random function whose draws are not those of the reference."""

import math

import numpy as np

from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.slopes.directions import rms
from gradmark.problems.inputs.values import InputValues

SEEDS = 16
MAX_STANDARD_ERRORS = 6
SAME_DRAWS = 0.1  # two functions with the same draws differ by less than this of their spread


def differ_by_draws_alone(
    one: ReferenceFunction, other: ReferenceFunction, point: InputValues
) -> bool:
    """Whether their values, over many seeds, vary apart from each other about the same mean."""
    wide = point.widened()
    ours, theirs = (
        np.array([each.value(wide, seed=seed).ravel() for seed in range(SEEDS)])
        for each in (one, other)
    )
    if ours.shape != theirs.shape:
        return False
    gaps, spreads = ours - theirs, [rms(each.std(0)) for each in (ours, theirs)]
    if min(spreads) < max(spreads) / 4 or rms(gaps.std(0)) <= SAME_DRAWS * spreads[0]:
        return False
    return rms(gaps.mean(0)) <= MAX_STANDARD_ERRORS * rms(gaps.std(0)) / math.sqrt(SEEDS)
