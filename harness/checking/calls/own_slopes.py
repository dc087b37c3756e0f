"""Holds a compiled random function's gradient to the slopes of its own value.

No reference can have a compiler's draws. A seed fixes them, though, so the very callable that is
timed can be differenced, in its own dtype.
"""

import math
from typing import NamedTuple

import numpy as np

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.checking.findings import Fault
from gradmark.checking.slopes.directions import generator, norm, rms
from gradmark.checking.tolerances import USUAL_TOLERANCES
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import InputValues, NumpyArray


class Method(NamedTuple):
    step: float  # the share of the value by which a step changes it
    other_step: float
    random_directions: int  # their slopes would drown in float32
    # If the uncompiled error is under the first of a pair, a compiled one over the second is wrong.
    bounds: list[tuple[float, float]]


METHODS = {
    "float64": Method(1e-6, 1e-6 / 16, random_directions=2, bounds=[(1e-8, 1e-5), (0.02, 0.1)]),
    "float32": Method(1e-3, 4e-3, random_directions=0, bounds=[(5e-4, 0.02), (0.02, 0.1)]),
}


def compare(
    compiled: BoundCall, plain: BoundCall, timed: InputValues
) -> tuple[float | None, Fault | None]:
    """The compiled gradient's error, if differences can tell it, and its fault."""
    method = METHODS[compiled.dtype]
    error = _error(compiled, timed, method.step)
    if math.isnan(error):
        return None, None
    if error <= USUAL_TOLERANCES[compiled.dtype].derivative:
        return error, None
    again = _error(compiled, timed, method.other_step)
    if not abs(again - error) < error / 10:  # a step has crossed a kink, or drowned in round-off
        return None, None
    with plain.operation.adapter.parts.draws.holding():
        plain_error = _error(plain, timed, method.step)
    if any(plain_error < right and error > wrong for right, wrong in method.bounds):
        diagnostic = Diagnostic("off-once-compiled", error=error)
        return error, Fault(diagnostic, size=error, rel_error=error, has_cause=True)
    # Where both are off, the function may stop a gradient on purpose.
    return (error if plain_error < error / 10 else None), None


def _error(bound: BoundCall, timed: InputValues, share: float) -> float:
    """Over steps that each change the value by about that share. NaN if there is no slope."""

    def at(point: InputValues) -> tuple[float, list[NumpyArray]]:
        bound.move_to(point)
        bound.operation.adapter.parts.draws.restart()
        outcome = bound.operation.read(bound.call())
        assert outcome.value is not None
        return float(outcome.value.item()), outcome.derivative or []

    def value_after(move: list[NumpyArray], factor: float) -> float:
        pairs = zip(timed.variables, move, strict=True)
        return at(timed.with_variables([x + factor * each for x, each in pairs]))[0]

    try:
        value, gradient = at(timed)
        gradient = [*map(np.copy, gradient)]
        change, size = share * abs(value), math.hypot(*map(norm, gradient))
        if not (change and size):
            return math.nan
        claimed, true, length = [], [], change / size
        for number in range(1 + METHODS[bound.dtype].random_directions):
            move = _random(gradient, number) if number else [each / size for each in gradient]
            claimed.append(sum(np.vdot(g, v).real for g, v in zip(gradient, move, strict=True)))
            true.append((value_after(move, length) - value_after(move, -length)) / (2 * length))
        slope = rms(np.array(true))
        return rms(np.subtract(claimed, true)) / slope if slope else math.nan
    except (ArithmeticError, RuntimeError, ValueError):  # a step has left the function's domain
        return math.nan
    finally:
        bound.move_to(timed)


def _random(like: list[NumpyArray], seed: int) -> list[NumpyArray]:
    """A gradient that lacks some entries still has the right slope along itself."""
    return [generator(at, seed).normal(size=each.shape) for at, each in enumerate(like)]
