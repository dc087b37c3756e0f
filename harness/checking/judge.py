"""Whether one result agrees with the reference at one check point."""

from dataclasses import replace

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking import causes, directions, kinks
from gradmark.checking.arrays import ArrayJudge, ArraysVerdict
from gradmark.checking.budget import Budget
from gradmark.checking.check_point import CheckPoint
from gradmark.checking.claims import Claim
from gradmark.checking.comparison import Comparison, Tolerances
from gradmark.checking.differences import Slopes
from gradmark.checking.directions import norm, rms
from gradmark.checking.verdicts import Fault, Verdict
from gradmark.problems.inputs.values import NumpyArray

MAX_OUTPUT_DOUBT = 1e-5
SINGLE_INSIDE = "the loss rounds to float32 inside, so it is held to float32's tolerances"


def judge(outcome: Outcome, point: CheckPoint, tolerances: Tolerances, budget_s: float) -> Verdict:
    verdict = _judge(outcome, point, tolerances, budget_s)
    if not (verdict.fault and verdict.fault.is_small and tolerances.dtype == "float64"):
        return verdict
    if not (point.function.was_widened or point.is_rough):
        return verdict
    verdict = _judge(outcome, point, replace(tolerances, dtype="float32"), budget_s)
    return replace(verdict, notes=[*verdict.notes, SINGLE_INSIDE])


def summed_up(value: NumpyArray) -> float:
    """A scalar itself, and a vector's 2-norm."""
    return float(value.item()) if value.size == 1 else norm(value)


def _judge(outcome: Outcome, point: CheckPoint, tolerances: Tolerances, budget_s: float) -> Verdict:
    budget, error, fault = point.budget(budget_s), None, None
    if outcome.value is not None:
        error, fault = _judge_value(outcome.value, point, tolerances, budget)
    if (outcome.derivative is None and outcome.matrix is None) or (fault and not fault.is_small):
        return Verdict(fault, error=error)

    fingerprint: list[float] = []
    if point.operator.name == "jvp" and outcome.derivative:
        found = _judge_jvp(outcome.derivative[0].ravel(), point, tolerances, budget)
    else:
        claim = point.claim_of(outcome)
        if point.operator.order == 2:
            found = _judge_second_derivative(claim, point, tolerances, budget_s)
        else:
            found = ArrayJudge(point, claim, tolerances, budget).judge()
        if not found.fault and claim.output_count > 1:
            found.fault = _small_output_fault(point, claim, tolerances, budget)
        if not claim.entries and claim.outputs is None:
            fingerprint = [float(claim.along(each).sum()) for each in point.everywhere()]
    if fault and not (found.fault and (found.error or 0) > 1e3 * (error or 0)):
        return Verdict(fault, error=error)

    def names(variables: list[int]) -> list[str]:
        return [point.names[at] for at in sorted(variables)]

    return Verdict(
        found.fault,
        found.kink_fault,
        found.error,
        arrays=sum(each.size > 0 for each in point.variables),
        flat=found.flat,
        by_ad=names(found.by_ad),
        kinked=names(found.kinked),
        unjudged=names(found.unjudged),
        has_unjudged_rule=bool(found.unjudged_rule),
        fingerprint=fingerprint,
    )


def _judge_value(
    value: NumpyArray, point: CheckPoint, tolerances: Tolerances, budget: Budget
) -> tuple[float | None, Fault | None]:
    true = point.value
    if value.shape != true.shape and (value.size, true.size) != (1, 1):
        wanted = "one number" if true.size == 1 else f"the shape {true.shape}"
        return None, Fault(f"the value has shape {value.shape}: return {wanted}")
    size, miss = rms(true), rms(value.ravel() - true.ravel())
    error, allowed = miss / size if size else None, tolerances.value * size
    # Terms that cancel leave a value far smaller than its round-off. Their slopes tell their size.
    if miss > allowed and (slopes := point.value_slopes(budget)):
        allowed += tolerances.derivative * slopes.size + tolerances.round_off(slopes)
    if miss <= allowed:
        return error, None
    how = f"is {summed_up(value):.9g}, but the problem's own function gives {summed_up(true):.9g}"
    if value.size > 1:
        how = f"is off by {miss:.2g} an entry, against the problem's own function"
    solvers = error if error and error < 1e-3 else None
    return error, Fault(f"the value {how}", "value", error or 1.0, solvers)


def _judge_second_derivative(
    claim: Claim, point: CheckPoint, tolerances: Tolerances, budget_s: float
) -> ArraysVerdict:
    """What rests on the definition's gradient is no better than that gradient."""
    changes = point.gradient_changes(point.budget(budget_s / 8))
    gradient = None
    if changes:
        gradient = _judge_own_gradient(point, tolerances, budget_s)
    if gradient and not gradient.fault:
        found = ArrayJudge(point, claim, tolerances, point.budget(budget_s), changes).judge()
        return replace(
            found,
            by_ad=[*{*found.by_ad, *gradient.by_ad}],
            kinked=[*{*found.kinked, *gradient.kinked}],
            unjudged=[*{*found.unjudged, *gradient.unjudged}],
            unjudged_rule=[*{*found.unjudged_rule, *gradient.unjudged_rule}],
        )
    found = ArrayJudge(point, claim, tolerances, point.budget(budget_s)).judge()
    if found.fault or not (found.by_ad or found.unjudged):
        return found
    gradient = gradient or _judge_own_gradient(point, tolerances, budget_s)
    if gradient and gradient.fault and _is_the_definitions(claim, point, tolerances):
        text = f"the {point.operator.noun} comes from a wrong gradient: {gradient.fault.text}"
        return replace(found, fault=replace(gradient.fault, text=text), error=None)
    return found


def _judge_own_gradient(
    point: CheckPoint, tolerances: Tolerances, budget_s: float
) -> ArraysVerdict | None:
    outcome = point.function.derivative(point.point.widened(), "gradient")
    if outcome is None:
        return None
    first = point.of_gradient
    return ArrayJudge(first, first.claim_of(outcome), tolerances, first.budget(budget_s)).judge()


def _is_the_definitions(claim: Claim, point: CheckPoint, tolerances: Tolerances) -> bool:
    """Whether it is what AD of the problem's own function gives."""
    along = point.directions(dict.fromkeys(claim.variables, 1.0), "rms", claim)
    if (by_ad := point.slopes_by_ad(along)) is None:
        return False
    miss = rms(np.array([*map(claim.along, along)]) - by_ad.values)
    return miss < tolerances.derivative * by_ad.size + by_ad.error


def _judge_jvp(
    claimed: NumpyArray, point: CheckPoint, tolerances: Tolerances, budget: Budget
) -> ArraysVerdict:
    """Random directions beside the tangent tell the slopes' size, which may cancel along it."""
    everything, subject = [*range(len(point.names))], f"the {point.operator.noun}"

    def compare(length: float, by_ad: bool = False) -> Comparison | None:
        along = [directions.along(point.point.seeds, length), *point.everywhere()[:2]]
        slopes = point.slopes_by_ad(along) if by_ad else point.slopes(along, budget, length)
        if slopes is None:
            return None
        size, true = slopes.size, slopes.values[:1]
        limit = tolerances.derivative * size
        return Comparison(
            along, slopes, length * claimed[None], true, tolerances, limit, size, size
        )

    found, comparison = ArraysVerdict(flat=False), compare(point.tangent_length)
    if comparison and comparison.slopes.kinked:
        found.kinked, slopes = everything, comparison.slopes
        got, middle, jump = comparison.claimed[0], slopes.values[0], slopes.jump[0]
        beyond = kinks.excess(got, middle, jump, max(slopes.error, comparison.limit))
        if len(claimed) > 1 and beyond.any() and not point.function.may_sort_ties:
            at, length = beyond.argmax(), point.tangent_length
            text = kinks.outside(
                got[at] / length, middle[at] / length, jump[at] / length, f"for output {at}"
            )
            found.kink_fault = Fault(f"{subject} {text}", "derivative")
        return found
    if not (comparison and (comparison.confirms or comparison.fails) and comparison.error):
        unit = compare(1.0)
        comparison = unit if unit and unit.slopes.decisive else comparison
    if not (comparison and (comparison.confirms or comparison.fails)):
        if point.function.has_own_rule:
            is_near = comparison is not None and comparison.rules_out_a_gross_error
            return replace(found, unjudged=everything, unjudged_rule=[] if is_near else everything)
        comparison = compare(point.tangent_length, by_ad=True)
        if not (comparison and (comparison.confirms or comparison.fails)):
            return replace(found, unjudged=everything)
        found.by_ad = everything
    is_unseen = comparison.slopes.flat and comparison.confirms and claimed.any()
    if is_unseen and point.function.has_own_rule:
        by_ad = compare(point.tangent_length, by_ad=True)
        if by_ad and by_ad.slopes.decisive:  # it is no round-off, but too small a slope to see
            return replace(found, unjudged=everything, unjudged_rule=everything)
    found.flat = comparison.slopes.flat
    found.error = None if found.flat else comparison.miss / (comparison.whole or 1.0)
    if comparison.fails:
        found.fault = causes.fault(subject, comparison, causes.factor(comparison), found.error or 0)
    else:
        found.fault = _output_fault(point, comparison.claimed, comparison.slopes, tolerances, None)
    return found


def _small_output_fault(
    point: CheckPoint, claim: Claim, tolerances: Tolerances, budget: Budget
) -> Fault | None:
    weights = dict.fromkeys(claim.variables, 1.0)
    if any(map(point.function.assumes_symmetry, weights)):
        return None
    along = point.directions(weights, "rms", claim)
    slopes = point.slopes(along, budget, point.key(weights, "rms", claim))
    claimed = np.array([*map(claim.along, along)])
    return _output_fault(point, claimed, slopes, tolerances, claim.outputs) if slopes else None


def _output_fault(
    point: CheckPoint,
    claimed: NumpyArray,
    slopes: Slopes,
    tolerances: Tolerances,
    outputs: NumpyArray | None,
) -> Fault | None:
    """A small output's derivative can be quite wrong, and yet vanish in the whole's norm."""
    if (sharp := slopes.by_output) is None:
        return None
    outputs = np.arange(len(sharp.doubts)) if outputs is None else outputs
    misses = np.abs(claimed - sharp.values[: len(claimed), outputs]).max(axis=0)
    sizes = np.abs(sharp.values).max(axis=0)[outputs]
    wrong = (sharp.doubts[outputs] < MAX_OUTPUT_DOUBT * sizes) & (misses > tolerances.part * sizes)
    if not wrong.any():
        return None
    at, operator = int(np.argmax(wrong)), point.operator
    subject = (
        "the gradient of example" if operator.is_per_example else f"the {operator.noun} of output"
    )
    return Fault(
        f"{subject} {outputs[at]} is off by {misses[at] / sizes[at]:.2g} of its own size",
        "derivative",
        float(misses[at] / max(slopes.size, misses[at])),
    )
