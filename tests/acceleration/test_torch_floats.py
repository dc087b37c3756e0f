"""A float argument that changes at each call, against the plain function."""

import math

import pytest
import torch
from torch.nn import functional as F

import gradmark
from gradmark.acceleration.torch import budget

X = torch.linspace(-1, 2, 6).requires_grad_()
WEIGHTS = [1 - 0.1**power for power in range(1, 12)]


@pytest.fixture(autouse=True)
def ample_budget(monkeypatch):
    monkeypatch.setattr(budget, "SHARE_OF_THE_ORIGINAL", 1e9)


def answered(f, weights):
    """By kernels. Each result is compared with the plain function's."""
    fast = gradmark.accelerate(f, X, kwargs={"weight": 0.25})
    assert fast.report.accelerated, fast.report
    for weight in weights:
        found = []
        for each in (fast, f):
            torch.manual_seed(0)
            loss, *others = each(X, weight=weight)
            found.append((loss, others, torch.autograd.grad(loss, X)))
        torch.testing.assert_close(*found)
    return fast, fast.dispatcher.answered


def test_one_kernel_takes_every_value_and_python_does_its_arithmetic(race):
    def loss(x, weight):
        assert isinstance(weight, float)
        return [(x.sin() * weight - weight**2 + x.exp() / (1 - weight)).sum()]

    fast, count = answered(loss, WEIGHTS)
    assert count >= len(WEIGHTS) - 2 * budget.STREAK
    assert race.count == 2
    assert fast(X, weight=1.0)[0] == math.inf


def test_regions_take_it_too():
    def loss(x, weight):
        state = F.dropout(x)
        for _ in range(12):
            state = torch.tanh(state * weight + x)
        return [state.sum()]

    assert answered(loss, WEIGHTS)[1]


def compares(x, weight):
    return [x.sin().sum() * (2 if isinstance(weight, float) and weight > 0.5 else 1)]


def asks_if_it_is_zero(x, weight):
    return [x.sin().sum() * (1 if weight else 2)]


def writes(x, weight):
    y = alias = x.sin()
    y *= weight
    return [alias.sum()]


def iterates(x, weight):
    for _ in range(100):
        weight = weight * (1 - weight)
    return [x.sin().sum() * weight]


def returns_it(x, weight):
    return [x.sin().sum(), weight]


@pytest.mark.parametrize("f", [compares, asks_if_it_is_zero, writes, iterates, returns_it])
def test_another_use_of_it_goes_to_the_original(f):
    assert answered(f, [*(1 - step * 1e-9 for step in range(10)), 0.0, 0.1])[1] == 0
