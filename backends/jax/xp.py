"""`xp` on JAX, which makes floats of the cell's dtype by itself."""

import jax.numpy as jnp
import jax.scipy.special

from gradmark.backends.xp import names, namespace
from gradmark.problems.types import Array


def scatter_add(target: Array, index: Array, values: Array) -> Array:
    return target.at[index].add(values)


def make() -> namespace.Xp:
    members = namespace.members_of(jax.scipy.special, names.SPECIAL)
    members |= {"scatter_add": scatter_add, "mean": namespace.floating(jnp.mean, float)}
    members |= namespace.members_of(jax, ["vmap", "checkpoint", "custom_vjp"])
    members |= namespace.members_of(jax.lax, ["scan", "stop_gradient"])
    return namespace.make_xp("JAX", jnp, members)
