"""ADBench's Gaussian mixture with a Wishart prior (Šrajer, Kukelova and Fitzgibbon)."""

import math

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import ProblemError, require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.gmm.kernels")


def inputs(
    rng: Generator, d: int = 10, k: int = 25, n: int = 1000, m: int = 0, gamma: float = 1.0
) -> Inputs:
    require_at_least(1, d=d, k=k, n=n)
    require_at_least(0, m=m)
    if gamma <= 0:
        raise ProblemError(f"gamma={gamma} is too small: give it a number above 0")
    return {
        "alpha": rng.normal(size=k),
        "mu": rng.random((k, d)),
        "q": rng.normal(size=(k, d)),
        "lower": rng.normal(size=(k, d * (d - 1) // 2)),
        "x": rng.normal(size=(n, d)),
        **layout(d),
        "m": m,
        "gamma": gamma,
        "constant": _constant(d, k, n, m, gamma),
    }


def layout(d: int) -> Inputs:
    columns, rows = np.triu_indices(d, 1)  # so that `lower` fills Q column by column
    below = rows * d + columns
    slots = np.zeros(d * d, int)  # where Q's entries lie in (0, exp(q), lower)
    slots[:: d + 1], slots[below] = 1 + np.arange(d), 1 + d + np.arange(len(below))
    return {"slots": slots, "below": below}


def log_wishart_normaliser(d: int, m: int, gamma: float) -> float:
    freedom = d + m + 1
    multigammaln = d * (d - 1) / 4 * math.log(math.pi)
    multigammaln += sum(math.lgamma((freedom - j) / 2) for j in range(d))
    return freedom * d * math.log(gamma / math.sqrt(2)) - multigammaln


def _constant(d: int, k: int, n: int, m: int, gamma: float) -> float:
    return -n * d / 2 * math.log(2 * math.pi) - k * log_wishart_normaliser(d, m, gamma)


def _factors(xp: Namespace, q: Array, lower: Array, slots: Array) -> Array:
    k, d = q.shape
    entries = xp.concatenate([xp.zeros((k, 1)), xp.exp(q), lower], axis=1)
    return xp.reshape(xp.take(entries, slots, axis=1), (k, d, d))


@problem(
    inputs,
    wrt=("alpha", "mu", "q", "lower"),
    sizes={"tiny": {"d": 2, "k": 3, "n": 5}, "large": {"d": 32, "k": 50, "n": 10_000}},
)
def gmm(
    xp: Namespace, alpha: Array, mu: Array, q: Array, lower: Array, x: Array, slots: Array,
    m: int, gamma: float, constant: float,
) -> Array:  # fmt: skip
    """The log-posterior of a Gaussian mixture, as ADBench defines it."""
    Q = _factors(xp, q, lower, slots)
    z = (x - mu[:, None]) @ xp.swapaxes(Q, 1, 2)
    beta = (alpha + xp.sum(q, axis=1))[:, None] - 0.5 * xp.sum(z * z, axis=2)
    likelihood = xp.sum(xp.logsumexp(beta, axis=0)) - len(x) * xp.logsumexp(alpha)
    return constant + likelihood + 0.5 * gamma**2 * xp.sum(Q * Q) - m * xp.sum(q)


@gmm.rule
def by_hand(
    xp: Namespace, alpha: Array, mu: Array, q: Array, lower: Array, x: Array, slots: Array,
    below: Array, m: int, gamma: float, constant: float,
) -> tuple[Array, tuple[Array, ...]]:  # fmt: skip
    Q, centred = _factors(xp, q, lower, slots), x - mu[:, None]
    z = centred @ xp.swapaxes(Q, 1, 2)
    beta = (alpha + xp.sum(q, axis=1))[:, None] - 0.5 * xp.sum(z * z, axis=2)
    evidence, weights = xp.logsumexp(beta, axis=0), xp.logsumexp(alpha)
    prior = 0.5 * gamma**2 * xp.sum(Q * Q) - m * xp.sum(q)

    shares = xp.exp(beta - evidence)
    counts, weighted = xp.sum(shares, axis=1), shares[:, :, None] * z
    for_Q = xp.reshape(gamma**2 * Q - xp.swapaxes(weighted, 1, 2) @ centred, (len(Q), -1))
    return constant + xp.sum(evidence) - len(x) * weights + prior, (
        counts - len(x) * xp.exp(alpha - weights),
        (xp.sum(weighted, axis=1, keepdims=True) @ Q)[:, 0],
        for_Q[:, :: q.shape[1] + 1] * xp.exp(q) + (counts - m)[:, None],
        xp.take(for_Q, below, axis=1),
    )


@gmm.rule(using="numba")
def blocked(
    alpha: Array, mu: Array, q: Array, lower: Array, x: Array, m: int, gamma: float, constant: float
) -> tuple[Array, tuple[Array, ...]]:
    value, gradient = kernels.objective(alpha, mu, q, lower, x, m, gamma, True)
    return constant + value, gradient


@gmm.rule(using="numba", op="value")
def blocked_value(
    alpha: Array, mu: Array, q: Array, lower: Array, x: Array, m: int, gamma: float, constant: float
) -> Array:
    return constant + kernels.objective(alpha, mu, q, lower, x, m, gamma, False)[0]


@gmm.cost
def least(mu: Array, x: Array) -> dict[str, int]:
    """Two triangular products for each point and component, and an exponential of 20 flops."""
    k, d = mu.shape
    return {
        "flops": len(x) * k * (2 * d * (d + 1) + 6 * d + 20),
        "bytes": x.nbytes + (d + 3) * mu.nbytes,
    }
