"""What can be checked of a random function whose draws are not those of the reference."""

import math

import numpy as np

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.checking.directions import norm, rms
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.verdicts import Fault
from gradmark.problems.inputs.values import InputValues, NumpyArray

SEEDS = 16
MAX_STANDARD_ERRORS = 6
SAME_DRAWS = 0.1  # two functions with the same draws differ by less than this of their spread
VALUE_STEP = {"float64": 1e-6, "float32": 1e-3}  # of the value, by which a step changes it
RIGHT_SLOPE, WRONG_SLOPE = 0.02, 0.1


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


def fault_of_compiled(compiled: BoundCall, plain: BoundCall, timed: InputValues) -> Fault | None:
    """A seed fixes a compiler's draws too, so its gradient must fit the slope of its own value.

    So coarse a difference counts only where it confirms the uncompiled gradient.
    """
    ratio = _claimed_over_true_slope(compiled, timed)
    if not abs(ratio - 1) > WRONG_SLOPE:
        return None
    if not abs(_claimed_over_true_slope(plain, timed) - 1) < RIGHT_SLOPE:
        return None
    return Fault(f"once compiled, the gradient is {ratio:.3g} times the slope of its own value")


def _claimed_over_true_slope(bound: BoundCall, timed: InputValues) -> float:
    """Along the gradient itself. NaN if that is zero."""

    def at(point: InputValues) -> tuple[float, list[NumpyArray]]:
        bound.move_to(point)
        bound.operation.adapter.restart_draws()
        outcome = bound.operation.read(bound.call())
        assert outcome.value is not None
        return float(outcome.value.item()), [*map(np.copy, outcome.derivative or [])]

    try:
        value, gradient = at(timed)
        change, size = VALUE_STEP[bound.dtype] * abs(value), math.hypot(*map(norm, gradient))
        if not (change and size):
            return math.nan
        pairs = list(zip(timed.variables, gradient, strict=True))
        up, down = (
            at(timed.with_variables([x + step * g for x, g in pairs]))[0]
            for step in (change / size**2, -change / size**2)
        )
        return 2 * change / (up - down) if up != down else math.nan
    finally:
        bound.move_to(timed)
