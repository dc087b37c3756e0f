"""Takes a cell through a list of probes, and sums up what they find."""

from collections.abc import Sequence
from dataclasses import replace

from gradmark.checking.cell import remedies, round_off
from gradmark.checking.cell.probes import FIRST_CHECK
from gradmark.checking.cell.subject import CheckedCell, Unchecked, verdicts_by_point
from gradmark.checking.findings import Doubt, Fault, Findings, Note, Probe, run_probes
from gradmark.checking.result import CheckResult
from gradmark.checking.summaries import CallSummary
from gradmark.checking.verdict import Verdict
from gradmark.errors import CellError
from gradmark.results.record.cell import CheckLevel


def before_any_check(timed: CallSummary) -> CheckResult:
    return CheckResult(value=timed.value, derivative_norm=timed.derivative_norm, notes=timed.notes)


def first_check(cell: CheckedCell) -> CheckResult:
    timed = cell.first_calls[-1]
    result = later_check(FIRST_CHECK, cell, before_any_check(timed))
    if result.level == "none" or result.failure:
        return result
    verdict = verdicts_by_point(result.findings)[0]
    # The error on record is that of the callable that is timed.
    rel_error = timed.compilers_draws.rel_error if timed.compilers_draws else verdict.rel_error
    return replace(result, rel_error=rel_error, verdict=verdict)


def later_check(
    probes: Sequence[Probe[CheckedCell]], cell: CheckedCell, earlier: CheckResult
) -> CheckResult:
    found = run_probes(probes, cell, earlier.findings)
    said = [each.diagnostic for each in found.items if isinstance(each, Note | Doubt | Unchecked)]
    notes = tuple(dict.fromkeys([*earlier.notes, *said]))
    result = replace(earlier, level=_level(found), notes=notes, findings=found)
    if not found.fault:
        return result
    reason, search_notes = remedies.explained(cell, found.fault)
    draws = cell.first_calls[-1].compilers_draws
    return replace(
        result,
        rel_error=draws.rel_error if draws else found.fault.rel_error,
        notes=(*notes, *search_notes),
        failure=CellError("wrong", reason),
    )


def fault_of_function_alone(function: CheckedCell) -> Fault | None:
    """It only serves as a yardstick, so a small error needs no proof that it is round-off."""
    dtype = function.traits.tolerances.dtype
    for call in filter(None, map(function.call, (0, 1))):
        fault = call.fault or function.judge(call).fault
        if fault and not (fault.is_small and round_off.could_cause(fault, dtype)):
            return fault
    return None


def verdict_as_a_standard(definition: CheckedCell, point: int) -> Verdict | None:
    """On the problem's own function. None if that has a fault which round-off does not explain."""
    call = definition.call(point)
    if call is None or call.fault:
        return None
    verdict = definition.judge(call)
    fault = verdict.fault
    if fault and not round_off.could_cause(fault, definition.traits.tolerances.dtype):
        return None
    if fault and round_off.may_lie_in_a_custom_rule(definition, fault):
        return None
    return verdict


def _level(found: Findings) -> CheckLevel:
    if found.fault:
        return "full"
    if found.of(Unchecked):
        return "none"
    return "partial" if found.of(Doubt) else "full"
