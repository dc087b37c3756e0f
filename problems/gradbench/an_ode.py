"""GradBench's `ode`, under its name in cmpad: y₀′ = x₀ and yᵢ′ = xᵢ·yᵢ₋₁, from y = 0."""

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace

END_TIME = 2.0


def inputs(rng: Generator, n: int = 100, steps: int = 100) -> Inputs:
    require_at_least(1, n=n, steps=steps)
    # The exact yᵢ is x₀···xᵢ·tⁱ⁺¹ / (i + 1)!, so at these rates every state ends near 1.
    rates = np.arange(1, n + 1) / END_TIME
    return {"x": rates * np.exp(rng.normal(size=n) / np.sqrt(n)), "steps": steps}


def final_state(xp: Namespace, x: Array, steps: int) -> Array:
    h = END_TIME / steps

    def velocity(y: Array) -> Array:
        return x * xp.concatenate([xp.ones(1), y[:-1]])

    def runge_kutta(y: Array, _: None) -> tuple[Array, None]:
        k1 = velocity(y)
        k2 = velocity(y + h / 2 * k1)
        k3 = velocity(y + h / 2 * k2)
        k4 = velocity(y + h * k3)
        return y + h / 6 * (k1 + 2 * (k2 + k3) + k4), None

    return xp.scan(runge_kutta, xp.zeros_like(x), length=steps)[0]


@problem(inputs, wrt="x", sizes={"tiny": {"n": 5, "steps": 3}, "large": {"n": 1000, "steps": 1000}})
def an_ode(xp: Namespace, x: Array, steps: int) -> Array:
    """The last state of a chain in which each drives the next, for the rates at which they do."""
    return final_state(xp, x, steps)[-1]
