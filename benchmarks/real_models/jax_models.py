"""Other people's JAX libraries. Each function returns a loss or a step, and its arguments."""

from functools import partial

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from flax import linen, nnx
from flax.training import train_state
from numpyro.infer.util import log_density


@jax.custom_vjp
def doubled_backward(x):
    return x


def _backward(_, cotangent):
    return (2 * cotangent,)


doubled_backward.defvjp(lambda x: (x, None), _backward)


def _images():
    images = jax.random.normal(jax.random.key(1), (16, 12, 12, 3))
    return images, jax.random.randint(jax.random.key(2), (16,), 0, 10)


class LinenNetwork(linen.Module):
    planted: bool

    @linen.compact
    def __call__(self, x):
        x = linen.gelu(linen.BatchNorm(use_running_average=False)(linen.Conv(8, (3, 3))(x)))
        x = doubled_backward(x) if self.planted else x
        return linen.Dense(10)(linen.Dropout(0.2, deterministic=False)(x.reshape(len(x), -1)))


class TrainState(train_state.TrainState):
    batch_stats: dict


def linen_step(state, images, labels, key):
    def loss(params):
        variables = {"params": params, "batch_stats": state.batch_stats}
        logits, new = state.apply_fn(
            variables, images, mutable="batch_stats", rngs={"dropout": key}
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), new

    (value, new), gradient = jax.value_and_grad(loss, has_aux=True)(state.params)
    return state.apply_gradients(grads=gradient, batch_stats=new["batch_stats"]), value


def flax_linen(planted=False):
    network, (images, labels) = LinenNetwork(planted), _images()
    variables = network.init(jax.random.key(0), images)
    state = TrainState.create(apply_fn=network.apply, tx=optax.adam(1e-3), **variables)
    return linen_step, (state, images, labels, jax.random.key(3)), {"op": "step"}


class NnxNetwork(nnx.Module):
    def __init__(self, planted, rngs):
        self.planted = planted
        self.conv, self.norm = nnx.Conv(3, 8, (3, 3), rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.dropout, self.head = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(1152, 10, rngs=rngs)

    def __call__(self, x):
        x = nnx.gelu(self.norm(self.conv(x)))
        x = doubled_backward(x) if self.planted else x
        return self.head(self.dropout(x.reshape(len(x), -1)))


def nnx_step(model, optimiser, images, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    value, gradient = nnx.value_and_grad(loss)(model)
    optimiser.update(model, gradient)
    return value


def flax_nnx(planted=False):
    model = NnxNetwork(planted, nnx.Rngs(0))
    optimiser = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
    return nnx_step, (model, optimiser, *_images()), {"op": "step"}


def regression(x, y, planted):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    weights = numpyro.sample("weights", dist.Normal(0.0, scale).expand([x.shape[1]]))
    logits = x @ (doubled_backward(weights) if planted else weights)
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


def log_joint(latents, x, y, planted):
    return log_density(regression, (x, y, planted), {}, latents)[0]


def numpyro_density(planted=False):
    x = jax.random.normal(jax.random.key(0), (5000, 20))
    latents = {
        "scale": jnp.array(0.7),
        "weights": 0.1 * jax.random.normal(jax.random.key(1), (20,)),
    }
    return partial(log_joint, planted=planted), (latents, x, (x[:, 0] > 0).astype(int)), {}


def _vector_field(t, y, field):
    return field(y)


def _planted_tanh(x):
    return doubled_backward(jnp.tanh(x))


def ode_loss(field, starts, adjoint):
    def end(start):
        term, solver = diffrax.ODETerm(_vector_field), diffrax.Tsit5()
        return diffrax.diffeqsolve(term, solver, 0.0, 1.0, 0.1, start, field, adjoint=adjoint).ys

    return jnp.mean((jax.vmap(end)(starts) - 1) ** 2)


def _neural_ode(adjoint, planted):
    field = eqx.nn.MLP(4, 4, 32, 1, _planted_tanh if planted else jnp.tanh, key=jax.random.key(0))
    starts = jax.random.normal(jax.random.key(1), (32, 4))
    return partial(ode_loss, adjoint=adjoint), (field, starts), {}


def diffrax_checkpointed(planted=False):
    return _neural_ode(diffrax.RecursiveCheckpointAdjoint(), planted)


def diffrax_backsolve(planted=False):
    return _neural_ode(diffrax.BacksolveAdjoint(), planted)


MODELS = [flax_linen, flax_nnx, numpyro_density, diffrax_checkpointed, diffrax_backsolve]
