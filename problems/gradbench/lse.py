"""LogSumExp, from its elements and not from a library's function with a rule of its own."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace


def inputs(rng: Generator, n: int = 10_000) -> Inputs:
    require_at_least(1, n=n)
    return {"x": rng.normal(size=n)}


@problem(inputs, wrt="x", sizes={"tiny": {"n": 8}, "large": {"n": 1_280_000}})
def lse(xp: Namespace, x: Array) -> Array:
    """The logarithm of a sum of exponentials, shifted so that none overflows."""
    peak = xp.max(x)
    return peak + xp.log(xp.sum(xp.exp(x - peak)))


@lse.rule
def softmax(xp: Namespace, x: Array) -> tuple[Array, Array]:
    peak = xp.max(x)
    terms = xp.exp(x - peak)
    total = xp.sum(terms)
    return peak + xp.log(total), terms / total
