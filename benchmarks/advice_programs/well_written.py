"""Losses that have nothing wrong with them."""

import autograd.numpy as anp
import jax
import jax.numpy as jnp
import torch
from torch import nn

import gradmark


def regression(rng, n=5000, width=100):
    x = rng.normal(size=(n, width))
    return {"w": rng.normal(size=width) / 10, "x": x, "y": rng.choice([-1.0, 1.0], n)}


def network(rng):
    shapes = (128, 256), (256, 256), (256, 10)
    return {"ws": [rng.normal(size=each) / 16 for each in shapes], "x": rng.normal(size=(256, 128))}


def sequence(rng):
    return {"w": rng.normal(size=(32, 32)) / 10, "xs": rng.normal(size=(200, 8, 32))}


def attention(rng):
    return {name: rng.normal(size=(4, 128, 64)) for name in "qkv"}


def fit(rng):
    return {"theta": rng.normal(size=6), "t": rng.random(3000)}


def images(rng):
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Conv2d(16, 16, 3), nn.Tanh())
    return {"model": model, "x": rng.normal(size=(4, 3, 24, 24))}


def classifier(rng):
    model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 10))
    return {"model": model, "x": rng.normal(size=(128, 256)), "y": rng.integers(10, size=128)}


@gradmark.problem(regression, wrt="w", using="jax")
def jax_logistic(w, x, y):
    return jnp.mean(jnp.logaddexp(0, -y * (x @ w)))


@gradmark.problem(network, wrt="ws", using="jax")
def jax_network(ws, x):
    for w in ws:
        x = jnp.tanh(x @ w)
    return jnp.mean(x**2)


@gradmark.problem(sequence, wrt="w", using="jax")
def jax_scan(w, xs):
    state, _ = jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), xs[0], xs)
    return jnp.sum(state**2)


@gradmark.problem(attention, wrt=("q", "k", "v"), using="jax")
def jax_attention(q, k, v):
    return jnp.sum((jax.nn.softmax(q @ k.mT / 8) @ v) ** 2)


@gradmark.problem(fit, wrt="theta", using="jax", op="jacobian")
def jax_fit(theta, t):
    return jnp.sin(t[:, None] * theta[:3]) @ theta[3:]


@gradmark.problem(images, wrt="model", using="torch")
def torch_convolutions(model, x):
    return model(x).square().mean()


@gradmark.problem(classifier, wrt="model", using="torch")
def torch_classifier(model, x, y):
    return nn.functional.cross_entropy(model(x), y)


@gradmark.problem(attention, wrt=("q", "k", "v"), using="torch")
def torch_attention(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v).square().sum()


@gradmark.problem(regression, wrt="w", using="autograd")
def autograd_logistic(w, x, y):
    return anp.mean(anp.logaddexp(0, -y * anp.dot(x, w)))


@gradmark.problem(network, wrt="ws", using="autograd")
def autograd_network(ws, x):
    for w in ws:
        x = anp.tanh(anp.dot(x, w))
    return anp.mean(x**2)
