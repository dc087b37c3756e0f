"""Predators and prey, fitted to noisy counts through ten Runge-Kutta steps a count."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
STEP, STEPS_PER_COUNT = 0.01, 10


def populations(logs, count):
    birth, hunting, death, feeding, *start = jnp.exp(logs)

    def slope(state):
        prey, predators = state
        return jnp.stack(
            [prey * (birth - hunting * predators), predators * (feeding * prey - death)]
        )

    def advance(state, _):
        a = slope(state)
        b = slope(state + STEP / 2 * a)
        c = slope(state + STEP / 2 * b)
        state = state + STEP / 6 * (a + 2 * (b + c) + slope(state + STEP * c))
        return state, state

    _, path = jax.lax.scan(advance, jnp.stack(start), length=STEPS_PER_COUNT * count)
    return path[STEPS_PER_COUNT - 1 :: STEPS_PER_COUNT]


def loss(logs, counts):
    return jnp.square(populations(logs, len(counts)) - counts).mean()


def arguments(count=100):
    rng = np.random.default_rng(0)
    truth = jnp.log(jnp.array([1.5, 1.0, 3.0, 1.0, 1.0, 1.0]))
    guess = truth + rng.normal(0, 0.05, 6)
    return guess, populations(truth, count) + rng.normal(0, 0.1, (count, 2))
