"""A driven pendulum, fitted through 1,000 Runge-Kutta steps."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
STEP = 0.01


def loss(parameters, angles):
    friction, stiffness, torque = parameters

    def slope(state):
        angle, speed = state
        return jnp.stack([speed, torque - friction * speed - stiffness * jnp.sin(angle)])

    def advance(state, seen):
        a = slope(state)
        b = slope(state + STEP / 2 * a)
        c = slope(state + STEP / 2 * b)
        state = state + STEP / 6 * (a + 2 * (b + c) + slope(state + STEP * c))
        return state, (state[0] - seen) ** 2

    return jax.lax.scan(advance, jnp.array([1.0, 0.0]), angles)[1].mean()


def arguments():
    return jnp.array([0.2, 4.0, 0.3]), jnp.asarray(np.cos(2 * STEP * np.arange(1000)))
