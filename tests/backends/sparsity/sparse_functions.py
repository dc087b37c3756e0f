"""Functions of a vector of 12 and some data, with every kind of operation that has a pattern."""

import numpy as np

N = 12
RING = (np.arange(N) + 1) % N
BAND = np.eye(N) + np.eye(N, k=1)


def smoothed(xp, x, c):
    return xp.scan(lambda s, _: (xp.sin(s) + xp.roll(s, 1), None), x, length=3)[0]


def recurrence(xp, x, c):
    return xp.scan(lambda last, each: (each, xp.sin(last) * each), x[0], x)[1]


def ruled(xp, x, c):
    """Rounding has no slope, but its rule has."""
    rounded = xp.custom_vjp(lambda y: xp.stop_gradient(y))
    rounded.defvjp(lambda y: (xp.stop_gradient(y), None), lambda _, g: (g,))
    return rounded(x) * xp.roll(x, 1)


# The pattern that is found must be just that of the true Jacobian, over all values.
EXACT = {
    "stencil": lambda xp, x, c: x[2:] - 2 * x[1:-1] + xp.sin(x[:-2]),
    "zeros in x": lambda xp, x, c: x * xp.roll(x, 5),
    "zeros in the data": lambda xp, x, c: c * xp.flip(x) + x,
    "where": lambda xp, x, c: xp.where(x > 0, xp.roll(x, 1), xp.roll(x, -2) ** 2),
    "where on the data": lambda xp, x, c: xp.where(c > 0, xp.roll(x, 1), x),
    "maximum": lambda xp, x, c: xp.maximum(x[1:], x[:-1]) + xp.clip(x[1:], 0.0, 1.0),
    "joined": lambda xp, x, c: xp.concatenate([x[:3], xp.stack([x[5], x[7] * x[0]]), c[:2]]),
    "rows": lambda xp, x, c: xp.sum(xp.reshape(x, (4, 3)) ** 2, axis=1),
    "columns": lambda xp, x, c: xp.max(xp.reshape(x, (4, 3)).T, axis=1),
    "softmax": lambda xp, x, c: xp.softmax(xp.reshape(x, (4, 3)), axis=1),
    "logsumexp": lambda xp, x, c: xp.logsumexp(xp.reshape(x, (4, 3)), axis=0),
    "norm": lambda xp, x, c: xp.linalg.norm(xp.reshape(x, (4, 3)) + 5, axis=1),
    "cumsum": lambda xp, x, c: xp.cumsum(xp.reshape(x, (3, 4)), axis=1),
    "take": lambda xp, x, c: xp.take(x, xp.asarray(RING), axis=0) * x,
    "index": lambda xp, x, c: xp.reshape(x, (4, 3))[xp.asarray([3, 0, 3])] ** 2,
    "scatter": lambda xp, x, c: xp.scatter_add(c, xp.asarray(RING // 2), x * x),
    "matmul": lambda xp, x, c: xp.reshape(x, (4, 3)) @ xp.reshape(c[:6], (3, 2)),
    "both factors": lambda xp, x, c: xp.dot(xp.reshape(x[:6], (2, 3)), xp.reshape(x[6:], (3, 2))),
    "einsum": lambda xp, x, c: xp.einsum("bi,bj->bij", *[xp.reshape(x, (4, 3))] * 2),
    "vmap": lambda xp, x, c: xp.vmap(lambda row: row * xp.mean(row))(xp.reshape(x, (4, 3))),
    "diag": lambda xp, x, c: xp.diag(xp.reshape(x[:9], (3, 3))) * x[9:],
    "one dense row": lambda xp, x, c: xp.concatenate([xp.sum(x * x, keepdims=True), x]),
    "scan": smoothed,
    "scan over it": recurrence,
    "inner gradient": lambda xp, x, c: xp.grad(lambda y: xp.sum(xp.sin(y[1:] * y[:-1])))(x),
}
# Here it may have more entries, or be refused for depending on values.
SUPERSET = {
    "constant matrix": lambda xp, x, c: xp.asarray(BAND) @ xp.sin(x),
    "sort": lambda xp, x, c: xp.sort(xp.reshape(x, (4, 3)), axis=1),
    "argmax": lambda xp, x, c: xp.take(x, xp.argmax(x)) * x,
    "index from the data": lambda xp, x, c: xp.take(x, xp.argsort(c), axis=0),
    "solve": lambda xp, x, c: xp.linalg.solve(xp.reshape(x[:9], (3, 3)) + 9 * xp.eye(3), x[9:]),
    "slogdet": lambda xp, x, c: (
        xp.linalg.slogdet(xp.reshape(x[:9], (3, 3)) + 19 * xp.eye(3))[1] * x[9:]
    ),
    "look-up": lambda xp, x, c: x * xp.take(c, xp.astype(9 * xp.sin(x) ** 2, xp.int64), axis=0),
    "prod": lambda xp, x, c: xp.prod(xp.reshape(x, (4, 3)), axis=1),
    "loop": lambda xp, x, c: xp.while_loop(
        lambda s: xp.sum(s * s) > 9, lambda s: (s + xp.roll(s, 1)) / 4, x, 4
    ),
}
SCALAR = {
    "rosenbrock": lambda xp, x, c: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
    "edges": lambda xp, x, c: xp.sum(xp.cos(x - xp.take(x, xp.asarray(RING), axis=0))),
    "arrow": lambda xp, x, c: xp.sum(xp.exp(x[0]) * x[1:] ** 2),
    "blocks": lambda xp, x, c: xp.sum(xp.logsumexp(xp.reshape(x * c, (4, 3)), axis=1)),
    "linear": lambda xp, x, c: xp.sum(c * x),
}
