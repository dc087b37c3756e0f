"""The gradient that comes back to an auxiliary output, against the plain function's."""

import pytest
import torch
from torch.autograd.graph import get_gradient_edge
from torch.utils.checkpoint import checkpoint

import gradmark
from gradmark.acceleration.torch import replaying

X = torch.linspace(-1, 2, 6, dtype=torch.float64)


def layers(x):
    features = x.sin()
    scores = features.square() + x
    loss = (scores.exp() * features).sum() + x.cos().sum()
    return loss, scores, features, loss, x


@pytest.fixture(scope="module")
def accelerated():
    fast = gradmark.accelerate(layers, X)
    assert fast.report.accelerated, fast.report
    return fast


def retained(f, x):
    loss, scores, features, *_ = f(x)
    scores.retain_grad()
    features.retain_grad()
    loss.backward()
    return scores.grad, features.grad, x.grad


def hooked(f, x):
    loss, scores, features, *_ = f(x)
    scores.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
    features.register_hook(torch.square)
    del scores, features
    return torch.autograd.grad(loss, x)


def asked_for(f, x):
    loss, scores, features, _, same = f(x)
    return torch.autograd.grad(loss + scores.sum(), [x, features, same])


def by_its_edge(f, x):
    loss, _, features, *_ = f(x)
    return torch.autograd.grad(loss, [get_gradient_edge(features)])


def from_another_output(f, x):
    _, scores, features, *_ = f(x)
    return torch.autograd.grad(scores[2], features)


def penalised(f, x):
    loss, _, features, *_ = f(x)
    [slope] = torch.autograd.grad(loss, features, create_graph=True)
    return torch.autograd.grad(loss + slope.square().sum(), x)


def checkpointed(f, x):
    return retained(lambda x: checkpoint(f, x, use_reentrant=False), x)


@pytest.mark.parametrize(
    "use", [retained, hooked, asked_for, by_its_edge, from_another_output, penalised, checkpointed]
)
def test_it_is_the_originals(accelerated, use):
    unwatched(accelerated, X.clone().requires_grad_())
    before = accelerated.dispatcher.answered
    torch.testing.assert_close(*[use(f, X.clone().requires_grad_()) for f in (accelerated, layers)])
    assert accelerated.dispatcher.answered > before


def unwatched(f, x):
    loss, *_, again, _ = f(x)
    assert again is loss
    loss /= 2
    loss.backward()
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        loss.backward()
    return x.grad


def test_the_kernel_alone_serves_if_nobody_asks(accelerated, monkeypatch):
    monkeypatch.delattr(replaying, "_replayed")
    before = accelerated.dispatcher.answered
    torch.testing.assert_close(
        *[unwatched(f, X.clone().requires_grad_()) for f in (accelerated, layers)]
    )
    assert accelerated.dispatcher.answered == before + 1
