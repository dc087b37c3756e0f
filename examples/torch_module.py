"""A `torch.nn.Module` with batch normalisation, in training mode. Its gradient is by parameter."""

import torch
from torch import nn

import gradmark


def inputs(rng, batch=128, width=64):
    model = nn.Sequential(
        nn.Linear(10, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 1)
    )
    return {"model": model, "x": torch.randn(batch, 10), "y": torch.randn(batch, 1)}


@gradmark.problem(inputs, wrt="model", using="torch")
def regression(model, x, y):
    return nn.functional.mse_loss(model(x), y)
