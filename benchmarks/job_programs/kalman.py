"""A Kalman filter's likelihood for a point that drifts in a plane, whose position is seen."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal

jax.config.update("jax_enable_x64", True)


def loss(parameters, positions):
    drift_noise, sensor_noise = (
        jnp.diag(jnp.exp(parameters[:4])),
        jnp.diag(jnp.exp(parameters[4:6])),
    )
    damping = jnp.diag(jnp.tanh(parameters[6:]))
    motion = jnp.block([[jnp.eye(2), jnp.eye(2)], [jnp.zeros((2, 2)), damping]])
    sensor = jnp.eye(2, 4)

    def update(belief, seen):
        mean, covariance = motion @ belief[0], motion @ belief[1] @ motion.T + drift_noise
        expected, spread = sensor @ mean, sensor @ covariance @ sensor.T + sensor_noise
        gain = jnp.linalg.solve(spread, sensor @ covariance).T
        belief = mean + gain @ (seen - expected), covariance - gain @ spread @ gain.T
        return belief, multivariate_normal.logpdf(seen, expected, spread)

    return -jax.lax.scan(update, (jnp.zeros(4), jnp.eye(4)), positions)[1].sum()


def arguments(count=500):
    rng = np.random.default_rng(0)
    position, velocity, positions = np.zeros(2), np.zeros(2), []
    for _ in range(count):
        position = position + velocity + rng.normal(0, 0.3, 2)
        velocity = 0.8 * velocity + rng.normal(0, 0.3, 2)
        positions.append(position + rng.normal(0, 0.5, 2))
    return jnp.repeat(jnp.array([-1.0, -1.0, 0.0, 0.5]), 2), jnp.array(positions)
