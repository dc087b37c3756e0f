"""A determinant by expansion in minors, from cmpad. Its time and memory grow as a factorial."""

from numpy.random import Generator

from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import ProblemError, require_at_least
from gradmark.problems.types import Array, Namespace

MAX_ROWS = 12  # with one more, the minors of two rows alone fill 100 GB


def inputs(rng: Generator, n: int = 7) -> Inputs:
    require_at_least(1, n=n)
    if n > MAX_ROWS:
        raise ProblemError(Diagnostic("too-many-minors", n=n, most=MAX_ROWS))
    return {"matrix": rng.normal(size=(n, n))}


def _determinants(xp: Namespace, matrices: Array) -> Array:
    """Of the matrices that lie along the last axis. A minor that recurs is expanded again."""
    size, _, count = matrices.shape
    if size == 1:
        return matrices[0, 0]
    kept, dropped = xp.arange(size - 1)[:, None], xp.arange(size)
    columns = xp.where(kept < dropped, kept, kept + 1)
    minors = xp.reshape(xp.take(matrices[1:], columns, axis=1), (size - 1, size - 1, size * count))
    terms = matrices[0] * xp.reshape(_determinants(xp, minors), (size, count))
    return xp.sum(terms[::2], axis=0) - xp.sum(terms[1::2], axis=0)


@problem(inputs, wrt="matrix", sizes={"tiny": {"n": 3}, "large": {"n": 10}})
def det(xp: Namespace, matrix: Array) -> Array:
    """A determinant, expanded along the first row of each minor."""
    return _determinants(xp, matrix[:, :, None])[0]
