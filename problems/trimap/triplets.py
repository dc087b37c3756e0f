"""TriMap's triplets and their weights, as version 1.2 of the authors' package draws them."""

import numpy as np
from numpy.random import Generator
from sklearn.neighbors import NearestNeighbors

from gradmark.problems.inputs.values import NumpyArray

MAX_COLUMNS = 100
EXTRA_NEIGHBOURS = 50
SCALE_NEIGHBOURS = slice(2, 5)  # the 3rd, 4th and 5th others
RANDOM_WEIGHT = 0.1
PAIRS_AT_ONCE = 1 << 14


def fewest_points(inliers: int) -> int:
    """A point needs its inliers and one outlier, and five others to have a scale."""
    return 1 + max(inliers + 1, SCALE_NEIGHBOURS.stop)


def normalise(points: NumpyArray) -> NumpyArray:
    if points.shape[1] > MAX_COLUMNS:
        return _project(points, MAX_COLUMNS)
    scaled = (points - points.min()) / (np.ptp(points) or 1.0)
    return np.asarray(scaled - scaled.mean(axis=0))


def principal_scores(rng: Generator, points: NumpyArray, dim: int) -> NumpyArray:
    """The first `dim` PCA scores; axes beyond the data's own are filled with small noise."""
    scores = _project(points, dim)
    noise = rng.normal(scale=0.01, size=(len(points), dim - scores.shape[1]))
    return np.hstack([scores, noise])


def draw(
    rng: Generator, points: NumpyArray, inliers: int, outliers: int, random: int
) -> tuple[NumpyArray, NumpyArray]:
    """Triplets as a 3 × T array of (i, j, k), and their T weights."""
    n = len(points)
    search = NearestNeighbors(n_neighbors=min(n - 1, inliers + EXTRA_NEIGHBOURS - 1))
    distances, others = search.fit(points).kneighbors()
    scale = np.maximum(distances[:, SCALE_NEIGHBOURS].mean(axis=1), 1e-10)
    order = np.argsort(distances**2 / scale[others], axis=1, kind="stable")
    nearest = np.take_along_axis(others, order[:, :inliers], axis=1)

    neighbourly = _neighbour_triplets(rng, nearest, outliers)
    arbitrary = _random_triplets(rng, n, random)
    margins = _margins(points, scale, arbitrary)
    arbitrary[1:] = np.where(margins < 0, arbitrary[:0:-1], arbitrary[1:])

    raw = np.concatenate([_margins(points, scale, neighbourly), RANDOM_WEIGHT * np.abs(margins)])
    return np.hstack([neighbourly, arbitrary]), 2 * (np.sqrt(1 + raw - raw.min()) - 1)


def _project(points: NumpyArray, columns: int) -> NumpyArray:
    centred = points - points.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False).Vh[:columns]
    # LAPACK builds disagree on the signs, and the inputs should not depend on the build.
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1))
    return np.asarray(centred @ (signs * axes).T)


def _neighbour_triplets(rng: Generator, nearest: NumpyArray, outliers: int) -> NumpyArray:
    n, inliers = nearest.shape
    closest_first = np.column_stack([np.arange(n), nearest])
    k = np.stack(
        [_draw_avoiding(rng, n, closest_first[:, : rank + 2], outliers) for rank in range(inliers)],
        axis=1,
    )
    columns = np.broadcast_arrays(np.arange(n)[:, None, None], nearest[:, :, None], k)
    return np.stack(columns).reshape(3, -1)


def _random_triplets(rng: Generator, n: int, count: int) -> NumpyArray:
    i = np.repeat(np.arange(n), count)
    j = (i + rng.integers(1, n, size=len(i))) % n
    k = _draw_avoiding(rng, n, np.column_stack([i, j]), 1)[:, 0]
    return np.stack([i, j, k])


def _draw_avoiding(rng: Generator, n: int, banned: NumpyArray, count: int) -> NumpyArray:
    """For each row of `banned`, `count` uniform draws of the points that are not in it."""
    drawn = rng.integers(n - banned.shape[1], size=(len(banned), count))
    for skipped in np.sort(banned, axis=1).T:
        drawn += drawn >= skipped[:, None]
    return drawn


def _margins(points: NumpyArray, scale: NumpyArray, triplets: NumpyArray) -> NumpyArray:
    """How much farther k is from i than j is, in scaled squared distance."""
    margins = np.empty(triplets.shape[1])
    for start in range(0, len(margins), PAIRS_AT_ONCE):
        block = slice(start, start + PAIRS_AT_ONCE)
        i, others = triplets[0, block], triplets[1:, block]
        squared = np.square(points[i] - points[others]).sum(axis=-1)
        to_j, to_k = squared / (scale[i] * scale[others])
        margins[block] = to_k - to_j
    return margins
