"""GradBench's `gmm`: the likelihood of our own `gmm`, which is ADBench's, and another prior.

ADBench subtracts the logarithm of the Wishart prior, and GradBench adds it. Only the protocol uses
this, so it is not a built-in problem.
"""

import math

import numpy as np
from numpy.random import Generator

from gradmark.problems import gmm as adbench
from gradmark.problems.definition import Inputs, problem
from gradmark.problems.types import Array, Namespace

_NO_PRIOR = 0, 0.0, 0.0  # as ADBench's m, gamma and constant

Gradient = tuple[Array, ...]


def inputs(rng: Generator) -> Inputs:
    return adbench.inputs(rng, d=2, k=3, n=5) | {"gamma": np.array(1.0)}


def _rest(xp: Namespace, q: Array, lower: Array, n: int, m: int, gamma: Array) -> Array:
    """The logarithms of the prior and of the Gaussians' normaliser."""
    k, d = q.shape
    normaliser = adbench.log_wishart_normaliser(d, m, 1.0) + (d + m + 1) * d * xp.log(gamma)
    squares = xp.sum(xp.exp(2 * q)) + xp.sum(lower * lower)
    prior = k * normaliser + m * xp.sum(q) - gamma * gamma / 2 * squares
    return prior - n * d / 2 * math.log(2 * math.pi)


def _with_prior(
    xp: Namespace, gradient: Gradient, q: Array, lower: Array, m: int, gamma: Array
) -> Gradient:
    for_alpha, for_mu, for_q, for_lower = gradient
    return for_alpha, for_mu, for_q + m - gamma**2 * xp.exp(2 * q), for_lower - gamma**2 * lower


@problem(inputs, wrt=("alpha", "mu", "q", "lower"), sizes={"tiny": {}}, name="gmm")
def posterior(
    xp: Namespace, alpha: Array, mu: Array, q: Array, lower: Array, x: Array, slots: Array,
    m: int, gamma: Array,
) -> Array:  # fmt: skip
    likelihood = adbench.gmm(xp, alpha, mu, q, lower, x, slots, *_NO_PRIOR)
    return likelihood + _rest(xp, q, lower, len(x), m, gamma)


@posterior.rule
def by_hand(
    xp: Namespace, alpha: Array, mu: Array, q: Array, lower: Array, x: Array, slots: Array,
    below: Array, m: int, gamma: Array,
) -> tuple[Array, Gradient]:  # fmt: skip
    likelihood, gradient = adbench.by_hand(xp, alpha, mu, q, lower, x, slots, below, *_NO_PRIOR)
    value = likelihood + _rest(xp, q, lower, len(x), m, gamma)
    return value, _with_prior(xp, gradient, q, lower, m, gamma)


@posterior.rule(using="numba")
def blocked(
    alpha: Array, mu: Array, q: Array, lower: Array, x: Array, m: int, gamma: Array
) -> tuple[Array, Gradient]:
    likelihood, gradient = adbench.blocked(alpha, mu, q, lower, x, *_NO_PRIOR)
    value = likelihood + _rest(np, q, lower, len(x), m, gamma)
    return value, _with_prior(np, gradient, q, lower, m, gamma)


@posterior.rule(using="numba", op="value")
def blocked_value(
    alpha: Array, mu: Array, q: Array, lower: Array, x: Array, m: int, gamma: Array
) -> Array:
    likelihood = adbench.blocked_value(alpha, mu, q, lower, x, *_NO_PRIOR)
    return likelihood + _rest(np, q, lower, len(x), m, gamma)
