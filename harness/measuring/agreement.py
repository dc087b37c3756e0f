"""Cells that have each passed their own check must also agree with each other."""

import math
from collections.abc import Sequence

from gradmark.checking.verdicts import CheckResult
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.race import Race
from gradmark.reports.text.labels import assignments_text

SAME_RESULT = {"float64": 1e-6, "float32": 5e-3, "float16": 0.02, "bfloat16": 0.08}
SAME_SUBGRADIENT = 0.01


def compare_passing_cells(race: Race) -> None:
    for environment in {handle.environment for handle in race.running}:
        handles = [each for each in race.running if each.environment is environment]
        checked = [each for each in handles if each.check.level != "none"]
        for handle in checked:
            _compare_at_kinks(
                handle, [each for each in checked if _choices(each) == _choices(handle)]
            )
        for handle in checked:
            with race.attempt(handle):
                _compare_choices(race, handle, min(checked, key=_distance_from_the_usual))


def _choices(handle: CellHandle) -> dict[str, object]:
    return {name: handle.identity.params[name] for name in handle.planned.problem.choices}


def _distance_from_the_usual(handle: CellHandle) -> tuple[int, bool]:
    """The cell that the others are held to has the default choices, and a whole derivative."""
    defaults = handle.planned.problem.parameters
    changed = sum(value != defaults[name].default for name, value in _choices(handle).items())
    return changed, handle.check.derivative_norm is None


def _compare_choices(race: Race, handle: CellHandle, usual: CellHandle) -> None:
    """Each choice has a reference of its own, and so could compute anything."""
    if _choices(handle) == _choices(usual):
        return
    planned = handle.planned
    tolerance = max(
        SAME_RESULT[handle.precision], SAME_RESULT[usual.precision], 2 * (planned.tolerance or 0.0)
    )
    # A tangent is drawn anew for each layout, and at a kink two right derivatives may differ.
    by_norm = not (planned.operator.seed or handle.check.is_kinked or usual.check.is_kinked)
    digests = {race.reference(each).facts.arrays_digest for each in (handle, usual)}
    difference = _difference(handle.check, usual.check, tolerance, by_norm)
    if by_norm and len(digests) == 1 and _slopes_differ(handle, usual, 100 * tolerance):
        difference = difference or "the derivative points another way than it does"
    if not difference:
        return
    ours, theirs = (assignments_text(_choices(each)) for each in (handle, usual))
    finding = f"with {ours}, {difference} with {theirs}"
    if len(digests) == 1:
        remedy = "fix it, or take the parameter out of choices"
        raise CellError("wrong", f"{finding}. A choice must not change the result: {remedy}")
    handle.ranks_apart = True
    handle.note(f"{finding}, so they are ranked apart: a choice should keep the inputs' values")


def _difference(
    one: CheckResult, usual: CheckResult, tolerance: float, by_norm: bool
) -> str | None:
    """A choice may rearrange or pad the arrays, which changes neither the value nor the norm."""
    pairs = [("the value", one.value, usual.value)]
    pairs += [("the derivative's norm", one.derivative_norm, usual.derivative_norm)] * by_norm
    cancelled = 1e-3 * tolerance * max(abs(usual.value or 0.0), usual.derivative_norm or 0.0)
    for what, got, expected in pairs:
        if got is None or expected is None:
            continue
        if not math.isclose(got, expected, rel_tol=tolerance, abs_tol=cancelled):
            return f"{what} is {got:.9g}, but it is {expected:.9g}"
    return None


def _slopes_differ(one: CellHandle, other: CellHandle, tolerance: float) -> bool:
    """A slower function has fewer directions, but they are the same ones."""
    pairs = list(zip(one.check.fingerprint, other.check.fingerprint, strict=False))
    if not (pairs and one.check.has_slopes and other.check.has_slopes):
        return False  # a derivative of zero is all round-off
    ours, theirs = zip(*pairs, strict=True)
    return math.dist(ours, theirs) > tolerance * max(math.hypot(*ours), math.hypot(*theirs))


def _compare_at_kinks(handle: CellHandle, peers: Sequence[CellHandle]) -> None:
    ours = handle.check.fingerprint
    for theirs in (each.check.fingerprint for each in peers if handle.check.is_kinked):
        size = max(math.hypot(*ours), math.hypot(*theirs))
        if len(ours) == len(theirs) and math.dist(ours, theirs) > SAME_SUBGRADIENT * size:
            handle.note(
                "the cells that pass disagree: they take different subgradients at the kink"
            )
