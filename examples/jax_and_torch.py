"""One loss as JAX and as PyTorch code. The two are checked against each other, and ranked."""

import jax
import torch

import gradmark


def inputs(rng, points=1000, features=20, classes=5):
    layer = {"weight": rng.normal(size=(features, classes)), "bias": rng.normal(size=classes)}
    x, labels = rng.normal(size=(points, features)), rng.integers(classes, size=points)
    return {"layer": layer, "temperature": 2.0, "x": x, "labels": labels}


@gradmark.problem(inputs, wrt=("layer", "temperature"), using="jax")
def cross_entropy(layer, temperature, x, labels):
    scores = jax.nn.log_softmax((x @ layer["weight"] + layer["bias"]) / temperature)
    return -jax.numpy.take_along_axis(scores, labels[:, None], axis=1).mean()


@cross_entropy.variant(using="torch")
def in_torch(layer, temperature, x, labels):
    logits = (x @ layer["weight"] + layer["bias"]) / temperature
    return torch.nn.functional.cross_entropy(logits, labels)
