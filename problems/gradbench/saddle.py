"""The saddle point of |x|² − |y|², by one gradient descent in another (Pearlmutter and Siskind)."""

from numpy.random import Generator

from gradmark.problems.definition import Function, Inputs, problem
from gradmark.problems.errors import ProblemError, require_at_least
from gradmark.problems.gradbench.descent import FIRST_RATE, argmin, outermost_argmin
from gradmark.problems.types import Array, Namespace

MAX_STEPS = 400  # JAX can reverse only a loop with a bound


def inputs(rng: Generator, d: int = 2, rate: float = FIRST_RATE) -> Inputs:
    require_at_least(1, d=d)
    if not FIRST_RATE <= rate <= 1:
        raise ProblemError(f"rate={rate} is out of range: give a number from {FIRST_RATE} to 1")
    return {"x": rng.uniform(1, 2, size=d), "start": rng.uniform(1, 2, size=d), "rate": rate}


def _payoff(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.sum(x * x) - xp.sum(y * y)


def _loss_for_y(xp: Namespace, x: Array) -> Function:
    return lambda y: -_payoff(xp, x, y)


def _peak(xp: Namespace, x: Array, start: Array, rate: float, mode: str) -> Array:
    loss = _loss_for_y(xp, x)
    return _payoff(xp, x, argmin(xp, loss, xp.grad(loss, mode=mode), start, rate, MAX_STEPS))


@problem(inputs, wrt="x", sizes={"tiny": {"rate": 0.4}, "large": {"d": 10_000}}, name="saddle")
def inner_reverse(xp: Namespace, x: Array, start: Array, rate: float) -> Array:
    """The maximum over y of |x|² − |y|², as gradient ascent finds it, for x."""
    return _peak(xp, x, start, rate, "reverse")


saddle = inner_reverse


@saddle.variant
def inner_forward(xp: Namespace, x: Array, start: Array, rate: float) -> Array:
    return _peak(xp, x, start, rate, "forward")


def saddle_point(xp: Namespace, start: Array, outer: str, inner: str) -> Array:
    """x and then y. Every descent begins at `start`."""
    x = outermost_argmin(xp, lambda x: _peak(xp, x, start, FIRST_RATE, inner), start, outer)
    return xp.concatenate([x, outermost_argmin(xp, _loss_for_y(xp, x), start, outer)])
