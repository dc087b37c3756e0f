"""The checks made of the very callable that is timed."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.backends.adapter import MalformedResultError
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.operation import Outcome
from gradmark.checking.check_points import CheckPoint, summed_up
from gradmark.checking.differences import rms
from gradmark.checking.judge import Judgement, judge
from gradmark.checking.nan_source import name_nan_source
from gradmark.checking.policy import CheckResult
from gradmark.problems.inputs.values import InputValues
from gradmark.source_lines import at_users_line

MEMO_TRIALS = 3
MEMO_SPEED_UP = 20
MIN_MEMOISED_S = 100e-6
MAX_LOOK_UP_S = 0.05  # an answer that is looked up comes quicker than this


def check_and_explain(bound: BoundCall, check_points: Sequence[CheckPoint]) -> CheckResult:
    """A cell's first check: `check`, a search for a memo, and where the fault lies."""
    result, implementation = check(bound, check_points), bound.operation.task.implementation
    is_rule = implementation.kind == "rule"
    if is_rule and not result.fault and _is_memoised(bound, check_points[0].point):
        result.fault = "it is far quicker at inputs that it has seen: do not cache answers"
    if result.fault:
        source = name_nan_source(bound) if result.not_finite and not is_rule else ""
        result.fault += source or at_users_line(implementation.place)
    return result


def check(bound: BoundCall, check_points: Sequence[CheckPoint]) -> CheckResult:
    """At the timed inputs, which come first, and then at the others."""
    timed, *others = check_points
    bound.reset_state(timed.point)
    first, judgement = _call_and_judge(bound, timed)
    result = _result(first, judgement, whole=bound.operation.share == 1)
    judgements = [judgement]
    for other in others:
        if result.fault and not result.may_be_round_off:
            break
        bound.move_to(other.point)
        outcome, judgement = _call_and_judge(bound, other)
        judgements.append(judgement)
        if _repeats(first, outcome) and (
            judgement.fault or _differ(first, timed, other, bound.dtype)
        ):
            judgement = Judgement("it gives the same answer: do not cache it or bake it in")
        if judgement.fault:
            result.fault = f"at other inputs of the same shapes, {judgement.fault}"
            result.rel_error, result.may_be_round_off = judgement.error, _is_small(judgement)
    if others:
        bound.move_to(timed.point)
    result.notes += _doubts(judgements, timed)
    return result


def fault_in_job_call(outcome: Outcome, variables: Sequence[Any]) -> str | None:
    """What can be told without a reference. A job whose loss blows up is its own affair."""
    assert outcome.value is not None
    for got, like in zip(outcome.derivative or [], variables, strict=True):
        if got.shape != tuple(like.shape):
            return f"has shape {got.shape}, and should have its input's, {tuple(like.shape)}"
        if np.isfinite(outcome.value).all() and not np.isfinite(got).all():
            return "is NaN or infinite, though the value is not"
    return None


def _call_and_judge(bound: BoundCall, check_point: CheckPoint) -> tuple[Outcome, Judgement]:
    changed = bound.has_changed(check_point.point)  # by an earlier call, which this might undo
    try:
        outcome = bound.operation.read(bound.call())
    except MalformedResultError as error:
        return Outcome(None), Judgement(str(error))
    if changed or bound.has_changed(check_point.point):
        return outcome, Judgement("it changes its inputs: work on a copy")
    return outcome, judge(outcome, check_point, bound.dtype, partial=bound.operation.share < 1)


def _is_memoised(bound: BoundCall, timed: InputValues) -> bool:
    """Whether new inputs take far longer than repeated ones."""

    def cpu_seconds() -> float:
        started = time.process_time()
        bound.call()
        return time.process_time() - started

    started = time.perf_counter()
    bound.call()
    if time.perf_counter() - started >= MAX_LOOK_UP_S:
        return False
    try:
        for trial in range(1, MEMO_TRIALS + 1):
            shrunk = [array * (1 - trial * 1e-4) for array in timed.variables]
            bound.move_to(timed.with_variables(shrunk))
            new, repeated = cpu_seconds(), cpu_seconds()
            if new < max(MIN_MEMOISED_S, MEMO_SPEED_UP * repeated) or not repeated:
                return False
        return True
    except (ArithmeticError, AssertionError, ValueError):  # those inputs are off its domain
        return False
    finally:
        bound.move_to(timed)


def _differ(outcome: Outcome, one: CheckPoint, other: CheckPoint, dtype: str) -> bool:
    if outcome.value is None:  # a derivative alone may well be the same
        return False
    size = rms(one.value) + (one.slopes.size if one.slopes else 0.0)
    return rms(one.value - other.value) > 100 * float(np.finfo(dtype).eps) * size


def _repeats(one: Outcome, other: Outcome) -> bool:
    def parts(outcome: Outcome) -> list[Any]:
        return [outcome.value, *(outcome.derivative or [])]

    return all(map(np.array_equal, parts(one), parts(other)))


def _is_small(judgement: Judgement) -> bool:
    return judgement.fault is not None and judgement.error is not None and judgement.error < 0.01


def _result(outcome: Outcome, judgement: Judgement, whole: bool) -> CheckResult:
    result = CheckResult(rel_error=judgement.error, fault=judgement.fault)
    result.may_be_round_off, result.other_value = _is_small(judgement), judgement.of_value
    if outcome.value is not None and outcome.value.dtype.kind != "c":
        result.value = summed_up(outcome.value.astype(float))
    result.not_finite = not all(np.isfinite(array).all() for array in outcome.derivative or [])
    if outcome.derivative and whole:
        arrays = (array.astype(np.result_type(array, float)) for array in outcome.derivative)
        result.derivative_norm = math.hypot(*(rms(each) * each.size**0.5 for each in arrays))
    return result


def _doubts(judgements: list[Judgement], timed: CheckPoint) -> list[str]:
    notes = list(dict.fromkeys(each.note for each in judgements if each.note))
    why = "finite differences cannot decide (a kink, an edge of the domain, chaos or round-off)"
    if timed.slopes and timed.slopes.flat and not judgements[0].decided:
        noun = timed.target.operator.noun
        notes.append(f"the {noun} at the timed inputs is zero, or too small for differences to see")
    elif not any(each.decided for each in judgements):
        notes.append(f"only the value is checked: {why}")
    elif not judgements[0].decided:
        notes.append(f"the derivative is checked at other inputs: at the timed ones, {why}")
    return notes
