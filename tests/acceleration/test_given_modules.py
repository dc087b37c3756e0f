"""Calls of PyTorch code whose variables are among no arguments."""

import torch

import gradmark


def test_a_closure_of_no_arguments_is_accelerated():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    fast = gradmark.accelerate(lambda: (x**3).sum())
    fast().backward()
    assert fast.report.accelerated
    assert x.grad.tolist() == [3.0, 12.0]


def test_a_lazy_module_comes_back_as_a_module_that_is_still_lazy():
    model = torch.nn.LazyLinear(2)
    same = gradmark.accelerate(model, torch.ones(3))
    assert isinstance(same, torch.nn.Module)
    assert "lazy" in same.report.reason
    assert model.has_uninitialized_params()
