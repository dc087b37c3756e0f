"""A `torch.autograd.Function`, against the same loss left to AD. Its backward pass is checked."""

import torch

import gradmark


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        gate = torch.sigmoid(x)
        ctx.save_for_backward(x, gate)
        return x * gate

    @staticmethod
    def backward(ctx, upstream):
        x, gate = ctx.saved_tensors
        return upstream * gate * (1 + x * (1 - gate))


@gradmark.problem(lambda rng, n=10_000: {"x": rng.normal(size=n)}, wrt="x", using="torch")
def swish(x):
    return Swish.apply(x).sum()


@swish.variant(using="torch")
def left_to_ad(x):
    return (x * torch.sigmoid(x)).sum()
