"""The whole check of one cell in this process, with no workers."""

import math

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.checking.calls.examining import examine
from gradmark.checking.cell.course import first_check
from gradmark.checking.cell.subject import Traits
from gradmark.checking.derivative.judge import judge
from gradmark.checking.reference import budget
from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.points import Points
from gradmark.checking.tolerances import Tolerances
from gradmark.problems.definition import Implementation
from gradmark.problems.operators import OPERATORS


class Result:
    """A `CheckResult` in the command's words."""

    def __init__(self, result):
        self.level, self.rel_error = result.level, result.rel_error
        self.derivative_norm = result.derivative_norm
        self.fault = result.failure.cause.words("command") if result.failure else None
        self.notes = [note.words("command") for note in result.notes]


class LocalCell:
    def __init__(self, points, implementation, backend):
        timed, op = points.timed.inputs, points.timed.operator.name
        settings = Settings(BACKENDS[backend], timed.variables[0].real.dtype.name)
        self.traits = Traits(Tolerances(settings.dtype), is_rule=implementation.kind == "rule")
        self._points, self._outcomes = points, {}
        operation = make_operation(load_adapter(settings), implementation, timed, op)
        self._bound = BoundCall(operation, timed)
        self.first_calls = [self.call(0)]

    def call(self, number):
        point = self._points.get(number)
        if point is None:
            return None
        self._bound.move_to(point.inputs)
        call, outcome = examine(self._bound, self._bound.call(), point.inputs, number)
        self._outcomes[call.digest] = outcome
        return call

    def judge(self, call):
        outcome = self._outcomes[call.digest]
        return judge(outcome, self._points, call.point, self.traits.tolerances)

    def suspects(self, not_finite=False):
        return None

    def is_right_in_float64(self):
        return False


def treat_inputs_as(size, monkeypatch):
    """Whatever their real size, they get the allowance of "small" or of "large" inputs."""
    allowance = budget.ALLOWANCES[{"small": 0, "large": -2}[size]]
    monkeypatch.setattr(budget, "ALLOWANCES", [allowance._replace(max_numbers=math.inf)])


def reference(function, op, timed, reseeded):
    """`function` is the problem's own, written with `xp`."""
    plain = load_adapter(Settings(BACKENDS["numpy-rule"]))
    definition = ReferenceFunction(plain, Implementation("f", function, "variant"), timed)
    return Points(definition, OPERATORS[op], timed, lambda: reseeded)


def check_against(points, implementation, backend="numpy-rule"):
    return Result(first_check(LocalCell(points, implementation, backend)))


def check(function, implementation, op, timed, reseeded, backend="numpy-rule"):
    return check_against(reference(function, op, timed, reseeded), implementation, backend)
