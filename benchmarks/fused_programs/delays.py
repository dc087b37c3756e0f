"""A delayed recurrence that carries its whole history, and writes one row of it in each step."""

import jax
import jax.numpy as jnp
import numpy as np

STEPS, DELAY = 400, 5


def loss(coupling, start):
    def advance(t, path):
        return path.at[t].set(0.9 * path[t - 1] + jnp.tanh(path[t - DELAY] @ coupling))

    path = jnp.zeros((STEPS, *start.shape)).at[:DELAY].set(start)
    return jnp.mean(jax.lax.fori_loop(DELAY, STEPS, advance, path) ** 2)


def arguments():
    rng = np.random.default_rng(0)
    return jnp.asarray(rng.normal(size=(24, 24)) / 200), jnp.asarray(rng.normal(size=(16, 24)))
