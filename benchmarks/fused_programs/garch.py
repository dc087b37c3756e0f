"""The likelihood of GARCH(1, 1): a scan over two scalars."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def loss(parameters, returns):
    floor, reaction, persistence = jnp.exp(parameters)

    def step(state, change):
        variance, total = state
        total += jnp.log(variance) + change**2 / variance
        return (floor + reaction * change**2 + persistence * variance, total), None

    return jax.lax.scan(step, (returns.var(), 0.0), returns)[0][1] / 2


def arguments():
    returns = np.random.default_rng(0).standard_t(8, 1000)
    return jnp.log(jnp.array([0.1, 0.1, 0.8])), jnp.asarray(returns)
