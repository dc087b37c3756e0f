"""A recurrent network whose steps are large matrix products."""

import jax
import jax.numpy as jnp
import numpy as np


def loss(weights, series):
    def step(hidden, seen):
        gate, change = jnp.split(jnp.hstack([hidden, seen]) @ weights, 2, axis=1)
        return hidden + jax.nn.sigmoid(gate) * (jnp.tanh(change) - hidden), None

    first = jnp.zeros((series.shape[1], weights.shape[1] // 2))
    return jnp.mean(jax.lax.scan(step, first, series)[0] ** 2)


def arguments():
    rng = np.random.default_rng(0)
    return jnp.asarray(rng.normal(size=(144, 256)) / 12), jnp.asarray(rng.normal(size=(50, 32, 16)))
