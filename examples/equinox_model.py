"""An Equinox model. It is a JAX pytree, so it goes in as it is."""

import equinox as eqx
import jax

import gradmark


def inputs(rng, batch=128, width=32):
    model = eqx.nn.MLP(10, 1, width, depth=2, key=jax.random.key(rng.integers(2**31)))
    return {"model": model, "x": rng.normal(size=(batch, 10)), "y": rng.normal(size=(batch, 1))}


@gradmark.problem(inputs, wrt="model", using="jax")
def mlp(model, x, y):
    return ((jax.vmap(model)(x) - y) ** 2).mean()
