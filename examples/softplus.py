"""One loss against `xp`, with a variant and two rules."""

import numba
import numpy as np

import gradmark


def inputs(rng, n=10_000):
    return {"x": rng.normal(size=n), "scale": rng.random(n)}


@gradmark.problem(inputs, wrt="x", sizes={"tiny": {"n": 8}, "large": {"n": 10**7}})
def softplus(xp, x, scale):
    return xp.sum(scale * xp.log1p(xp.exp(x)))


@softplus.variant
def stable(xp, x, scale):
    return xp.sum(scale * xp.logaddexp(0, x))


@softplus.rule
def by_hand(xp, x, scale):
    return xp.sum(scale * xp.log1p(xp.exp(x))), scale / (1 + xp.exp(-x))


@softplus.rule(using="numba")
@numba.njit
def fused(x, scale):
    return np.sum(scale * np.log1p(np.exp(x))), scale / (1 + np.exp(-x))
