"""Tells round-off from a mistake. Only what the problem's own function suffers is excused."""

from gradmark.checking.verdicts import (
    DERIVATIVE_TOLERANCE,
    WHOLE_UPDATE,
    Checked,
    Drift,
    Fault,
    Verdict,
)

# Two sound ways to compute a thing round differently, so one may be so many times further off.
SMALL_ERROR_MARGIN = 10
LARGE_ERROR_MARGIN = 2


def is_possible(cell: Checked, fault: Fault) -> bool:
    """A tolerance below the usual one says that the user wants no round-off excused."""
    usual = DERIVATIVE_TOLERANCE[cell.dtype]
    return (cell.tolerance or usual) >= usual and fault.may_be_round_off(cell.dtype)


def may_lie_in_a_custom_rule(cell: Checked, fault: Fault) -> bool:
    """A rule may have a path of its own for a dtype, so a large error of one proves nothing."""
    if fault.kind != "derivative" or fault.is_small:
        return False
    suspects = cell.suspects(False)
    return suspects is None or bool(suspects.rules)


def own_function_suffers_it(cell: Checked, point: int, verdict: Verdict) -> bool:
    """Whether the problem's own function, uncompiled and in this dtype, is about as far off."""
    fault = verdict.fault
    assert fault
    if cell.is_definition and (fault.is_small or not cell.is_compiled):
        return not may_lie_in_a_custom_rule(cell, fault)
    own = cell.verdict_on_definition(point)
    if own is None:
        return False
    margin = SMALL_ERROR_MARGIN if fault.is_small else LARGE_ERROR_MARGIN
    if fault.kind == "state":
        tolerance = cell.tolerance or DERIVATIVE_TOLERANCE[cell.dtype]
        return all(
            _drifts_alike(verdict.drifts[path], own, path, tolerance) for path in fault.drifting
        ) and all(
            verdict.array_errors[path] <= margin * own.array_errors.get(path, 0.0)
            for path in fault.arrays
        )
    return fault.error <= margin * _comparable_error(own, fault, cell.dtype)


def _drifts_alike(drift: Drift, own: Verdict, path: str, tolerance: float) -> bool:
    standard = own.drifts.get(path, Drift())
    # An own step that never computes in 16 bits cannot say how much noise they bring.
    if own.drifts and drift.scatter > max(tolerance, LARGE_ERROR_MARGIN * standard.error):
        return False
    # The errors in one array often have one source, so they may all lean the same way.
    slack = tolerance if path == WHOLE_UPDATE else tolerance + standard.error
    low, high = sorted([0.0, LARGE_ERROR_MARGIN * standard.bias])
    return not drift.is_significant or low - slack <= drift.bias <= high + slack


def _comparable_error(own: Verdict, fault: Fault, dtype: str) -> float:
    if own.fault:
        return own.fault.error
    # Below the tolerance, the fault is that of one small array, which the own function got right.
    is_of_the_whole = fault.error > DERIVATIVE_TOLERANCE[dtype]
    return own.error if own.error and is_of_the_whole else 0.0
