"""The functions of the protocol that are more than a problem's value or gradient.

Each takes an adapter, and then the inputs that it names. All of its work is timed.
"""

from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function
from gradmark.problems.gradbench import an_ode, ba, ht, kmeans, particle, saddle
from gradmark.problems.types import Array


def _columns(adapter: Adapter, f: Function, size: int) -> Array:
    """The slopes of `f` at a vector of zeros, along the first axis: a forward pass for each."""
    xp = adapter.xp

    def column(unit: Array) -> Arrays:
        return adapter.jvp(lambda shift: f(shift[0]), (xp.zeros(size),), (unit,))[1:]

    return adapter.batch(column)(xp.eye(size))[0]


def _blocks(adapter: Adapter, f: Function, arrays: Arrays) -> Array:
    """The Jacobian's block for each row, if a row of `f(*arrays)` needs only that row of each.

    One pass then serves every row. The result's axes are the row, the output and the input.
    """
    xp, widths = adapter.xp, [array.shape[1] for array in arrays]
    if adapter.settings.backend.mode == "forward":
        starts = [sum(widths[:at]) for at in range(len(widths))]

        def shifted(shift: Array) -> Array:
            pieces = zip(arrays, starts, widths, strict=True)
            return f(*(array + shift[start : start + width] for array, start, width in pieces))

        return xp.moveaxis(_columns(adapter, shifted, sum(widths)), 0, -1)
    value, pull_back = adapter.vjp(lambda moved: f(*moved), arrays)
    cotangents = [xp.broadcast_to(unit, value.shape) for unit in xp.eye(value.shape[1])]
    return xp.stack([xp.concatenate(pull_back(each), axis=1) for each in cotangents], axis=1)


def ba_jacobian(
    adapter: Adapter, cameras: Array, points: Array, weights: Array, features: Array,
    camera_of: Array, point_of: Array,
) -> Arrays:  # fmt: skip
    """In compressed sparse rows: where each row starts, and each entry's column and value."""
    xp, count, weights = adapter.xp, len(weights), weights[:, None]

    def errors(cameras: Array, points: Array, weights: Array) -> Array:
        return ba.reprojection_errors(xp, cameras, points, weights[:, 0], features)

    seen = xp.take(cameras, camera_of, axis=0), xp.take(points, point_of, axis=0), weights
    blocks = _blocks(adapter, errors, seen)
    values = [blocks, _blocks(adapter, ba.weight_errors, (weights,))]

    first, of_each = 0, []
    for array, row in (cameras, camera_of), (points, point_of), (weights, xp.arange(count)):
        length, width = array.shape
        of_each.append(first + width * row[:, None] + xp.arange(width))
        first += length * width
    columns = [xp.broadcast_to(xp.concatenate(of_each, axis=1)[:, None], blocks.shape), of_each[-1]]

    width = blocks.shape[2]
    starts = [width * xp.arange(2 * count), 2 * count * width + xp.arange(count + 1)]
    return tuple(
        xp.concatenate([xp.reshape(part, (-1,)) for part in parts])
        for parts in (starts, columns, values)
    )


def ht_objective(
    adapter: Adapter, theta: Array, us: Array, hand: ht.Hand, triangles: Array,
    correspondences: Array, points: Array,
) -> Array:  # fmt: skip
    if us is None:
        return ht.vertex_errors(adapter.xp, theta, hand, correspondences, points)
    return ht.ht(adapter.xp, theta, us, hand, triangles, correspondences, points)


def ht_jacobian(adapter: Adapter, theta: Array, us: Array, **data: Any) -> Array:
    """By columns. A point depends on its own `us` alone, so all points share the first two."""
    shared = 0 if us is None else 2

    def shifted(shift: Array) -> Array:
        moved = None if us is None else us + shift[:shared]
        return ht_objective(adapter, theta + shift[shared:], moved, **data)

    return _columns(adapter, shifted, shared + len(theta))


def newton_step(adapter: Adapter, centroids: Array, points: Array) -> Array:
    """The Hessian is diagonal, so its product with ones is its diagonal."""
    xp = adapter.xp
    gradient = xp.grad(lambda moved: kmeans.kmeans(xp, moved, points))
    slope, bend = adapter.jvp(lambda at: gradient(at[0]), (centroids,), (xp.ones_like(centroids),))
    return slope / bend


def final_state(adapter: Adapter, x: Array, steps: int) -> Array:
    return an_ode.final_state(adapter.xp, x, steps)


def best_control(outer: str, inner: str, adapter: Adapter, w: Array) -> Array:
    return particle.best_control(adapter.xp, w, outer, inner)[0]


def saddle_point(outer: str, inner: str, adapter: Adapter, start: Array) -> Array:
    return saddle.saddle_point(adapter.xp, start, outer, inner)
