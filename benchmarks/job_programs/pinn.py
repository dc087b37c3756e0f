"""A network that learns to solve Poisson's equation on a square, through its own Hessian."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np


def solution(layers, point):
    *hidden, (weights, bias) = layers
    for inner_weights, inner_bias in hidden:
        point = jnp.tanh(point @ inner_weights + inner_bias)
    return (point @ weights + bias)[0]


def loss(layers, inside, boundary):
    def residual(point):
        laplacian = jnp.trace(jax.hessian(solution, argnums=1)(layers, point))
        return laplacian + 2 * jnp.pi**2 * jnp.sin(jnp.pi * point[0]) * jnp.sin(jnp.pi * point[1])

    on_boundary = jax.vmap(lambda point: solution(layers, point))(boundary)
    return (jax.vmap(residual)(inside) ** 2).mean() + 100 * (on_boundary**2).mean()


def arguments(count=1000, width=32):
    rng = np.random.default_rng(0)
    shapes = pairwise([2, width, width, width, 1])
    layers = [(rng.normal(0, rows**-0.5, (rows, out)), np.zeros(out)) for rows, out in shapes]
    along, side = rng.random(200), rng.integers(2, size=200)
    boundary = rng.permuted(np.stack([along, side], axis=1), axis=1)
    return jax.tree.map(jnp.float32, (layers, rng.random((count, 2)), boundary))
