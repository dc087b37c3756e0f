"""The check of a function with surrogate rules, which depart from the derivative on purpose.

It has two parts. With a smooth stand-in for each surrogate, the function's own AD must agree with
finite differences, which checks all that lies around them. A cell must then agree with that AD,
with the surrogates in force.
"""

import math
from dataclasses import replace

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.operation import Outcome
from gradmark.checking.derivative.judge import judge
from gradmark.checking.doubts import doubts_of
from gradmark.checking.findings import Doubt, Fault, Measured
from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.point import CheckPoint, in_reverse
from gradmark.checking.reference.points import Points
from gradmark.checking.slopes import directions
from gradmark.checking.slopes.claims import Claim
from gradmark.checking.slopes.directions import rms
from gradmark.checking.surrogates.named import Surrogates
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import Operator


class SurrogateJudge:
    def __init__(
        self,
        surrogates: Surrogates,
        definition: Implementation,
        adapters: tuple[Adapter, Adapter],
        operator: Operator,
        timed: InputValues,
    ) -> None:
        """The first adapter is for differences. The second has every custom rule in force."""
        self._surrogates, self._definition, self._adapters = surrogates, definition, adapters
        self._with_rules = ReferenceFunction(adapters[1], definition, timed)
        self._operator, self._timed = operator, timed
        self._meant: dict[int, tuple[CheckPoint, Claim]] = {}  # by point
        self._around: dict[float | None, Verdict] = {}  # by the user's tolerance

    def judge(
        self, outcome: Outcome, number: int, inputs: InputValues, tolerances: Tolerances
    ) -> Verdict:
        """Of the derivative alone."""
        if tolerances.given not in self._around:
            self._around[tolerances.given] = self._judge_around(tolerances.given)
        if number not in self._meant:
            self._meant[number] = self._meant_at(inputs)
        around = self._around[tolerances.given]
        found = _compare(outcome, *self._meant[number], tolerances)
        if isinstance(found, Fault):
            if around.fault:  # the cell may be right where the own function is not
                raise CellError("error", around.fault.within("in-the-own-function").diagnostic)
            return replace(Verdict.against(found), meant_rules=around.meant_rules)
        if around.fault:
            return around
        errors = [each for each in (found.rel_error, around.rel_error) if each is not None]
        return replace(around, rel_error=max(errors, default=None), notes=(self._surrogates.note,))

    def _meant_at(self, inputs: InputValues) -> tuple[CheckPoint, Claim]:
        point = CheckPoint(self._with_rules, self._operator, inputs)
        outcome = self._with_rules.derivative(inputs.widened(), in_reverse(self._operator).name)
        if outcome is None:
            raise CellError("error", Diagnostic("surrogates-give-no-derivative"))
        return point, point.claim_of(outcome)

    def _judge_around(self, tolerance: float | None) -> Verdict:
        operator, every_rule = in_reverse(self._operator), self._with_rules.own_rules()
        with self._surrogates.standing_in(*self._adapters):
            outcome = self._with_rules.derivative(self._timed.widened(), operator.name)
            if outcome is None:
                doubt = Doubt(Diagnostic("not-checked-around-surrogates"))
                return Verdict(
                    doubts=(doubt,), has_unjudged_rule=bool(self._surrogates.other_rules)
                )
            other_rules = self._with_rules.own_rules()
            function = ReferenceFunction(self._adapters[0], self._definition, self._timed)
            points = Points(function, operator, self._timed)
            verdict = judge(outcome, points, 0, Tolerances("float64", tolerance))
        meant = tuple(line for line in every_rule if line not in other_rules)
        if verdict.fault:
            fault = replace(verdict.fault.within("apart-from-surrogates"), has_cause=True)
            return replace(Verdict.against(fault), meant_rules=meant)
        return Verdict(
            kink_fault=verdict.kink_fault,
            rel_error=verdict.rel_error,
            doubts=tuple(doubts_of([verdict])),
            has_unjudged_rule=verdict.has_unjudged_rule,
            meant_rules=meant,
        )


def _compare(
    outcome: Outcome, point: CheckPoint, meant: Claim, tolerances: Tolerances
) -> Measured | Fault:
    """The derivative as a whole, and then each array against its own size."""
    noun, slopes = point.operator.noun, _slopes_by_array(outcome, point, meant)
    whole = math.hypot(*(rms(true) for _, true in slopes.values()))
    misses = {name: rms(claimed - true) for name, (claimed, true) in slopes.items()}
    if not any(misses.values()):
        return Measured(0.0 if whole else None)
    if not whole:
        return Fault(Diagnostic("not-zero-as-meant", noun=noun), "derivative")
    error = math.hypot(*misses.values()) / whole
    floor = 100 * tolerances.epsilon * whole  # so small a part of the whole may be all round-off
    parts = {name: misses[name] / max(rms(true), floor) for name, (_, true) in slopes.items()}
    off = [name for name in slopes if misses[name] > floor and parts[name] > tolerances.part]
    if error <= tolerances.derivative and not off:
        return Measured(error)
    worst = max(off or slopes, key=misses.__getitem__)
    subject = Diagnostic("derivative-of", noun=noun, arrays=worst if len(slopes) > 1 else None)
    diagnostic = Diagnostic("not-as-meant", subject=subject, error=parts[worst])
    return Fault(diagnostic, "derivative", error, rel_error=error)


def _slopes_by_array(
    outcome: Outcome, point: CheckPoint, meant: Claim
) -> dict[str, tuple[NumpyArray, NumpyArray]]:
    """Those that the outcome claims, and those that are meant."""
    if point.operator.name == "jvp" and outcome.derivative:
        along_the_tangent = meant.along(directions.along(point.inputs.seeds, 1.0))
        return {"": (outcome.derivative[0].ravel(), along_the_tangent)}
    claim, slopes = point.claim_of(outcome), {}
    for variable in claim.variables:
        along = point.directions({variable: 1.0}, "unit", claim)
        true = claim.covered(meant.slopes(along))
        slopes[point.names[variable]] = claim.slopes(along), true
    return slopes
