"""A particle passes two fixed charges (Pearlmutter and Siskind). Its force is a gradient."""

import math

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import ProblemError
from gradmark.problems.gradbench.descent import outermost_argmin
from gradmark.problems.types import Array, Namespace

TIME_STEP = 0.1
MAX_TIME = 100.0  # JAX can reverse only a loop with a bound

Motion = tuple[Array, Array]  # the position and the velocity


def inputs(rng: Generator, dt: float = TIME_STEP) -> Inputs:
    if not 0 < dt <= 2:
        raise ProblemError(f"dt={dt} cannot follow the particle: give a number above 0, up to 2")
    return {"w": rng.uniform(-0.2, -0.1, size=1), "dt": dt}


def _miss(xp: Namespace, w: Array, dt: float, mode: str) -> Array:
    """It is NaN if the particle does not come down in time."""
    charges = xp.asarray([[10.0, 10.0], [10.0, 0.0]]) - w * xp.asarray([[0.0, 1.0], [0.0, 0.0]])

    def potential(x: Array) -> Array:
        gaps = x - charges
        return xp.sum(1 / xp.sqrt(xp.sum(gaps * gaps, axis=1)))

    def stays_above(motion: Motion) -> Array:
        x, velocity = motion
        return x[1] + dt * velocity[1] > 0

    def euler(motion: Motion) -> Motion:
        x, velocity = motion
        return x + dt * velocity, velocity - dt * xp.grad(potential, mode=mode)(x)

    first = xp.asarray([0.0, 8.0]), xp.asarray([0.75, 0.0])
    x, velocity = last = xp.while_loop(stays_above, euler, first, math.ceil(MAX_TIME / dt))
    crossing = x[0] - x[1] / velocity[1] * velocity[0]
    return xp.where(stays_above(last), xp.nan, crossing * crossing)


@problem(inputs, wrt="w", sizes={"tiny": {"dt": 2.0}, "large": {"dt": 0.001}}, name="particle")
def inner_reverse(xp: Namespace, w: Array, dt: float) -> Array:
    """The squared distance from the origin at which a particle lands, for one charge's place."""
    return _miss(xp, w, dt, "reverse")


particle = inner_reverse


@particle.variant
def inner_forward(xp: Namespace, w: Array, dt: float) -> Array:
    return _miss(xp, w, dt, "forward")


def best_control(xp: Namespace, w: Array, outer: str, inner: str) -> Array:
    """From a first `w`, the one that makes the particle hit the origin."""
    return outermost_argmin(xp, lambda w: _miss(xp, w, TIME_STEP, inner), w, outer)
