"""Tells round-off from a mistake. Only what the problem's own function suffers is excused."""

from gradmark.checking.cell.subject import CheckedCell
from gradmark.checking.findings import Drift, Fault
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.problems.dtypes import HALF

# Round-off can reach this in 16 bits, or after an optimiser that divides a gradient by its size.
COARSE_ERROR = 0.35
# Two sound ways to compute a thing round differently, so one may be so many times further off.
SMALL_ERROR_MARGIN = 10
LARGE_ERROR_MARGIN = 2


def is_possible(fault: Fault, tolerances: Tolerances) -> bool:
    """A tolerance below the usual one says that the user wants no round-off excused."""
    is_strict = tolerances.derivative < tolerances.usual.derivative
    return not is_strict and could_cause(fault, tolerances.dtype)


def could_cause(fault: Fault, dtype: str) -> bool:
    if dtype == "float64":
        return False
    if fault.kind == "drift":  # however small the update, rounding can do as much
        return True
    if dtype in HALF or fault.kind == "state":
        return fault.size < COARSE_ERROR and not fault.has_cause
    return fault.is_small


def may_lie_in_a_custom_rule(cell: CheckedCell, fault: Fault) -> bool:
    """A rule may have a path of its own for a dtype, so a large error of one proves nothing."""
    if fault.kind != "derivative" or fault.is_small:
        return False
    suspects = cell.suspects()
    return suspects is None or bool(suspects.rules)


def own_function_suffers_it(cell: CheckedCell, point: int, verdict: Verdict) -> bool:
    """Whether the problem's own function, uncompiled and in this dtype, is about as far off."""
    fault, traits = verdict.fault, cell.traits
    if fault is None:
        return False
    if traits.is_definition and (fault.is_small or not traits.is_compiled):
        return not may_lie_in_a_custom_rule(cell, fault)
    own = cell.verdict_on_definition(point)
    if own is None:
        return False
    margin = SMALL_ERROR_MARGIN if fault.is_small else LARGE_ERROR_MARGIN
    if fault.kind not in ("state", "drift"):
        return fault.size <= margin * _comparable_error(own, fault, traits.tolerances)

    tolerance = traits.tolerances.derivative
    drifts = [each for each in verdict.drifts if each.exceeds(tolerance)]
    errors, own_errors = verdict.errors_by_path, own.errors_by_path
    are_alike = all(errors[path] <= margin * own_errors.get(path, 0.0) for path in fault.arrays)
    return are_alike and all(_drifts_alike(each, own, tolerance) for each in drifts)


def _drifts_alike(drift: Drift, own: Verdict, tolerance: float) -> bool:
    standards = {each.path: each for each in own.drifts}
    standard = standards.get(drift.path, Drift(drift.path))
    # An own step that never computes in 16 bits cannot say how much noise they bring.
    if standards and drift.scatter > max(tolerance, LARGE_ERROR_MARGIN * standard.error):
        return False
    # The errors in one array often have one source, so they may all lean the same way.
    slack = tolerance if drift.path is None else tolerance + standard.error
    low, high = sorted([0.0, LARGE_ERROR_MARGIN * standard.bias])
    return not drift.is_significant or low - slack <= drift.bias <= high + slack


def _comparable_error(own: Verdict, fault: Fault, tolerances: Tolerances) -> float:
    if own.fault:
        return own.fault.size
    # Below the tolerance, the fault is that of one small array, which the own function got right.
    is_of_the_whole = fault.size > tolerances.usual.derivative
    return own.rel_error if own.rel_error and is_of_the_whole else 0.0
