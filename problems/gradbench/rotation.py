"""Rodrigues' rotation, which `ba` and `ht` share."""

from collections.abc import Sequence

from gradmark.problems.types import Array, Namespace


def rotated(xp: Namespace, axis: Sequence[Array], point: Sequence[Array]) -> list[Array]:
    """Each is three coordinates, which may be arrays. The length of `axis` is the angle."""
    (a, b, c), (x, y, z) = axis, point
    square = a * a + b * b + c * c
    turns = square > 0  # at zero, the formula's limits keep the derivative right
    angle = xp.sqrt(xp.where(turns, square, 1.0))
    cosine = xp.where(turns, xp.cos(angle), 1.0)
    across = xp.where(turns, xp.sin(angle) / angle, 1.0)
    along = (1 - cosine) / (angle * angle) * (a * x + b * y + c * z)
    return [
        cosine * x + across * (b * z - c * y) + along * a,
        cosine * y + across * (c * x - a * z) + along * b,
        cosine * z + across * (a * y - b * x) + along * c,
    ]
