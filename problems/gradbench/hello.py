"""The square of a number. It only tests the protocol, so it is not a built-in problem."""

from gradmark.problems.definition import problem
from gradmark.problems.types import Array, Namespace


@problem(lambda rng: {"x": rng.normal(size=())}, wrt="x", sizes={"tiny": {}})
def hello(xp: Namespace, x: Array) -> Array:
    return x * x


@hello.rule
def by_hand(xp: Namespace, x: Array) -> tuple[Array, Array]:
    return x * x, 2 * x
