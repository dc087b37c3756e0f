"""Whether one result agrees with the reference at one check point."""

from dataclasses import dataclass

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.check_points import CheckPoint, summed_up
from gradmark.checking.differences import EPSILON, Slopes, rms
from gradmark.problems.inputs.values import NumpyArray, dtype_for

DERIVATIVE_TOLERANCE = {"float64": 1e-7, "float32": 1e-4}
VALUE_TOLERANCE = {"float64": 1e-8, "float32": 2e-3}  # a long float32 sum drifts by 7e-4
MARGIN = 10
VAGUE = 0.01
TELLING = 0.03  # slopes more doubtful than this cannot even show a gross error
PART_TOLERANCE = 0.01
SHARP = 1e-5


@dataclass(frozen=True)
class Judgement:
    fault: str | None = None
    error: float | None = None  # relative; None where the reference is zero or undecided
    decided: bool = True
    note: str | None = None
    of_value: bool = False  # the fault is in the value


def judge(
    outcome: Outcome, check_point: CheckPoint, dtype: str, partial: bool = False
) -> Judgement:
    """`partial` says that the outcome holds only the entries that an estimate computes."""
    fault = _malformed_value(outcome.value, check_point) or _malformed_derivative(
        outcome, check_point, dtype
    )
    if fault:
        return Judgement(fault)
    value = (
        Judgement() if outcome.value is None else _judge_value(outcome.value, check_point, dtype)
    )
    if outcome.derivative is None:
        return value
    partial = partial and not check_point.target.holds_output_rows(outcome)  # those rows are whole
    slopes = check_point.sampled_slopes if partial else check_point.slopes
    derivative = _judge_derivative(outcome, check_point, slopes, dtype)
    if not (derivative.fault or partial):
        derivative = _judge_parts(outcome, check_point, dtype) or derivative
    if not derivative.fault and slopes:
        derivative = _judge_outputs(outcome, check_point, slopes) or derivative
    if value.fault and not (
        derivative.fault and (derivative.error or 0) > (value.error or 0) * 1e3
    ):
        return value
    return derivative


def _malformed_value(value: NumpyArray | None, check_point: CheckPoint) -> str | None:
    if value is None:
        return None
    if value.shape != check_point.value.shape and (value.size, check_point.value.size) != (1, 1):
        wanted = (
            "one number" if check_point.value.size == 1 else f"the shape {check_point.value.shape}"
        )
        return f"the value has shape {value.shape}: return {wanted}"
    if value.dtype.kind == "c":
        return "the value is complex: return its real part"
    if not np.isfinite(value).all():
        return f"the value is {summed_up(value)}, and should be {summed_up(check_point.value):.9g}"
    return None


def _malformed_derivative(outcome: Outcome, check_point: CheckPoint, dtype: str) -> str | None:
    noun = check_point.target.operator.noun
    whose, likes = (
        ("value", [check_point.value]) if outcome.pushed else ("input", check_point.point.variables)
    )
    for got, like in zip(outcome.derivative or [], likes, strict=False):
        scalars = outcome.pushed and got.size == like.size == 1
        if outcome.lines is None and got.shape != like.shape and not scalars:
            return f"the {noun} has shape {got.shape}, and should have its {whose}'s, {like.shape}"
        wanted = np.dtype(dtype_for(like, dtype))
        if got.dtype.kind != wanted.kind or got.itemsize < wanted.itemsize:
            return f"the {noun} is {got.dtype}, and should be {wanted}: use the input's dtype"
        if bad := np.count_nonzero(~np.isfinite(got)):
            return f"the {noun} is NaN or infinite in {bad:,} of {got.size:,} entries"
    return None


def _judge_value(value: NumpyArray, check_point: CheckPoint, dtype: str) -> Judgement:
    size = rms(check_point.value)
    tolerance = VALUE_TOLERANCE[dtype] * size
    if (
        slopes := check_point.slopes
    ):  # terms that cancel leave a value far smaller than its round-off
        tolerance += DERIVATIVE_TOLERANCE[dtype] * slopes.value_scale + _round_off(slopes, dtype)
    miss = rms(value.ravel() - check_point.value.ravel())
    error = miss / size if size else None
    if miss <= tolerance:
        return Judgement(error=error)
    how = f"is {summed_up(value):.9g}, but the problem's own function gives"
    how += f" {summed_up(check_point.value):.9g}"
    if value.size > 1:
        how = f"is off by {miss:.2g} an entry, against the problem's own function"
    return Judgement(
        f"the value {how}: it computes something else. Mend it, or make it a problem of its own",
        error,
        of_value=True,
    )


def _judge_derivative(
    outcome: Outcome, check_point: CheckPoint, slopes: Slopes | None, dtype: str
) -> Judgement:
    noun, derivative = check_point.target.operator.noun, outcome.derivative or []
    wide = next(
        (array.dtype for array in derivative if array.dtype != dtype_for(array, dtype)), None
    )
    note = None if wide is None else f"it returns a {wide} {noun} for {dtype} inputs"
    if slopes is None:
        return Judgement(decided=False, note=note)
    if slopes.automatic:
        note = "finite differences cannot decide, so it is checked against the definition's own AD"
    miss = _miss(outcome, check_point, slopes)
    tolerance = max(
        DERIVATIVE_TOLERANCE[dtype] * slopes.size,
        MARGIN * slopes.uncertainty,
        _round_off(slopes, dtype),
    )
    if slopes.flat:
        fault = f"the {noun} is not zero, but the loss is flat here" if miss > tolerance else None
        return Judgement(fault, decided=False, note=note)
    decided = tolerance < VAGUE * slopes.size
    error = miss / slopes.size if slopes.size else None
    if miss <= tolerance or slopes.doubt > TELLING:
        return Judgement(error=error if decided else None, decided=decided, note=note)
    return Judgement(
        f"the {noun} is off by {error:.2g} of its size, against the reference "
        f"(the tolerance is {tolerance / slopes.size:.1g}): mend the derivative",
        error,
    )


def _judge_parts(outcome: Outcome, check_point: CheckPoint, dtype: str) -> Judgement | None:
    """A small input's derivative can be quite wrong, and yet vanish in the whole's norm."""
    for number, slopes in check_point.parts.items():
        miss = _miss(outcome, check_point, slopes)
        floor = max(MARGIN * slopes.uncertainty, _round_off(slopes, dtype))
        if check_point.slopes and miss > max(PART_TOLERANCE * slopes.size, floor):
            noun, shape = (
                check_point.target.operator.noun,
                check_point.point.variables[number].shape,
            )
            return Judgement(
                f"the {noun}'s array {number + 1}, of shape {shape}, is off "
                f"by {miss / slopes.size:.2g} of its own size: mend the derivative",
                miss / max(check_point.slopes.size, miss),
            )
    return None


def _judge_outputs(outcome: Outcome, check_point: CheckPoint, slopes: Slopes) -> Judgement | None:
    """The same for a small output, wherever its slopes are sharp."""
    if (sharp := slopes.by_output) is None:
        return None
    target = check_point.target
    got = target.slopes_of(outcome, slopes.directions)
    misses = np.abs(got - target.covered(outcome, sharp.values)).max(axis=0)
    outputs = np.arange(len(sharp.doubts))
    outputs = outputs[outcome.lines] if target.holds_output_rows(outcome) else outputs
    sizes = np.abs(sharp.values).max(axis=0)[outputs]
    wrong = (sharp.doubts[outputs] < SHARP * sizes) & (misses > PART_TOLERANCE * sizes)
    if not wrong.any():
        return None
    at = int(np.argmax(wrong))
    return Judgement(
        f"the {target.operator.noun} of output {outputs[at]} is off by "
        f"{misses[at] / sizes[at]:.2g} of its own size: mend the derivative",
        float(misses[at] / max(slopes.size, misses[at])),
    )


def _miss(outcome: Outcome, check_point: CheckPoint, slopes: Slopes) -> float:
    target = check_point.target
    got = target.slopes_of(outcome, slopes.directions)
    return rms(got - target.covered(outcome, slopes.values))


def _round_off(slopes: Slopes, dtype: str) -> float:
    """What a correct computation in `dtype` may be off by, however small the true slopes are."""
    epsilon = float(np.finfo(dtype).eps)
    cancelled = 0.0 if slopes.decisive else slopes.noise * epsilon / EPSILON
    return MARGIN * max(epsilon * slopes.curvature, cancelled)
