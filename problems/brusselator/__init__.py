"""The Brusselator on a line (Hairer and Wanner): a stiff system, whose solver needs a Jacobian."""

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import ProblemError, require_at_least
from gradmark.problems.types import Array, Namespace

A, B, ALPHA = 1.0, 3.0, 0.02  # at both ends of the line, u is held at A and v at B


def inputs(rng: Generator, n: int = 2000) -> Inputs:
    require_at_least(4, n=n)
    if n % 2:
        raise ProblemError(f"n={n} counts u and v at each point: use an even number")
    places = np.linspace(0, 1, n // 2 + 2)[1:-1]
    smooth = np.stack([A + np.sin(2 * np.pi * places), np.full(n // 2, B)])
    return {"state": smooth + 0.1 * rng.normal(size=smooth.shape)}


def _diffusion(points: int) -> float:
    return ALPHA * (points + 1) ** 2


@problem(inputs, wrt="state", sizes={"tiny": {"n": 16}, "large": {"n": 100_000}}, op="jacobian")
def brusselator(xp: Namespace, state: Array) -> Array:
    """The rates of change of two chemicals that react, and diffuse along a line."""
    u, v, rate = state[0], state[1], _diffusion(state.shape[1])

    def spread(inside: Array, end: float) -> Array:
        padded = xp.concatenate([xp.full((1,), end), inside, xp.full((1,), end)])
        return rate * (padded[:-2] - 2 * inside + padded[2:])

    reaction = u * u * v - B * u
    return xp.stack([A + reaction - u + spread(u, A), spread(v, B) - reaction])


@brusselator.rule(using="numpy", op="jacobian")
def diagonals(state: Array) -> tuple[Array, Array]:
    from scipy import sparse

    (u, v), points = state, state.shape[1]
    rate, by_u, by_v = _diffusion(points), 2 * u * v - B, u * u
    bands = np.zeros((5, 2, points), state.dtype)  # each by column
    bands[0, 0], bands[4, 1] = -by_u, by_v
    bands[1, :, :-1] = bands[3, :, 1:] = rate
    bands[2] = by_u - 1 - 2 * rate, -by_v - 2 * rate
    layout = bands.reshape(5, -1), [-points, -1, 0, 1, points]
    jacobian = sparse.dia_array(layout, shape=(2 * points, 2 * points)).tocsr()
    return brusselator(np, state).astype(state.dtype, copy=False), jacobian
