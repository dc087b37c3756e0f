"""Code that others wrote: the layers and losses of `torch.nn`, and `torch.distributions`."""

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch_programs import assert_as_pytorch, normal

X, Y, CLASSES = normal(3, 4), normal(3, 4, seed=1), np.array([2, 0, 3])


def signs(y):
    return y.detach().sign()


def in_steps(module, x):
    found = module(x)
    return found[0] if isinstance(found, tuple) else found


# Each has a function that makes the module, and one that calls it.
LAYERS = {
    "Linear": (lambda: nn.Sequential(nn.Linear(4, 5), nn.ReLU(True), nn.Linear(5, 2)), in_steps),
    "Dropout": (lambda: nn.Sequential(nn.Linear(4, 2), nn.Dropout()).eval(), in_steps),
    "BatchNorm": (lambda: nn.BatchNorm1d(4).eval(), in_steps),
    "BatchNorm in training": (lambda: nn.BatchNorm1d(4, track_running_stats=False), in_steps),
    "InstanceNorm": (lambda: nn.InstanceNorm1d(3, affine=True), in_steps),
    "LayerNorm": (lambda: nn.LayerNorm(4), in_steps),
    "RMSNorm": (lambda: nn.RMSNorm(4), in_steps),
    "PReLU": (lambda: nn.PReLU(4), in_steps),
    "weight_norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)), in_steps),
    "Embedding": (lambda: nn.Embedding(4, 2), lambda module, x: module(x.argmax(1))),
    "RNNCell": (lambda: nn.RNNCell(4, 2), in_steps),
    "GRUCell": (lambda: nn.GRUCell(4, 2), lambda module, x: module(x, module(x))),
    "LSTMCell": (lambda: nn.LSTMCell(4, 2), lambda module, x: module(x, module(x))),
    "GRU": (lambda: nn.GRU(4, 2, bidirectional=True), in_steps),
    "LSTM": (lambda: nn.LSTM(4, 2, batch_first=True), lambda module, x: module(x[None])[0]),
    "attention": (
        lambda: nn.TransformerEncoderLayer(4, 2, 5, batch_first=True).eval(),
        lambda module, x: module(x[None], nn.Transformer.generate_square_subsequent_mask(3)),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_with_its_parameters_and_buffers_as_arguments(name):
    make, call = LAYERS[name]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = make().float()
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())

    def f(x, *given):
        named = dict(zip(tensors, given, strict=True))
        return call(lambda *inputs: torch.func.functional_call(module, named, inputs), x)

    arrays = [each.detach().numpy() for each in tensors.values()]
    count = 1 + len([*module.parameters()])
    assert_as_pytorch(f, X.astype("float32"), *arrays, variables=count)


def test_a_module_from_outside_is_a_constant():
    module = nn.Linear(4, 2).double()
    assert_as_pytorch(module, X)
    assert module.weight.grad is None


LOSSES = {
    "L1": lambda x, y, c: nn.L1Loss()(x, y),
    "CrossEntropy": lambda x, y, c: nn.CrossEntropyLoss(label_smoothing=0.1, ignore_index=0)(x, c),
    "CrossEntropy soft": lambda x, y, c: nn.CrossEntropyLoss()(x, y.softmax(1)),
    "KLDiv": lambda x, y, c: nn.KLDivLoss(reduction="batchmean")(x.log_softmax(1), y.softmax(1)),
    "PoissonNLL": lambda x, y, c: nn.PoissonNLLLoss(full=True)(x, y.abs() * 3),
    "GaussianNLL": lambda x, y, c: nn.GaussianNLLLoss(eps=0.5)(x, y, y * y),
    "HingeEmbedding": lambda x, y, c: nn.HingeEmbeddingLoss()(x, signs(y)),
    "MarginRanking": lambda x, y, c: nn.MarginRankingLoss(0.5)(x, y, signs(y)),
    "CosineEmbedding": lambda x, y, c: nn.CosineEmbeddingLoss()(x, y, signs(y[:, 0])),
    "TripletMargin": lambda x, y, c: nn.TripletMarginLoss(swap=True)(x, y, x.flip(0)),
    "MultiLabelSoftMargin": lambda x, y, c: nn.MultiLabelSoftMarginLoss()(x, signs(y).relu()),
    "CosineSimilarity": lambda x, y, c: nn.CosineSimilarity()(x, y),
    "normalize": lambda x, y, c: nn.functional.normalize(x) * nn.functional.one_hot(c, 4),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss(name):
    assert_as_pytorch(LOSSES[name], X, Y, CLASSES)


D = distributions
LOG_DENSITIES = {
    "Normal": lambda x, y, c: D.Independent(D.Normal(x, y.exp()), 1).log_prob(x * y),
    "LogNormal": lambda x, y, c: D.LogNormal(x, 2.0).log_prob(y.exp()),
    "HalfCauchy": lambda x, y, c: D.HalfCauchy(x.exp()).log_prob(y.exp()),
    "Laplace": lambda x, y, c: D.Laplace(x, y.exp()).log_prob(y),
    "StudentT": lambda x, y, c: D.StudentT(y.exp(), x, 1.5).log_prob(y),
    "Gamma": lambda x, y, c: D.Gamma(x.exp(), 2.0).log_prob(y.exp()),
    "Beta": lambda x, y, c: D.Beta(x.exp(), y.exp()).log_prob(y.sigmoid()),
    "Dirichlet": lambda x, y, c: D.Dirichlet(x.exp()).log_prob(y.softmax(1)),
    "Uniform": lambda x, y, c: D.Uniform(x - 9, y + 9).log_prob(x),
    "Weibull": lambda x, y, c: D.Weibull(x.exp(), 1.5).log_prob(y.exp()),
    "VonMises": lambda x, y, c: D.VonMises(x, y.exp() * 3).log_prob(y),
    "Bernoulli": lambda x, y, c: D.Bernoulli(x.sigmoid()).log_prob(signs(y).relu()),
    "Binomial": lambda x, y, c: D.Binomial(5, logits=x).log_prob(c[:, None].to(x.dtype)),
    "Poisson": lambda x, y, c: D.Poisson(x.exp()).log_prob(c[:, None].to(x.dtype)),
    "NegativeBinomial": lambda x, y, c: D.NegativeBinomial(y.exp(), logits=x).log_prob(c[:, None]),
    "Categorical": lambda x, y, c: (
        D.Categorical(logits=x).log_prob(c) + D.Categorical(y.exp()).entropy()
    ),
    "MultivariateNormal": lambda x, y, c: D.MultivariateNormal(
        x[0], y.T @ y + torch.eye(4)
    ).log_prob(x),
    "LowRank": lambda x, y, c: D.LowRankMultivariateNormal(x[0], y.T, x[1].exp()).log_prob(y),
    "Mixture": lambda x, y, c: D.MixtureSameFamily(
        D.Categorical(logits=y[0]), D.Normal(x[0], x[1].exp())
    ).log_prob(y),
    "kl": lambda x, y, c: D.kl_divergence(D.Normal(x, y.exp()), D.Normal(0.0, 1.0)),
    "kl of classes": lambda x, y, c: D.kl_divergence(
        D.Categorical(logits=x), D.Categorical(logits=y)
    ),
}


@pytest.mark.parametrize("name", LOG_DENSITIES)
def test_a_distribution(name):
    assert_as_pytorch(LOG_DENSITIES[name], X, Y, CLASSES)
