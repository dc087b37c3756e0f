"""Gives the verdict on one result, by taking it through the probes that its operator needs."""

from dataclasses import replace
from functools import partial

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.derivative import probes
from gradmark.checking.derivative.subject import JudgedResult, Unsettled
from gradmark.checking.findings import Measured, Note, ProvisionalFault, run_probes
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.reference.points import Points
from gradmark.checking.slopes.directions import rms
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic


def judge(outcome: Outcome, points: Points, number: int, tolerances: Tolerances) -> Verdict:
    point = points.get(number)
    assert point
    verdict = _in_its_true_precision(outcome, point, tolerances)
    if point.held.holds_a_librarys_stop and (verdict.fault or verdict.undecided()):
        # A solver may stop a gradient only because it has a derivative rule of its own.
        free = _in_its_true_precision(outcome, point.without_libraries_stops, tolerances)
        is_plainly_right = not (free.fault or free.undecided())
        if is_plainly_right or (free.fault and not verdict.fault):
            verdict = free
    height = rms(points.timed.value)
    has_moved = rms(point.value - points.timed.value) > 100 * tolerances.epsilon * height
    is_all_round_off = height <= 1e3 * tolerances.epsilon
    return replace(
        verdict, value_moved=outcome.value is not None and has_moved and not is_all_round_off
    )


def _in_its_true_precision(outcome: Outcome, point: CheckPoint, tolerances: Tolerances) -> Verdict:
    """A float64 cell whose loss rounds to float32 is held to float32's tolerances."""
    verdict = _judge(outcome, point, tolerances)
    if not (verdict.fault and verdict.fault.is_small and tolerances.dtype == "float64"):
        return verdict
    if not (point.function.was_widened or point.is_rough):
        return verdict
    verdict = _judge(outcome, point, replace(tolerances, dtype="float32"))
    return replace(verdict, notes=(*verdict.notes, Note(Diagnostic("float32-inside"))))


def _judge(outcome: Outcome, point: CheckPoint, tolerances: Tolerances) -> Verdict:
    result = JudgedResult(
        outcome, point, tolerances, partial(_judge_own_gradient, point, tolerances)
    )
    if outcome.derivative is None and outcome.matrix is None:
        found = run_probes(probes.VALUE_ALONE, result)
    elif point.operator.name == "jvp":
        found = run_probes(probes.ALONG_A_TANGENT, result)
    else:
        found = run_probes(probes.DERIVATIVE, result)
    verdict, measured = Verdict.of(found), found.of(Measured)
    # A value that is slightly off explains a derivative that is not a thousand times worse.
    for slight in found.of(ProvisionalFault):
        if (verdict.rel_error or 0.0) <= 1e3 * slight.fault.size:
            verdict = Verdict.against(slight.fault)
    return replace(
        verdict,
        notes=(*point.held.notes, *verdict.notes),
        arrays=sum(each.size > 0 for each in point.variables),
        is_flat=bool(measured) and all(it.is_flat for it in measured) and not found.of(Unsettled),
        fingerprint=() if verdict.fault and verdict.fault.kind == "other" else _fingerprint(result),
    )


def _judge_own_gradient(point: CheckPoint, tolerances: Tolerances) -> Verdict | None:
    outcome = point.function.derivative(point.inputs.widened(), "gradient")
    if outcome is None:
        return None
    return _judge(replace(outcome, value=None), point.of_gradient, tolerances)


def _fingerprint(result: JudgedResult) -> tuple[float, ...]:
    if not result.outcome.numbers or result.point.operator.name == "jvp":
        return ()
    claim = result.claim
    if claim.entries or claim.outputs is not None:  # an estimate
        return ()
    return tuple(float(each.sum()) for each in claim.slopes(result.point.everywhere))
