"""Linear least squares, from cmpad: a polynomial is fitted to the sign function on [−1, 1]."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace


def inputs(rng: Generator, n: int = 1024, m: int = 128) -> Inputs:
    require_at_least(2, n=n)
    require_at_least(1, m=m)
    return {"x": rng.normal(size=m), "n": n}


def _grid(xp: Namespace, n: int) -> Array:
    """The subtraction comes first, so that the middle point is exactly zero and has no sign."""
    return (2 * xp.arange(float(n)) - (n - 1)) / (n - 1)


def _powers(xp: Namespace, t: Array, count: int) -> Array:
    """Row j is t to the power j. Each entry takes one product, as in a running product."""
    powers, next_power = xp.ones_like(t)[None], t
    while len(powers) < count:
        powers = xp.concatenate([powers, powers[: count - len(powers)] * next_power])
        next_power = next_power * next_power
    return powers


@problem(inputs, wrt="x", sizes={"tiny": {"n": 7, "m": 3}, "large": {"n": 16_392}})
def llsq(xp: Namespace, x: Array, n: int) -> Array:
    """Half the squared error of a polynomial against the sign function, for its coefficients."""
    t = _grid(xp, n)
    errors = x @ _powers(xp, t, len(x)) - xp.sign(t)
    return xp.sum(errors * errors) / 2


@llsq.rule
def by_hand(xp: Namespace, x: Array, n: int) -> tuple[Array, Array]:
    t = _grid(xp, n)
    powers = _powers(xp, t, len(x))
    errors = x @ powers - xp.sign(t)
    return xp.sum(errors * errors) / 2, powers @ errors
