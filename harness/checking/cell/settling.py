"""Whether one result of a cell passes: the reference's verdict, unless round-off excuses it."""

from dataclasses import replace

from gradmark.checking.cell import round_off
from gradmark.checking.cell.subject import Accepted, CheckedCell, NoReferenceError
from gradmark.checking.findings import Fault
from gradmark.checking.summaries import CallSummary
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic
from gradmark.problems.dtypes import HALF


def settle(cell: CheckedCell, call: CallSummary, expects_round_off: bool) -> Accepted | Fault:
    """With `expects_round_off`, the cell need not prove again that it is right in float64."""
    verdict = Verdict.against(call.fault) if call.fault else cell.judge(call)
    fault = verdict.fault or _fault_at_a_kink(cell, verdict)
    if _is_stale(cell, call, verdict):
        return Fault(Diagnostic("same-answer"), rel_error=verdict.rel_error)
    if not fault:
        return Accepted(call.point, verdict)

    tolerances = cell.traits.tolerances
    may_be_round_off = round_off.is_possible(fault, tolerances)
    is_excused = (
        may_be_round_off
        and (expects_round_off or cell.is_right_in_float64())
        and round_off.own_function_suffers_it(cell, call.point, verdict)
    )
    if is_excused:
        return Accepted(call.point, verdict)
    is_narrow = may_be_round_off or tolerances.dtype in HALF
    if is_narrow and not fault.has_cause and is_known_to_be_right_in_float64(cell):
        return only_in_this_dtype(cell, fault)
    return fault


def is_known_to_be_right_in_float64(cell: CheckedCell) -> bool:
    """For a fault that stands either way."""
    try:
        return cell.is_right_in_float64()
    except NoReferenceError:
        return False


def only_in_this_dtype(cell: CheckedCell, fault: Fault) -> Fault:
    dtype = cell.traits.tolerances.dtype
    diagnostic = Diagnostic("only-in-this-dtype", fault=fault.diagnostic, dtype=dtype)
    return replace(fault, diagnostic=diagnostic, kind="other")


def _is_stale(cell: CheckedCell, call: CallSummary, verdict: Verdict) -> bool:
    """Whether it repeats the timed answer at inputs where the true one is another."""
    is_repeated = call.point > 0 and call.digest == cell.first_calls[-1].digest
    return is_repeated and (verdict.fault is not None or verdict.value_moved)


def _fault_at_a_kink(cell: CheckedCell, verdict: Verdict) -> Fault | None:
    if verdict.kink_fault is None or cell.traits.is_rule:
        return verdict.kink_fault
    suspects = cell.suspects()
    return verdict.kink_fault if suspects and suspects.rules else None
