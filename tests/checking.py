"""The whole check of one cell in this process, with no workers."""

from dataclasses import dataclass

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.checking import call_check, policy
from gradmark.checking.comparison import Tolerances
from gradmark.checking.reference import Reference
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.verdicts import CheckResult
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.operators import OPERATORS


@dataclass
class Result(CheckResult):
    fault: str | None = None


class LocalCell:
    is_native, place, tolerance, pattern_doubt = False, "", None, None
    is_definition = is_compiled = False

    def __init__(self, reference, implementation, op, settings):
        self.is_rule, self.dtype = implementation.kind == "rule", settings.dtype
        self._reference, self._outcomes = reference, {}
        timed = reference.inputs(0)
        operation = make_operation(load_adapter(settings), implementation, timed, op)
        self._bound = BoundCall(operation, timed)

    def first_calls(self):
        return [self.call(0)]

    def call(self, point):
        if (inputs := self._reference.inputs(point)) is None:
            return None
        self._bound.move_to(inputs)
        call, outcome = call_check.examine(self._bound, self._bound.call(), inputs, point)
        self._outcomes[call.digest] = outcome
        return call

    def judge(self, call):
        outcome = self._outcomes[call.digest]
        return self._reference.judge(outcome, call.point, Tolerances(self.dtype))

    def suspects(self, not_finite):
        return None

    def is_right_in_float64(self):
        return False


def check(function, implementation, op, timed, reseeded, backend="numpy-rule"):
    """`function` is the problem's own, written with `xp`."""
    plain = load_adapter(Settings(BACKENDS["numpy-rule"]))
    definition = ReferenceFunction(plain, Implementation("f", function, "variant"), timed)
    reference = Reference(definition, OPERATORS[op], timed, lambda: reseeded, budget_s=600)
    settings = Settings(BACKENDS[backend], timed.variables[0].real.dtype.name)
    cell, result = LocalCell(reference, implementation, op, settings), Result()
    result.derivative_norm = cell.call(0).derivative_norm
    try:
        policy.first_check(cell, result)
    except CellError as error:
        result.fault = error.reason
    return result
