"""`python examples/accelerate_scan.py`: fit a GARCH model, whose likelihood is a JAX scan."""

import jax
import jax.numpy as jnp
import optax

import gradmark


def loss(parameters, returns):
    floor, reaction, memory = jax.nn.sigmoid(parameters)

    def step(variance, today):
        surprise = jnp.log(variance) + today**2 / variance
        return floor + reaction * today**2 + memory * variance, surprise

    return jax.lax.scan(step, returns.var(), returns)[1].mean()


parameters = jnp.zeros(3)
returns = jax.random.normal(jax.random.key(0), (1000,)) * (1.5 + jnp.sin(jnp.arange(1000) / 30))

loss = gradmark.accelerate(loss, parameters, returns)
print(loss.report)

optimiser = optax.adam(0.05)


@jax.jit
def train(parameters, state):
    value, gradient = jax.value_and_grad(loss)(parameters, returns)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(parameters, updates), state, value


state = optimiser.init(parameters)
for step in range(301):
    parameters, state, value = train(parameters, state)
    if step % 100 == 0:
        print(f"step {step}: loss {value:.4f}")
