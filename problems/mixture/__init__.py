"""A mixture whose number of components changes, as a reversible-jump sampler's does."""

import math
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Function, Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.mixture.kernels")

FIRST_SHARE = 0.6  # of the components, where the walk starts: so padding has something to mask
LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


def inputs(
    rng: Generator,
    points: int = 1000,
    components: int = 32,
    steps: int = 200,
    padding: Literal["none", "bucket", "max"] = "none",
) -> Inputs:
    require_at_least(1, points=points, components=components, steps=steps)
    x = 3 * rng.normal(size=points)
    drawn = {"logits": 1.0, "means": 3.0, "log_scales": 0.3}
    pool = {name: spread * rng.normal(size=components) for name, spread in drawn.items()}
    walk = [math.ceil(FIRST_SHARE * components)]
    for up in rng.random(steps - 1) < 0.5:
        walk.append(min(components, max(1, walk[-1] + (1 if up else -1))))

    def state(count: int) -> Inputs:
        size = {"none": count, "bucket": 1 << (count - 1).bit_length(), "max": components}[padding]
        padded = {name: np.pad(all_[:count], (0, size - count)) for name, all_ in pool.items()}
        return padded | {"mask": np.arange(size) < count}

    states = {count: state(count) for count in walk}
    return {**state(walk[0]), "x": x, "states": states, "walk": walk}


@problem(
    inputs,
    wrt=("logits", "means", "log_scales"),
    sizes={"tiny": {"points": 8, "components": 4, "steps": 12}, "large": {"points": 100_000}},
    choices=("padding",),
)
def mixture(
    xp: Namespace, logits: Array, means: Array, log_scales: Array, mask: Array, x: Array
) -> Array:
    """The log-likelihood under a mixture of Gaussians, with a mask that switches some off."""
    weights = xp.where(mask, logits, -xp.inf)
    z = (x - means[:, None]) * xp.exp(-log_scales)[:, None]
    scores = (weights - log_scales)[:, None] - 0.5 * z * z
    return xp.sum(xp.logsumexp(scores, axis=0)) - len(x) * (xp.logsumexp(weights) + LOG_ROOT_TAU)


@mixture.rule
def by_hand(
    xp: Namespace, logits: Array, means: Array, log_scales: Array, mask: Array, x: Array
) -> tuple[Array, tuple[Array, ...]]:
    weights, sharpness = xp.where(mask, logits, -xp.inf), xp.exp(-log_scales)
    z = (x - means[:, None]) * sharpness[:, None]
    scores = (weights - log_scales)[:, None] - 0.5 * z * z
    evidence, total = xp.logsumexp(scores, axis=0), xp.logsumexp(weights)
    shares = xp.exp(scores - evidence)
    counts, pulls = xp.sum(shares, axis=1), shares * z
    return xp.sum(evidence) - len(x) * (total + LOG_ROOT_TAU), (
        counts - len(x) * xp.exp(weights - total),
        xp.sum(pulls, axis=1) * sharpness,
        xp.sum(pulls * z, axis=1) - counts,
    )


@mixture.rule(using="numba")
def blocked(logits: Array, means: Array, log_scales: Array, mask: Array, x: Array) -> Array:
    return kernels.likelihood(logits, means, log_scales, mask, x, True)


@mixture.rule(using="numba", op="value")
def blocked_value(logits: Array, means: Array, log_scales: Array, mask: Array, x: Array) -> Array:
    return kernels.likelihood(logits, means, log_scales, mask, x, False)[0]


@mixture.workload
def sampler(
    xp: Namespace, value_and_grad: Function, states: dict[int, Inputs], walk: list[int]
) -> dict[str, Any]:
    values = [float(value_and_grad(**states[count])[0]) for count in walk]
    return {
        "mean_log_likelihood": sum(values) / len(values),
        "shapes": len({len(state["mask"]) for state in states.values()}),
        "components": np.array(walk),
    }


@mixture.cost
def least(mask: Array, x: Array) -> dict[str, int]:
    """An exponential is counted as 20 flops."""
    return {"flops": 32 * len(x) * int(mask.sum()), "bytes": x.nbytes}
