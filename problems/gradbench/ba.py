"""ADBench's bundle adjustment: cameras see points, and each observation has a weight."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.gradbench.rotation import rotated
from gradmark.problems.types import Array, Namespace

# A camera is its rotation, its centre, its focal length, its principal point and its distortion.
USUAL_CAMERA = (0, 0, 0, 0, 0, -10, 2, 0, 0, 0.1, 0.01)


def inputs(rng: Generator, n: int = 10, m: int = 100, p: int = 400) -> Inputs:
    require_at_least(1, n=n, m=m, p=p)
    return {
        "cameras": USUAL_CAMERA + 0.1 * rng.normal(size=(n, len(USUAL_CAMERA))),
        "points": rng.normal(size=(m, 3)),
        "weights": rng.uniform(0.5, 1.5, size=p),
        "features": rng.normal(size=(p, 2)),
        "camera_of": rng.integers(n, size=p),
        "point_of": rng.integers(m, size=p),
    }


def reprojection_errors(
    xp: Namespace, cameras: Array, points: Array, weights: Array, features: Array
) -> Array:
    """Every argument has a row for each observation, and so has the result."""
    camera = xp.unstack(cameras, axis=1)
    axis, centre, (focal, u, v, k1, k2) = camera[:3], camera[3:6], camera[6:]
    offset = [each - at for each, at in zip(xp.unstack(points, axis=1), centre, strict=True)]
    x, y, depth = rotated(xp, axis, offset)
    x, y = x / depth, y / depth
    square = x * x + y * y
    scale = focal * (1 + k1 * square + k2 * square * square)
    return weights[:, None] * (xp.stack([scale * x + u, scale * y + v], axis=1) - features)


def weight_errors(weights: Array) -> Array:
    return 1 - weights * weights


@problem(
    inputs,
    wrt=("cameras", "points", "weights"),
    sizes={"tiny": {"n": 2, "m": 3, "p": 4}, "large": {"n": 49, "m": 7776, "p": 31_843}},
    op="jacobian",
)
def ba(
    xp: Namespace, cameras: Array, points: Array, weights: Array, features: Array,
    camera_of: Array, point_of: Array,
) -> Array:  # fmt: skip
    """How far each point's image is from where it was seen, and then each weight from 1."""
    seen = xp.take(cameras, camera_of, axis=0), xp.take(points, point_of, axis=0)
    errors = reprojection_errors(xp, *seen, weights, features)
    return xp.concatenate([xp.reshape(errors, (-1,)), weight_errors(weights)])
