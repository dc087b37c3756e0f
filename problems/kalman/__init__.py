"""A Kalman filter's likelihood: a long scan, with a little linear algebra in each step."""

import math

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace

DECAY = 0.9  # the size of each of the true transition's eigenvalues, so the states stay bounded
PROCESS_SCALE, NOISE_SCALE = 0.3, 0.5
MISFIT = 0.1  # how far the parameters are from those that made the data


def inputs(rng: Generator, steps: int = 500, states: int = 4, observed: int = 2) -> Inputs:
    require_at_least(1, steps=steps, states=states, observed=observed)
    transition = DECAY * np.linalg.qr(rng.normal(size=(states, states)))[0]
    readout = rng.normal(size=(observed, states)) / math.sqrt(states)
    path = PROCESS_SCALE * rng.normal(size=(steps, states))
    path[0] = rng.normal(size=states)
    for t in range(1, steps):
        path[t] += transition @ path[t - 1]
    return {
        "transition": transition + MISFIT / states * rng.normal(size=transition.shape),
        "log_process": math.log(PROCESS_SCALE**2) + MISFIT * rng.normal(size=states),
        "log_noise": math.log(NOISE_SCALE**2) + MISFIT * rng.normal(size=observed),
        "readout": readout,
        "ys": path @ readout.T + NOISE_SCALE * rng.normal(size=(steps, observed)),
    }


@problem(
    inputs,
    wrt=("transition", "log_process", "log_noise"),
    sizes={"tiny": {"steps": 6}, "large": {"steps": 20_000}},
)
def kalman(
    xp: Namespace,
    transition: Array,
    log_process: Array,
    log_noise: Array,
    readout: Array,
    ys: Array,
) -> Array:
    """The log-likelihood of a series under a linear Gaussian state-space model."""
    observed, states = readout.shape
    process, noise = xp.diag(xp.exp(log_process)), xp.diag(xp.exp(log_noise))

    def step(belief: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], Array]:
        mean, covariance = belief
        error, cross = y - readout @ mean, readout @ covariance
        # torch.compile's scan refuses the `.T` of an array from outside it.
        spread = cross @ xp.transpose(readout) + noise  # the error's covariance
        precision = xp.linalg.inv(spread)  # PyTorch cannot compile a solve's gradient in a scan
        weights, gain = precision @ error, precision @ cross
        mean, covariance = mean + weights @ cross, covariance - cross.T @ gain
        covariance = transition @ covariance @ xp.transpose(transition) + process
        # Round-off would otherwise make the covariance drift away from being symmetric.
        predicted = transition @ mean, (covariance + covariance.T) / 2
        half_log_det = xp.sum(xp.log(xp.diagonal(xp.linalg.cholesky(spread))))
        return predicted, error @ weights / 2 + half_log_det

    _, surprises = xp.scan(step, (xp.zeros(states), xp.eye(states)), ys)
    return -xp.sum(surprises) - len(ys) * observed * math.log(2 * math.pi) / 2
