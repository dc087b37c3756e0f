"""Correct losses in JAX, for the mutation test."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from faults import layers, mutable


def identity(arrays, spoil):
    def on_the_host(*gradients):
        return [*map(np.asarray, spoil([*map(np.asarray, gradients)]))]

    same = jax.custom_vjp(lambda each: each)
    same.defvjp(
        lambda each: (each, None),
        lambda _, gradients: (jax.pure_callback(on_the_host, gradients, *gradients),),
    )
    return same(list(arrays))


loss = partial(mutable, "jax", identity)


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


@loss(w=(8, 5), b=(5,))
def softmax_regression(p, d):
    return cross_entropy(d["x"] @ p["w"] + p["b"], d["labels"]), 1e-2 * jnp.sum(p["w"] ** 2)


@loss(w1=(8, 16), b1=(16,), w2=(16, 5))
def relu_network(p, d):
    hidden = jax.nn.relu(d["x"] @ p["w1"] + p["b1"])
    return cross_entropy(hidden @ p["w2"], d["labels"]), 1e-2 * jnp.abs(p["w2"]).sum()


@loss(q=(8, 8), k=(8, 8), v=(8, 8), key_bias=(8,), table=(12, 8))
def attention(p, d):
    x = p["table"][d["tokens"]]
    scores = jnp.einsum("bid,bjd->bij", x @ p["q"], x @ p["k"] + p["key_bias"])
    out = jax.nn.softmax(scores, where=jnp.tri(8, dtype=bool)) @ x @ p["v"]
    return jnp.mean((out - x) ** 2), 1e-2 * jnp.mean(scores**2)


@loss(recurrent=(8, 8), gate=(8, 8), read=(8,))
def recurrent(p, d):
    def step(h, x):
        keep = jax.nn.sigmoid(x @ p["gate"])
        return (h := keep * h + (1 - keep) * jnp.tanh(h @ p["recurrent"] + x)), h @ p["read"]

    last, outputs = jax.lax.scan(step, jnp.zeros(8), d["x"])
    return jnp.mean((outputs - d["y"]) ** 2), 0.1 * last @ last


@loss(log_lengths=(8,), log_noise=(1,))
def gaussian_process(p, d):
    z = d["x"] / jnp.exp(1 + p["log_lengths"])
    kernel = jnp.exp(-jnp.sum((z[:, None] - z) ** 2, -1) / 2)
    lower = jnp.linalg.cholesky(kernel + jnp.exp(p["log_noise"]) * jnp.eye(32))
    white = jax.scipy.linalg.solve_triangular(lower, d["y"], lower=True)
    return white @ white / 2, jnp.log(jnp.diag(lower)).sum()


@loss(w=(8, 5), values=(5,))
def temporal_difference(p, d):
    value = jnp.tanh(d["x"] @ p["w"]) @ p["values"]
    target = d["y"][:-1] + 0.9 * jax.lax.stop_gradient(value[1:])
    return jnp.mean((value[:-1] - target) ** 2), 1e-2 * jnp.sum(p["values"] ** 2)


@loss(w1=(1, 8), b1=(8,), w2=(8,))
def physics_informed(p, d):
    def u(t):
        return jnp.tanh(t * p["w1"][0] + p["b1"]) @ p["w2"]

    residual = jax.vmap(lambda t: jax.grad(jax.grad(u))(t) + u(t))(d["y"])
    return jnp.mean(residual**2), (u(0.0) - 1) ** 2


@loss(kernel=(3, 1, 3, 3), bias=(3,))
def convolution(p, d):
    maps = jax.lax.conv(d["x"].reshape(4, 1, 8, 8), p["kernel"], (1, 1), "SAME")
    pooled = (maps + p["bias"][:, None, None]).reshape(4, 3, 4, 2, 4, 2).max((3, 5))
    return jnp.mean(jax.nn.gelu(pooled) ** 2), 1e-2 * jnp.sum(p["kernel"] ** 2)


@loss(points=(6, 8), weights=(6,))
def sinkhorn(p, d):
    cost, lse = jnp.sum((d["x"][:, None] - p["points"]) ** 2, -1), jax.nn.logsumexp
    mass = jax.nn.log_softmax(p["weights"])
    plan = jax.lax.fori_loop(
        0, 10, lambda _, k: (k := k - lse(k, 1, keepdims=True)) - lse(k, 0) + mass, -cost
    )
    return jnp.sum(jnp.exp(plan) * cost), jnp.sum(jnp.exp(mass) * mass)


@loss(w=(8, 5), b=(5,))
def single_precision_logits(p, d):
    logits = (d["x"] @ p["w"] + p["b"]).astype(jnp.float32)
    return cross_entropy(logits, d["labels"]), 1e-2 * jnp.mean(jax.nn.logsumexp(logits, 1) ** 2)


@loss(signal=(32,), window=(32,))
def spectrum(p, d):
    power = jnp.abs(jnp.fft.rfft(p["signal"] * jax.nn.sigmoid(p["window"]) - d["y"])) ** 2
    return jnp.mean(jnp.log1p(power)), 0.1 * jnp.sum(jnp.diff(p["signal"]) ** 2)


@loss(**layers(12, 8))
def vanishing_gradients(p, d):
    x = d["x"]
    for n in range(12):
        x = jax.nn.sigmoid(2 * x @ p[f"w{n}"] + p[f"b{n}"])
    return jnp.mean((x.sum(1) - d["y"]) ** 2), 1e-2 * jnp.sum(p["w11"] ** 2)
