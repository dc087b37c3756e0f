"""Correct losses in PyTorch, for the mutation test."""

from functools import partial

import torch
from faults import layers, mutable
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, spoil, *arrays):
        ctx.spoil = spoil
        return tuple(each.clone() for each in arrays)

    @staticmethod
    def backward(ctx, *gradients):
        return None, *map(torch.tensor, ctx.spoil([each.numpy() for each in gradients]))


loss = partial(mutable, "torch", lambda arrays, spoil: Identity.apply(spoil, *arrays))


@loss(table=(12, 8), w=(12, 8), b=(12,))
def padded_language_model(p, d):
    hidden = functional.embedding(d["tokens"][:, :-1], p["table"], padding_idx=0)
    logits = functional.linear(hidden, p["w"], p["b"]).flatten(0, 1)
    fit = functional.cross_entropy(logits.float(), d["tokens"][:, 1:].flatten())
    return fit, 1e-2 * p["w"].square().sum()


@loss(qkv=(24, 8), gain=(8,), shift=(8,), out=(8, 8))
def transformer_block(p, d):
    x = functional.layer_norm(d["x"].view(4, 8, 8), (8,), 1 + p["gain"], p["shift"])
    q, k, v = functional.linear(x, p["qkv"]).chunk(3, -1)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True) @ p["out"]
    return functional.mse_loss(mixed, x), 0.1 * mixed.abs().mean()


@loss(kernel=(4, 1, 3, 3), bias=(4,), gain=(4,), head=(5, 4))
def batch_norm_convolution(p, d):
    maps = functional.conv2d(d["x"].view(4, 1, 8, 8), p["kernel"], p["bias"])
    maps = functional.batch_norm(maps, None, None, 1 + p["gain"], training=True).relu()
    logits = functional.linear(functional.max_pool2d(maps, 2).mean((2, 3)), p["head"])
    return functional.cross_entropy(logits, d["labels"][:4]), 1e-2 * p["kernel"].square().sum()


@loss(w=(8, 6), b=(6,))
def mapped_rows(p, d):
    rows = torch.func.vmap(lambda row: torch.tanh(row @ p["w"] + p["b"]))(d["x"])
    return rows.square().mean(), 0.1 * rows.mean(0).exp().sum()


@loss(w=(8, 8), b=(8,))
def jacobian_penalty(p, d):
    out, slope = torch.func.jvp(
        lambda x: torch.tanh(x @ p["w"] + p["b"]), (d["x"],), (torch.ones_like(d["x"]),)
    )
    return functional.mse_loss(out, d["x"]), 0.1 * slope.square().mean()


@loss(encoder=(8, 4), codes=(6, 4), decoder=(4, 8))
def vector_quantiser(p, d):
    z = d["x"] @ p["encoder"]
    code = p["codes"][torch.cdist(z, p["codes"]).argmin(1)]
    rebuilt = (z + (code - z).detach()) @ p["decoder"]
    return functional.mse_loss(rebuilt, d["x"]), functional.mse_loss(code, z.detach())


@loss(w=(8, 6), log_temperature=(1,))
def contrastive(p, d):
    a, b = functional.normalize(d["x"] @ p["w"]).chunk(2)
    logits, same = a @ b.T * (2 + p["log_temperature"]).exp(), torch.arange(16)
    return functional.cross_entropy(logits, same), functional.cross_entropy(logits.T, same)


@loss(mean=(8, 4), log_variance=(8, 4), decoder=(4, 8))
def autoencoder(p, d):
    mean, log_variance = d["x"] @ p["mean"], d["x"] @ p["log_variance"]
    z = mean + (log_variance / 2).exp() * d["x"].flip(0)[:, :4]
    divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
    return functional.smooth_l1_loss(z @ p["decoder"], d["x"]), divergence


@loss(left=(32, 8), right=(8, 8))
def nuclear_norm(p, d):
    product = p["left"] @ p["right"]
    return functional.mse_loss(product, d["x"]), 0.1 * torch.linalg.svdvals(product).sum()


@loss(**layers(4, 8))
def checkpointed(p, d):
    x = d["x"]
    for n in range(4):
        x = checkpoint(functional.linear, x, p[f"w{n}"], p[f"b{n}"], use_reentrant=False).tanh()
    return functional.mse_loss(x.sum(1), d["y"]), 0.1 * x.square().mean()


@loss(w=(8, 13), b=(13,))
def connectionist_temporal(p, d):
    scores = (d["x"] @ p["w"] + p["b"]).view(8, 4, 13).log_softmax(-1)
    fit = functional.ctc_loss(scores, d["tokens"][:, :3] + 1, [8] * 4, [3] * 4)
    return fit, 0.1 * (scores.exp() * scores).sum(-1).mean()


@loss(**layers(100, 8))
def two_hundred_arrays(p, d):
    x = d["x"]
    for n in range(100):
        x = x + 0.1 * torch.tanh(functional.linear(x, p[f"w{n}"], p[f"b{n}"]))
    return functional.mse_loss(x.mean(1), d["y"]), 1e-2 * p["w50"].square().sum()
