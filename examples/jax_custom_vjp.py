"""A `jax.custom_vjp`. Its rule is checked; forward mode cannot use it, and is `unsupported`."""

import jax
import jax.numpy as jnp

import gradmark


@jax.custom_vjp
def log1pexp(x):
    return jnp.logaddexp(0, x)


log1pexp.defvjp(lambda x: (log1pexp(x), x), lambda x, upstream: (upstream * jax.nn.sigmoid(x),))


@gradmark.problem(lambda rng, n=10_000: {"x": rng.normal(size=n)}, wrt="x", using="jax")
def custom(x):
    return log1pexp(x).sum()
