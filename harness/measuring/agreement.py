"""Cells that have each passed their own check must also agree with each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradmark.checking.result import CheckResult
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.plan.planning import PlannedCell
from gradmark.processes.environment import WorkerEnvironment

SAME_RESULT = {"float64": 1e-6, "float32": 5e-3, "float16": 0.02, "bfloat16": 0.08}
SAME_SUBGRADIENT = 0.01


@dataclass(frozen=True)
class Passed:
    environment: WorkerEnvironment
    planned: PlannedCell
    precision: str  # the least precise dtype that it computes in
    arrays_digest: str | None  # of its inputs
    check: CheckResult

    @property
    def choices(self) -> dict[str, object]:
        return {name: self.planned.identity.params[name] for name in self.planned.problem.choices}

    @property
    def is_kinked(self) -> bool:
        return bool(self.check.verdict.undecided("kink"))

    @property
    def has_slopes(self) -> bool:
        """Whether its fingerprint is more than the round-off of a derivative of zero."""
        return self.check.verdict.rel_error is not None


def compare_passing_cells(cells: Sequence[Passed]) -> list[CheckResult]:
    """For each cell, its check with what the comparison adds to it."""
    checked = [each for each in cells if each.check.level != "none"]
    return [
        _compared(cell, [each for each in checked if each.environment is cell.environment])
        for cell in cells
    ]


def _compared(cell: Passed, peers: Sequence[Passed]) -> CheckResult:
    check = cell.check
    if check.level == "none":
        return check
    alike = [each for each in peers if each.choices == cell.choices]
    if cell.is_kinked and any(_slopes_differ(cell, each, SAME_SUBGRADIENT) for each in alike):
        check = replace(check, notes=(*check.notes, Diagnostic("other-subgradients")))

    # Each choice has a reference of its own, and so could compute anything.
    usual = min(peers, key=_distance_from_the_usual)
    difference = None if cell.choices == usual.choices else _difference(cell, usual)
    if difference is None:
        return check
    if cell.arrays_digest == usual.arrays_digest:
        cause = Diagnostic("choice-changes-result", difference=difference)
        return replace(check, failure=CellError("wrong", cause))
    note = Diagnostic("choice-changes-inputs", difference=difference)
    return replace(check, notes=(*check.notes, note), ranks_apart=True)


def _distance_from_the_usual(cell: Passed) -> tuple[int, bool]:
    """The cell that the others are held to has the default choices, and a whole derivative."""
    defaults = cell.planned.problem.parameters
    changed = sum(value != defaults[name].default for name, value in cell.choices.items())
    return changed, cell.check.derivative_norm is None


def _difference(cell: Passed, usual: Passed) -> Diagnostic | None:
    """A choice may rearrange or pad the arrays, which changes neither the value nor the norm."""
    one, other, given = cell.check, usual.check, cell.planned.tolerance or 0.0
    tolerance = max(SAME_RESULT[cell.precision], SAME_RESULT[usual.precision], 2 * given)
    cancelled = 1e-3 * tolerance * max(abs(other.value or 0.0), other.derivative_norm or 0.0)

    def differ(got: float | None, expected: float | None) -> bool:
        if got is None or expected is None:
            return False
        return not math.isclose(got, expected, rel_tol=tolerance, abs_tol=cancelled)

    ours, theirs = _assignments(cell), _assignments(usual)
    if differ(one.value, other.value):
        return Diagnostic(
            "other-value", ours=ours, theirs=theirs, got=one.value, expected=other.value
        )
    # A tangent is drawn anew for each layout, and at a kink two right derivatives may differ.
    if cell.planned.operator.seed or cell.is_kinked or usual.is_kinked:
        return None
    got, expected = one.derivative_norm, other.derivative_norm
    if differ(got, expected):
        return Diagnostic("other-norm", ours=ours, theirs=theirs, got=got, expected=expected)
    is_comparable = (
        cell.arrays_digest == usual.arrays_digest and cell.has_slopes and usual.has_slopes
    )
    if is_comparable and _slopes_differ(cell, usual, 100 * tolerance):
        return Diagnostic("other-direction", ours=ours, theirs=theirs)
    return None


def _slopes_differ(one: Passed, other: Passed, tolerance: float) -> bool:
    ours, theirs = one.check.verdict.fingerprint, other.check.verdict.fingerprint
    if len(ours) != len(theirs):  # an estimate has none
        return False
    return math.dist(ours, theirs) > tolerance * max(math.hypot(*ours), math.hypot(*theirs))


def _assignments(cell: Passed) -> list[str]:
    return [f"{name}={value}" for name, value in cell.choices.items()]
