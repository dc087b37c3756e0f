"""`xp` on JAX, which makes floats of the cell's dtype by itself."""

import jax.numpy as jnp
from jax.scipy.special import logsumexp

from gradmark.backends import namespace
from gradmark.problems.types import Array


def scatter_add(target: Array, index: Array, values: Array) -> Array:
    return target.at[index].add(values)


def make() -> namespace.Xp:
    extras = {
        "scatter_add": scatter_add,
        "logsumexp": logsumexp,
        "mean": namespace.floating(jnp.mean, float),
    }
    return namespace.Xp("JAX", namespace.members_of(jnp) | extras)
