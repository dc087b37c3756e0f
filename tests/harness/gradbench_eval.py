"""A small eval of our own: inputs in the protocol's form, and what mathematics says they give.

Values come from NumPy, SciPy or plain loops, and derivatives from closed forms or differences.
"""

import itertools
import math

import numpy as np
from scipy import sparse, special, stats
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

PARTICLE = 0.2071918746486116  # as GradBench publishes them
SADDLE = 8.246324826140356e-06


def slopes(f, x, step=1e-6):
    """By central differences. The axes of `x` come last."""
    x = np.asarray(x, float)
    units = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([np.subtract(f(x + u), f(x - u)) / (2 * step) for u in units], axis=-1)
    return columns.reshape(*columns.shape[:-1], *x.shape)


def hello(rng):
    return 1.5, {"square": 2.25, "double": 3.0}


def lse(rng):
    x = 800 + rng.normal(size=9)  # exp overflows without the shift
    return {"x": x}, {"primal": special.logsumexp(x), "gradient": special.softmax(x)}


def llsq(rng, n=99):  # −1 + 49 · (2 / 98) is not zero in floating point
    x = rng.normal(size=6)
    powers = np.vander(np.linspace(-1, 1, n), len(x), increasing=True)
    errors = powers @ x - np.sign(np.arange(n) - n // 2)
    return {"x": x, "n": n}, {"primal": errors @ errors / 2, "gradient": errors @ powers}


def det(rng):
    matrix = rng.normal(size=(4, 4))
    value = np.linalg.det(matrix)
    gradient = value * np.linalg.inv(matrix).T
    return {"A": matrix.ravel(), "ell": 4}, {"primal": value, "gradient": gradient.ravel()}


def ode(rng):
    """Runge-Kutta's method is exact for these four states, which are polynomials in time."""
    x = rng.uniform(1, 2, size=4)
    y = np.cumprod(2 * x / np.arange(1, 5))
    return {"x": x, "s": 3}, {"primal": y, "gradient": y[-1] / x}


def kmeans(rng):
    """Newton's step goes to the mean of each cluster."""
    points = rng.normal(size=(12, 2))
    centroids = points[:3] + 0.01
    squares = cdist(points, centroids, "sqeuclidean")
    means = [points[squares.argmin(axis=1) == k].mean(axis=0) for k in range(3)]
    expected = {"cost": squares.min(axis=1).sum(), "dir": centroids - means}
    return {"points": points, "centroids": centroids}, expected


def gmm(rng, d=3, k=2, n=4, m=2, gamma=1.3):
    x = rng.normal(size=(n, d))
    shapes = {"alpha": k, "mu": (k, d), "q": (k, d), "l": (k, d * (d - 1) // 2)}
    at = {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}

    def log_posterior(at):
        densities, prior = 0.0, 0.0
        weights = special.softmax(at["alpha"])
        for weight, mean, q, lower in zip(weights, at["mu"], at["q"], at["l"], strict=True):
            factor = np.diag(np.exp(q))
            factor[1, 0], factor[2, 0], factor[2, 1] = lower
            precision = factor.T @ factor
            densities += weight * stats.multivariate_normal(mean, np.linalg.inv(precision)).pdf(x)
            prior += stats.wishart(d + m + 1, np.eye(d) / gamma**2).logpdf(precision)
        return np.log(densities).sum() + prior

    gradient = {
        name: slopes(lambda moved, name=name: log_posterior(at | {name: moved}), at[name])
        for name in at
    }
    given = at | {"x": x, "d": d, "k": k, "n": n, "m": m, "gamma": gamma}
    return given, {"objective": log_posterior(at), "jacobian": gradient}


def lstm(rng, layers=2, bits=3):
    state, sequence = rng.random((2 * layers, bits)), rng.integers(2, size=(5, bits)) * 1.0
    main, extra = rng.random((2 * layers, 4 * bits)), rng.random((3, bits))

    def loss(main, extra):
        hidden, cell, total = state[::2].copy(), state[1::2].copy(), 0.0
        for now, following in itertools.pairwise(sequence):
            x = now * extra[0]
            for at in range(layers):
                seen = np.concatenate([x, hidden[at], x, hidden[at]])
                forget, into, out, change = np.split(main[2 * at] * seen + main[2 * at + 1], 4)
                cell[at] = cell[at] * special.expit(forget) + special.expit(into) * np.tanh(change)
                x = hidden[at] = special.expit(out) * np.tanh(cell[at])
            scores = x * extra[1] + extra[2]
            total -= following @ (scores - math.log(np.exp(scores).sum() + 2))
        return total / sequence[1:].size

    gradient = [slopes(lambda it: loss(it, extra), main), slopes(lambda it: loss(main, it), extra)]
    given = {"main_params": main, "extra_params": extra, "state": state, "sequence": sequence}
    flat = np.concatenate([each.ravel() for each in gradient])
    return given, {"objective": loss(main, extra), "jacobian": flat}


def ba_errors(cameras, points, weights, features, camera_of, point_of):
    errors = []
    for camera, point, weight, feature in zip(
        cameras[camera_of], points[point_of], weights, features, strict=True
    ):
        seen = Rotation.from_rotvec(camera[:3]).apply(point - camera[3:6])
        image = seen[:2] / seen[2]
        distortion = np.polyval([camera[10], camera[9], 1], image @ image)
        errors.extend(weight * (camera[6] * distortion * image + camera[7:9] - feature))
    return np.array([*errors, *(1 - weights**2)])


def ba_jacobian(cameras, points, weights, **rest):
    def errors(flat):
        a, b, c = np.split(flat, [cameras.size, cameras.size + points.size])
        return ba_errors(a.reshape(-1, 11), b.reshape(-1, 3), c, **rest)

    return sparse.csr_array(slopes(errors, np.concatenate([cameras, points, weights], axis=None)))


def ba(rng, n=2, m=3, p=11, turn=1.0):
    camera = np.array([*turn * rng.normal(size=3) / 3, 0.1, 0.2, -5, 2, 0.3, 0.4, 0.1, 0.01])
    point, weight, feature = rng.normal(size=3), 0.7, rng.normal(size=2)
    whole = {
        "cameras": np.tile(camera, (n, 1)),
        "points": np.tile(point, (m, 1)),
        "weights": np.full(p, weight),
        "features": np.tile(feature, (p, 1)),
        "camera_of": np.arange(p) % n,
        "point_of": np.arange(p) % m,
    }
    errors, jacobian = ba_errors(**whole), ba_jacobian(**whole).toarray()
    # Each of the first 2p rows stores 15 entries, even those that are zero.
    columns = [*range(11), *range(11 * n, 11 * n + 3), 11 * n + 3 * m]
    return {"n": n, "m": m, "p": p, "cam": camera, "x": point, "w": weight, "feat": feature}, {
        "objective": {
            "reproj_error": {"elements": errors[:2], "repeated": p},
            "w_err": {"element": errors[-1], "repeated": p},
        },
        "jacobian": {
            "rows": [*np.cumsum([0] + [15] * 2 * p + [1] * p)[:30], 31 * p],
            "cols": [*columns, *columns, jacobian.shape[1] - 1],
            "vals": [*jacobian[:2, columns].ravel(), jacobian[-1, -1]],
        },
    }


def ba_unturned(rng):
    return ba(rng, turn=0.0)


def _skin(theta, model):
    angles = np.zeros((22, 2))  # about x, and then about z
    for finger, (knuckle, sideways, middle, tip) in enumerate(theta[6:].reshape(5, 4)):
        angles[2 + 4 * finger : 5 + 4 * finger] = [[knuckle, sideways], [middle, 0], [tip, 0]]
    frames, skin = [], 0.0
    for bone, parent in enumerate(model["parents"]):
        joint = np.eye(4)
        joint[:3, :3] = Rotation.from_euler("xz", angles[bone]).as_matrix()
        frame = model["base_relatives"][bone] @ joint
        frames.append(frame if parent < 0 else frames[parent] @ frame)
        moved = model["base_positions"] @ (frames[-1] @ model["inverse_base_absolutes"][bone]).T
        skin += model["weights"][:, [bone]] * moved[:, :3]
    mirror = [-1 if model["is_mirrored"] else 1, 1, 1]
    return Rotation.from_rotvec(theta[:3]).apply(skin * mirror) + theta[3:6]


def ht(rng, is_simple=False):
    model = {
        "parents": [-1, 0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0, 13, 14, 15, 0, 17, 18, 19, 0],
        "base_relatives": np.eye(4) + rng.normal(size=(22, 4, 4)) / 5,
        "inverse_base_absolutes": np.eye(4) + rng.normal(size=(22, 4, 4)) / 5,
        "base_positions": np.column_stack([rng.normal(size=(5, 3)), np.ones(5)]),
        "weights": rng.dirichlet(np.ones(22), size=5),
        "triangles": np.array([[0, 1, 2], [4, 2, 3], [1, 3, 0]]),
        "is_mirrored": is_simple,
    }
    theta, us, points = rng.normal(size=26), rng.random((2, 2)) / 2, rng.normal(size=(2, 3))
    matches = [4, 1] if is_simple else [2, 1]

    def errors(theta, us):
        if is_simple:
            return (points - _skin(theta, model)[matches]).ravel()
        shares = np.column_stack([us, 1 - us.sum(axis=1)])
        corners = _skin(theta, model)[model["triangles"][matches]]
        return (points - np.einsum("pc,pcx->px", shares, corners)).ravel()

    jacobian = slopes(lambda it: errors(it, us), theta)
    if not is_simple:
        for_us = slopes(lambda it: errors(theta, it), us)
        jacobian = np.hstack([[for_us[row, row // 3] for row in range(6)], jacobian])
    data = {"model": model, "correspondences": matches, "points": points}
    given = {"theta": theta, "us": [] if is_simple else us, "data": data}
    return given, {"objective": errors(theta, us), "jacobian": jacobian}


def ht_simple(rng):
    return ht(rng, is_simple=True)


def particle(rng):
    return {"w": 0.0}, dict.fromkeys(["rr", "rf", "fr", "ff"], PARTICLE)


def saddle(rng):
    return {"start": [1.0, 1.0]}, dict.fromkeys(["rr", "rf", "fr", "ff"], [SADDLE] * 4)
