"""The cost of k-means, which Newton's method minimises (Bottou and Bengio)."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace


def inputs(rng: Generator, n: int = 1000, k: int = 10, d: int = 8) -> Inputs:
    require_at_least(1, k=k, d=d)
    require_at_least(k, n=n)
    centroids = rng.normal(size=(k, d))
    own = centroids[[at % k for at in range(n)]]  # so that no cluster is empty
    return {"centroids": centroids, "points": own + 0.1 * rng.normal(size=(n, d))}


@problem(
    inputs,
    wrt="centroids",
    sizes={"tiny": {"n": 8, "k": 3, "d": 2}, "large": {"n": 10_000, "k": 1000, "d": 16}},
    op="hvp",
)
def kmeans(xp: Namespace, centroids: Array, points: Array) -> Array:
    """The sum of the squared distances from each point to its nearest centroid."""
    # |p − c|² = |p|² + |c|² − 2 p·c, and the first term is the same for every centroid.
    rest = xp.sum(centroids * centroids, axis=1)[:, None] - (2 * centroids) @ points.T
    return xp.sum(points * points) + xp.sum(xp.min(rest, axis=0))
