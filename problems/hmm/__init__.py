"""A hidden Markov model's likelihood, by the forward algorithm: a long scan of small steps."""

import math

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace

STICKINESS = 3.0  # the true logit of staying in a state; that of each move is zero
SPACING = 2.0  # between the states' true means, in standard deviations
MISFIT = 0.3  # how far the parameters are from those that made the data
LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


def inputs(rng: Generator, steps: int = 1000, states: int = 4) -> Inputs:
    require_at_least(1, steps=steps, states=states)
    logits = STICKINESS * np.eye(states)
    means = SPACING * (np.arange(states) - (states - 1) / 2)
    path = [rng.integers(states)]
    for noise in rng.gumbel(size=(steps - 1, states)):  # the largest is a draw from the softmax
        path.append(np.argmax(logits[path[-1]] + noise))
    return {
        "initial": MISFIT * rng.normal(size=states),
        "transition": logits + MISFIT * rng.normal(size=logits.shape),
        "means": means + MISFIT * rng.normal(size=states),
        "log_scales": MISFIT * rng.normal(size=states),
        "ys": means[path] + rng.normal(size=steps),
    }


@problem(
    inputs,
    wrt=("initial", "transition", "means", "log_scales"),
    sizes={"tiny": {"steps": 5, "states": 3}, "large": {"steps": 20_000, "states": 16}},
)
def hmm(
    xp: Namespace, initial: Array, transition: Array, means: Array, log_scales: Array, ys: Array
) -> Array:
    """The log-likelihood of a series under a hidden Markov model with Gaussian emissions."""
    z = (ys[:, None] - means) * xp.exp(-log_scales)
    emissions = -0.5 * z * z - log_scales - LOG_ROOT_TAU
    moves = xp.log_softmax(transition, axis=1)

    def step(prior: Array, emission: Array) -> tuple[Array, Array]:
        joint = prior + emission
        evidence = xp.logsumexp(joint)
        # Normalised, so that the logarithms stay small enough for float32 at any length.
        return xp.logsumexp((joint - evidence)[:, None] + moves, axis=0), evidence

    _, evidences = xp.scan(step, xp.log_softmax(initial), emissions)
    return xp.sum(evidences)
