"""ADBench's hand tracking: a skeleton is posed, and its skin is compared with measured points."""

from typing import Any

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.gradbench.rotation import rotated
from gradmark.problems.types import Array, Namespace

FINGERS = 5
POSE_SIZE = 6 + 4 * FINGERS  # the hand's rotation and translation, then four angles a finger
MIN_BONES = 1 + 4 * FINGERS  # the wrist, then four bones a finger; any others do not turn

Hand = dict[str, Any]


def inputs(rng: Generator, n: int = 100, vertices: int = 544) -> Inputs:
    require_at_least(1, n=n)
    require_at_least(3, vertices=vertices)
    corners = np.arange(vertices)[:, None] + np.arange(3)
    return {
        "theta": rng.normal(size=POSE_SIZE) / 2,
        "us": rng.dirichlet(np.ones(3), size=n)[:, :2],
        "hand": _hand(rng, vertices),
        "triangles": corners % vertices,
        "correspondences": rng.integers(vertices, size=n),
        "points": rng.normal(size=(n, 3)),
    }


def _hand(rng: Generator, vertices: int) -> Hand:
    parents = [-1, *(bone - 1 if (bone - 1) % 4 else 0 for bone in range(1, MIN_BONES)), 0]
    relatives = np.tile(np.eye(4), (len(parents), 1, 1))
    relatives[:, :3, 3] = rng.normal(size=(len(parents), 3)) / 4
    return {
        "parents": parents,
        "relatives": relatives,  # at rest, each bone's frame within its parent's
        "inverses": np.linalg.inv(_absolutes(np, relatives, parents)),
        "positions": np.column_stack([rng.normal(size=(vertices, 3)), np.ones(vertices)]),
        "weights": rng.dirichlet(np.ones(len(parents)), size=vertices),
        "is_mirrored": False,
    }


def _absolutes(xp: Namespace, relatives: Array, parents: list[int]) -> Array:
    frames: list[Array] = []
    for bone, parent in enumerate(parents):
        frames.append(relatives[bone] if parent < 0 else frames[parent] @ relatives[bone])
    return xp.stack(frames)


def _joints(xp: Namespace, angles: Array, bones: int) -> Array:
    """Each bone's 4 × 4 rotation: it bends about x, and then spreads about z."""
    knuckle, sideways, middle, tip = xp.unstack(xp.reshape(angles, (FINGERS, 4)), axis=1)
    still = xp.zeros(FINGERS)

    def by_bone(*of_fingers: Array) -> Array:
        inside = xp.reshape(xp.stack(of_fingers, axis=1), (-1,))
        return xp.concatenate([xp.zeros(1), inside, xp.zeros(bones - MIN_BONES)])

    bend, spread = by_bone(still, knuckle, middle, tip), by_bone(still, sideways, still, still)
    cx, sx, cz, sz = xp.cos(bend), xp.sin(bend), xp.cos(spread), xp.sin(spread)
    zero, one = xp.zeros(bones), xp.ones(bones)
    rows = [
        [cz, -sz * cx, sz * sx, zero],
        [sz, cz * cx, -cz * sx, zero],
        [zero, sx, cx, zero],
        [zero, zero, zero, one],
    ]
    return xp.stack([xp.stack(row, axis=1) for row in rows], axis=1)


def skin(xp: Namespace, theta: Array, hand: Hand) -> Array:
    """Where each vertex is in the pose `theta`."""
    bones = len(hand["parents"])
    posed = hand["relatives"] @ _joints(xp, theta[6:], bones)
    moves = _absolutes(xp, posed, hand["parents"]) @ hand["inverses"]
    blended = xp.reshape(hand["weights"] @ xp.reshape(moves[:, :3], (bones, 12)), (-1, 3, 4))
    x, y, z = xp.unstack(xp.sum(blended * hand["positions"][:, None], axis=2), axis=1)
    turned = rotated(xp, xp.unstack(theta[:3]), (-x if hand["is_mirrored"] else x, y, z))
    return xp.stack(turned, axis=1) + theta[3:6]


def vertex_errors(
    xp: Namespace, theta: Array, hand: Hand, correspondences: Array, points: Array
) -> Array:
    """The eval's simple case, where each point corresponds to a vertex and not to a triangle."""
    return points - xp.take(skin(xp, theta, hand), correspondences, axis=0)


@problem(
    inputs,
    wrt=("theta", "us"),
    sizes={"tiny": {"n": 2, "vertices": 5}, "large": {"n": 100_000, "vertices": 10_000}},
    op="jacobian",
)
def ht(
    xp: Namespace, theta: Array, us: Array, hand: Hand, triangles: Array, correspondences: Array,
    points: Array,
) -> Array:  # fmt: skip
    """How far each point is from its place on a hand, for the pose and for those places."""
    vertices = skin(xp, theta, hand)
    corners = xp.unstack(xp.take(triangles, correspondences, axis=0), axis=1)
    a, b, c = (xp.take(vertices, corner, axis=0) for corner in corners)
    u, v = us[:, :1], us[:, 1:]
    return points - (u * a + v * b + (1 - u - v) * c)
