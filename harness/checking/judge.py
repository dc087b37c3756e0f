"""Whether one result agrees with one probe of the reference."""

from dataclasses import dataclass

import numpy as np

from gradmark.backends.operators import Outcome
from gradmark.checking.differences import EPSILON, Slopes, rms
from gradmark.checking.probes import Probe
from gradmark.problems.point import Host, dtype_for
from gradmark.problems.vectors import flatten

DERIVATIVE_TOLERANCE = {"float64": 1e-7, "float32": 1e-4}
VALUE_TOLERANCE = {"float64": 1e-8, "float32": 2e-3}  # a long float32 sum drifts by 7e-4
MARGIN = 10
VAGUE = 0.01
TELLING = 0.03  # slopes more doubtful than this cannot even show a gross error
PART_TOLERANCE = 0.01


@dataclass(frozen=True)
class Judgement:
    fault: str | None = None
    error: float | None = None  # relative; None where the reference is zero or undecided
    decided: bool = True
    note: str | None = None
    of_value: bool = False  # the fault is in the value


def judge(outcome: Outcome, probe: Probe, dtype: str, partial: bool = False) -> Judgement:
    """`partial` says that the outcome holds only the entries that an estimate computes."""
    fault = _malformation(outcome, probe, dtype)
    if fault:
        return Judgement(fault)
    value = _judge_value(float(outcome.value.item()), probe, dtype)
    if outcome.derivative is None:
        return value
    slopes = probe.sampled_slopes if partial else probe.slopes
    derivative = _judge_derivative(outcome.derivative, probe, slopes, dtype)
    if not (derivative.fault or partial):
        derivative = _judge_parts(outcome.derivative, probe, dtype) or derivative
    if value.fault and not (
        derivative.fault and (derivative.error or 0) > (value.error or 0) * 1e3
    ):
        return value
    return derivative


def _malformation(outcome: Outcome, probe: Probe, dtype: str) -> str | None:
    if outcome.value.size != 1:
        return f"the value has shape {outcome.value.shape}: return one number"
    if outcome.value.dtype.kind == "c":
        return "the value is complex: return its real part"
    if not np.isfinite(outcome.value).all():
        return f"the value is {outcome.value.item()}, and should be {probe.value:.9g}"
    for got, like in zip(outcome.derivative or [], probe.point.variables, strict=False):
        if got.shape != like.shape:
            return f"the gradient has shape {got.shape}, and should have its input's, {like.shape}"
        wanted = np.dtype(dtype_for(like, dtype))
        if got.dtype.kind != wanted.kind or got.itemsize < wanted.itemsize:
            return f"the gradient is {got.dtype}, and should be {wanted}: use the input's dtype"
        if bad := np.count_nonzero(~np.isfinite(got)):
            return f"the gradient is NaN or infinite in {bad:,} of {got.size:,} entries"
    return None


def _judge_value(value: float, probe: Probe, dtype: str) -> Judgement:
    tolerance = VALUE_TOLERANCE[dtype] * abs(probe.value)
    if slopes := probe.slopes:  # terms that cancel leave a value far smaller than its round-off
        tolerance += DERIVATIVE_TOLERANCE[dtype] * slopes.size + _round_off(slopes, dtype)
    miss = abs(value - probe.value)
    error = miss / abs(probe.value) if probe.value else None
    if miss <= tolerance:
        return Judgement(error=error)
    return Judgement(
        f"the value is {value:.9g}, but the problem's own function gives {probe.value:.9g}: "
        f"it computes something else. Mend it, or make it a problem of its own",
        error,
        of_value=True,
    )


def _judge_derivative(
    derivative: list[Host], probe: Probe, slopes: Slopes | None, dtype: str
) -> Judgement:
    wide = next(
        (array.dtype for array in derivative if array.dtype != dtype_for(array, dtype)), None
    )
    note = None if wide is None else f"it returns a {wide} gradient for {dtype} inputs"
    if slopes is None:
        return Judgement(decided=False, note=note)
    if slopes.automatic:
        note = "finite differences cannot decide, so it is checked against the definition's own AD"
    miss = _miss(derivative, probe, slopes)
    tolerance = max(
        DERIVATIVE_TOLERANCE[dtype] * slopes.size,
        MARGIN * slopes.uncertainty,
        _round_off(slopes, dtype),
    )
    if slopes.flat:
        fault = "the gradient is not zero, but the loss is flat here" if miss > tolerance else None
        return Judgement(fault, decided=False, note=note)
    decided = tolerance < VAGUE * slopes.size
    error = miss / slopes.size if slopes.size else None
    if miss <= tolerance or slopes.doubt > TELLING:
        return Judgement(error=error if decided else None, decided=decided, note=note)
    return Judgement(
        f"the gradient is off by {error:.2g} of its size, against the reference "
        f"(the tolerance is {tolerance / slopes.size:.1g}): mend the derivative",
        error,
    )


def _judge_parts(derivative: list[Host], probe: Probe, dtype: str) -> Judgement | None:
    """A small input's gradient can be quite wrong, and yet vanish in the whole's norm."""
    for number, slopes in probe.parts.items():
        miss = _miss(derivative, probe, slopes)
        floor = max(MARGIN * slopes.uncertainty, _round_off(slopes, dtype))
        if probe.slopes and miss > max(PART_TOLERANCE * slopes.size, floor):
            return Judgement(
                f"the gradient's array {number + 1}, of shape {derivative[number].shape}, is off "
                f"by {miss / slopes.size:.2g} of its own size: mend the derivative",
                miss / max(probe.slopes.size, miss),
            )
    return None


def _miss(derivative: list[Host], probe: Probe, slopes: Slopes) -> float:
    return rms(
        slopes.directions.slopes_of(flatten(derivative), flatten(probe.point.variables))
        - slopes.values
    )


def _round_off(slopes: Slopes, dtype: str) -> float:
    """What a correct computation in `dtype` may be off by, however small the true slopes are."""
    epsilon = float(np.finfo(dtype).eps)
    cancelled = 0.0 if slopes.decisive else slopes.noise * epsilon / EPSILON
    return MARGIN * max(epsilon * slopes.curvature, cancelled)
