"""CasADi's forward and reverse modes."""

from collections.abc import Sequence
from typing import Any

import casadi
from casadi import MX

from gradmark.backends.casadi.array import Symbolic, asarray, is_active
from gradmark.backends.casadi.closures import OPTIONS, Closure, arrays_in, refilled
from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.inputs.trees import Tree


def _inlined(inputs: Sequence[MX], outputs: Sequence[MX], operands: Sequence[MX]) -> list[MX]:
    """It copies the graph. Where two copies have the same operands, `cse` makes them one again."""
    copies: list[MX] = casadi.Function("inlined", inputs, outputs, OPTIONS).call(operands, True)
    return copies


def vjp_with_aux(f: Function, primals: Arrays) -> tuple[Any, PullBack, Any]:
    arrays = [asarray(each) for each in primals]
    closure = Closure(lambda *moved: f(moved), arrays)
    operands = closure.operands(arrays)
    value, aux = closure.results(_inlined(closure.inputs, closure.outputs, operands))

    def pull_back(cotangent: Any) -> Arrays:
        given = [each.column for each in arrays_in(cotangent)]
        seeds = [MX.sym("seed", each.numel()) for each in given]
        outputs, variables = closure.outputs[: len(seeds)], closure.inputs[: len(arrays)]
        [pulled] = casadi.reverse(outputs, variables, [seeds])
        columns = _inlined(closure.inputs + seeds, pulled, closure.operands(arrays) + given)
        return tuple(Symbolic(it, like.shape) for it, like in zip(columns, arrays, strict=True))

    return value, pull_back, aux


def jvp(f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    arrays = [asarray(each) for each in primals]
    closure = Closure(lambda *moved: f(moved), arrays)
    seeds, count = [MX.sym("seed", each.size) for each in arrays], len(closure.outputs)
    [pushed] = casadi.forward(closure.outputs, closure.inputs[: len(arrays)], [seeds])
    operands = closure.operands(arrays) + [asarray(each).column for each in tangents]
    columns = _inlined(closure.inputs + seeds, closure.outputs + pushed, operands)
    return closure.results(columns[:count]), closure.results(columns[count:])


def stop_gradient(x: Tree) -> Tree:
    def stopped(array: Symbolic) -> Symbolic:
        if not is_active(array):
            return array
        # On a symbol, since `stop_diff` would wrap all that its argument is made of.
        entries = MX.sym("x", array.size)
        return array.like(casadi.substitute(casadi.stop_diff(entries, 1), entries, array.column))

    return refilled(x, map(stopped, arrays_in(x)))
