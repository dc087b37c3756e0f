"""bench run --problem examples/per_example.py --backend torch-reverse"""

import torch
from torch import nn

import gradmark


def inputs(rng, n=128):
    model = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 10))
    return {"model": model, "x": rng.normal(size=(n, 64)), "labels": rng.integers(10, size=n)}


@gradmark.problem(inputs, wrt="model", batch=("x", "labels"), op="per-example")
def classifier(model, x, labels):
    return torch.nn.functional.cross_entropy(model(x), labels)
