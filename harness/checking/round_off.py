"""Tells round-off from a mistake. Only what the problem's own function suffers is excused."""

from gradmark.checking.verdicts import DERIVATIVE_TOLERANCE, Checked, Fault, Verdict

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
        return all(
            verdict.array_errors[path] <= margin * own.array_errors.get(path, 0.0)
            for path in fault.arrays
        )
    return fault.error <= margin * _comparable_error(own, fault, cell.dtype)


def _comparable_error(own: Verdict, fault: Fault, dtype: str) -> float:
    if own.fault:
        return own.fault.error
    # Below the tolerance, the fault is that of one small array, which the own function got right.
    is_of_the_whole = fault.error > DERIVATIVE_TOLERANCE[dtype]
    return own.error if own.error and is_of_the_whole else 0.0
