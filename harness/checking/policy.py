"""The course of a cell's check, and what its verdicts mean for the cell.

The driver imports this, so it needs no NumPy. The calls and the verdicts come from two workers.
"""

import contextlib
from dataclasses import replace

from gradmark.checking import round_off
from gradmark.checking.reasons import (
    UNDECIDED,
    always_doubtful,
    doubts_of,
    only_in_this_dtype,
    remedy,
)
from gradmark.checking.verdicts import (
    DERIVATIVE_TOLERANCE,
    NEAR_POINT,
    CallSummary,
    Checked,
    CheckResult,
    Fault,
    NoReferenceError,
    Verdict,
)
from gradmark.diagnostics import Diagnostic, quoted
from gradmark.errors import CellError
from gradmark.problems.dtypes import HALF

MAX_POINTS = 3
_UNJUDGED_RULE = (
    "finite differences cannot decide here, and a hand-written derivative cannot confirm itself: "
    "try inputs or a size at which the loss is smoother"
)
_OTHER_DRAWS = (
    "it is right in float64, but gives other values in float32, so it cannot be checked there. "
    "If it draws random numbers that depend on the dtype, draw them in the inputs function"
)


def first_check(cell: Checked, result: CheckResult) -> None:
    """Raises a CellError unless the cell passes."""
    calls, verdicts = cell.first_calls(), list[Verdict]()
    timed = calls[-1]
    if timed.timed_fault and timed.timed_fault.error > (cell.tolerance or 0.0):
        result.rel_error, result.level = timed.timed_error, "full"
        raise _wrong(cell, timed.timed_fault)
    try:
        for call in calls:
            verdicts[:] = [_settle(cell, call, result, "", is_first=call is calls[0])]
        result.rel_error = _error_to_record(timed, verdicts[0])
        result.fingerprint = verdicts[0].fingerprint
        result.has_slopes = verdicts[0].error is not None
        result.is_kinked = bool(verdicts[0].kinked)
        if cell.is_rule:
            _require_no_stale_answer_nearby(cell, timed, result)
        while len(verdicts) < 2 or (len(verdicts) < MAX_POINTS and always_doubtful(verdicts)):
            if not (other := cell.call(len(verdicts))):
                break
            verdicts.append(
                _settle(cell, other, result, "at other inputs of the same shapes, ", timed)
            )
        doubts = doubts_of(verdicts)
    except NoReferenceError as error:
        doubts = [f"it is checked at the timed inputs alone, as {error}"]
        doubts = (
            [*doubts_of(verdicts), *doubts]
            if verdicts
            else [Diagnostic("unchecked", cause=quoted(str(error)))]
        )
    doubts += [Diagnostic("sampled-entries")] * (bool(verdicts) and not timed.is_whole)
    doubts += [*timed.doubts, *result.doubts]
    result.level = "none" if not verdicts else "partial" if doubts else "full"
    if verdicts and all(verdict.has_unjudged_rule for verdict in verdicts):
        result.level, result.rel_error = "none", None
        doubts = [Diagnostic("unchecked", cause=quoted(_UNJUDGED_RULE))]
    result.notes += [note for verdict in verdicts for note in verdict.notes] + doubts
    if verdicts and verdicts[0].flat and not verdicts[0].doubtful:
        result.notes.append(
            "the derivative at the timed inputs is zero, as far as float64 can tell"
        )


def _require_no_stale_answer_nearby(cell: Checked, timed: CallSummary, result: CheckResult) -> None:
    """A cache whose key is rounded, or has a tolerance, is right at inputs that are far away."""
    near = cell.call(NEAR_POINT)
    if near and near.digest == timed.digest:
        _settle(cell, near, result, "it gives the same answer at nearby inputs, and there ")


def later_check(cell: Checked, result: CheckResult, when: str) -> Verdict | None:
    """Of one more result. Raises a CellError if it is wrong."""
    try:
        call = cell.call(0)
        assert call
        return _settle(cell, call, result, f"{when}, ")
    except NoReferenceError as error:
        if result.level != "none":
            result.level = "partial"
            result.notes.append(f"it could not be checked {when}, as {error}")
        return None


def fault_of_function_alone(function: Checked) -> str | None:
    for point in (0, 1):
        call = function.call(point)
        fault = call and (call.fault or function.judge(call).fault)
        if fault and not (fault.is_small and fault.may_be_round_off(function.dtype)):
            return fault.text
    return None


def check_last_call(cell: Checked, result: CheckResult) -> None:
    """Near an optimum, the gradient is what is left of terms that cancel."""
    had_round_off, result.has_round_off = result.has_round_off, cell.dtype != "float64"
    verdict = later_check(cell, result, "at the job's last call")
    result.has_round_off = had_round_off
    if verdict and verdict.unjudged and result.level == "full":
        result.level = "partial"
        result.notes.append(f"at the job's last call, {UNDECIDED}")


def _settle(
    cell: Checked,
    call: CallSummary,
    result: CheckResult,
    when: str,
    timed: CallSummary | None = None,
    is_first: bool = False,
) -> Verdict:
    """The verdict on a result that passes."""
    verdict = Verdict(call.fault) if call.fault else cell.judge(call)
    fault = verdict.fault
    if timed and call.digest == timed.digest and (fault or verdict.value_moved):
        fault = Fault("it gives the same answer: do not cache it or bake it in")
    if not fault and verdict.kink_fault and _is_hand_written(cell):
        fault = verdict.kink_fault
    if not fault:
        return verdict
    may_be_round_off = round_off.is_possible(cell, fault)
    if may_be_round_off and _is_round_off(cell, call.point, verdict, result):
        return verdict
    is_another_value = fault.kind == "value" and not (fault.is_small or when)
    if cell.dtype in HALF or may_be_round_off:
        if not fault.has_cause and cell.is_right_in_float64():
            fault = replace(fault, text=f"{fault.text}. {only_in_this_dtype(cell)}", kind="other")
    elif is_another_value and cell.is_native and cell.is_right_in_float64():
        if cell.verdict_on_definition(call.point) is None:
            raise CellError("unsupported", _OTHER_DRAWS)
        fault = replace(fault, text=f"{fault.text}. {only_in_this_dtype(cell)}", kind="other")
    if is_first and _is_right_now(cell, call):
        when = "on its first call alone, "
    result.rel_error, result.level = _error_to_record(call, verdict), "full"
    raise _wrong(cell, replace(fault, text=when + fault.text))


def _error_to_record(call: CallSummary, verdict: Verdict) -> float | None:
    """It is that of the timed callable, or none."""
    return call.timed_error if call.is_of_a_stand_in else verdict.error


def _is_round_off(cell: Checked, point: int, verdict: Verdict, result: CheckResult) -> bool:
    if not (verdict.fault and (result.has_round_off or cell.is_right_in_float64())):
        return False
    if not round_off.own_function_suffers_it(cell, point, verdict):
        return False
    if not result.has_round_off:
        result.has_round_off, fault = True, verdict.fault
        note = f"{cell.dtype} round-off puts it {fault.error:.1g} off; in float64 it is right"
        is_slight = fault.is_small or fault.error <= DERIVATIVE_TOLERANCE[cell.dtype]
        (result.notes if is_slight else result.doubts).append(note)
    return True


def _is_right_now(cell: Checked, first: CallSummary) -> bool:
    with contextlib.suppress(NoReferenceError, CellError):  # it only adds to the reason
        again = cell.call(0)
        if again and not again.fault and again.digest != first.digest:
            return not cell.judge(again).fault
    return False


def _is_hand_written(cell: Checked) -> bool:
    return cell.is_rule or bool((suspects := cell.suspects(False)) and suspects.rules)


def _wrong(cell: Checked, fault: Fault) -> CellError:
    return CellError("wrong", fault.text + remedy(cell, fault))
