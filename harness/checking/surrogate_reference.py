"""The check of a function with surrogate rules, which depart from the derivative on purpose.

It has two parts. With a smooth stand-in for each surrogate, the function's own AD must agree with
finite differences, which checks all that lies around them. A cell must then agree with that AD,
with the surrogates in force.
"""

import math
from dataclasses import replace

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.operation import Outcome
from gradmark.checking import directions, reasons
from gradmark.checking.check_point import CheckPoint
from gradmark.checking.claims import Claim
from gradmark.checking.comparison import Tolerances
from gradmark.checking.directions import rms
from gradmark.checking.reference import Reference
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.surrogates import Surrogates
from gradmark.checking.verdicts import Fault, Verdict
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import OPERATORS, Operator

NEGLIGIBLE = 100  # times the dtype's epsilon; so small a part of the whole may be all round-off
NO_DERIVATIVE = "with its surrogate rules, the problem's own function has no finite derivative"


class SurrogateReference:
    def __init__(
        self,
        surrogates: Surrogates,
        definition: Implementation,
        adapters: tuple[Adapter, Adapter],
        operator: Operator,
        timed: InputValues,
        budget_s: float,
    ) -> None:
        """The first adapter is for differences. The second has every custom rule in force."""
        self._surrogates, self._definition, self._adapters = surrogates, definition, adapters
        self._with_rules = ReferenceFunction(adapters[1], definition, timed)
        self._operator, self._timed, self._budget_s = operator, timed, budget_s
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
        verdict = _compare(outcome, *self._meant[number], tolerances)
        if around.fault and verdict.fault:  # it may be right where the own function is not
            raise CellError("error", f"in the problem's own function, {around.fault.text}")
        if around.fault:
            return around
        if verdict.fault:
            return replace(verdict, meant_rules=around.meant_rules)
        errors = [each for each in (verdict.error, around.error) if each is not None]
        return replace(around, error=max(errors, default=None), notes=[self._surrogates.note])

    def _meant_at(self, inputs: InputValues) -> tuple[CheckPoint, Claim]:
        point = CheckPoint(self._with_rules, self._operator, inputs, is_timed=True)
        outcome = self._with_rules.derivative(inputs.widened(), _in_reverse(self._operator).name)
        if outcome is None:
            raise CellError("error", NO_DERIVATIVE)
        return point, point.claim_of(outcome)

    def _judge_around(self, tolerance: float | None) -> Verdict:
        operator, every_rule = _in_reverse(self._operator), self._with_rules.own_rules()
        with self._surrogates.standing_in(*self._adapters):
            outcome = self._with_rules.derivative(self._timed.widened(), operator.name)
            if outcome is None:
                doubt = "what lies around its surrogate rules could not be checked"
                return Verdict(doubts=[doubt], has_unjudged_rule=self._surrogates.has_other_rules)
            other_rules = self._with_rules.own_rules()
            function = ReferenceFunction(self._adapters[0], self._definition, self._timed)
            reference = Reference(function, operator, self._timed, lambda: None, self._budget_s)
            verdict = reference.judge(outcome, 0, Tolerances("float64", tolerance))
        meant = [place for place in every_rule if place not in other_rules]
        if fault := verdict.fault:
            text = f"apart from its surrogate rules, {fault.text}"
            fault = replace(fault, text=text, has_cause=True)
            return Verdict(fault, error=verdict.error, meant_rules=meant)
        return Verdict(
            error=verdict.error,
            kink_fault=verdict.kink_fault,
            has_unjudged_rule=verdict.has_unjudged_rule,
            meant_rules=meant,
            doubts=reasons.doubts_of([verdict]),
        )


def _compare(outcome: Outcome, point: CheckPoint, meant: Claim, tolerances: Tolerances) -> Verdict:
    """The derivative as a whole, and then each array against its own size."""
    subject, slopes = f"the {point.operator.noun}", _slopes_by_array(outcome, point, meant)
    whole = math.hypot(*(rms(true) for _, true in slopes.values()))
    misses = {name: rms(claimed - true) for name, (claimed, true) in slopes.items()}
    if not whole:
        text = f"{subject} is not zero, but that of the problem's own function is"
        return Verdict(Fault(text, "derivative") if any(misses.values()) else None)
    error = math.hypot(*misses.values()) / whole
    floor = NEGLIGIBLE * tolerances.epsilon * whole
    parts = {name: misses[name] / max(rms(true), floor) for name, (_, true) in slopes.items()}
    off = [name for name in slopes if misses[name] > floor and parts[name] > tolerances.part]
    if error <= tolerances.derivative and not off:
        return Verdict(error=error)
    worst = max(off or slopes, key=misses.__getitem__)
    if len(slopes) > 1:
        subject += f" of {worst}"
    text = (
        f"{subject} is off by {parts[worst]:.2g} of its size, against that of the problem's own "
        f"function with its surrogate rules"
    )
    return Verdict(Fault(text, "derivative", error), error=error)


def _slopes_by_array(
    outcome: Outcome, point: CheckPoint, meant: Claim
) -> dict[str, tuple[NumpyArray, NumpyArray]]:
    """Those that the outcome claims, and those that are meant."""
    if point.operator.name == "jvp" and outcome.derivative:
        along_the_tangent = meant.along(directions.along(point.point.seeds, 1.0))
        return {"": (outcome.derivative[0].ravel(), along_the_tangent)}
    claim, slopes = point.claim_of(outcome), {}
    for variable in claim.variables:
        along = point.directions({variable: 1.0}, "unit", claim)
        true = claim.covered(np.array([*map(meant.along, along)]))
        slopes[point.names[variable]] = np.array([*map(claim.along, along)]), true
    return slopes


def _in_reverse(operator: Operator) -> Operator:
    """The operator whose result gives all the slopes that this one is checked by."""
    return OPERATORS[{"hessian": "hvp", "jvp": "jacobian"}.get(operator.name, operator.name)]
