"""Second differences of a ReLU network cross kinks, which must not count against a right result."""

import checking
import numpy as np
import pytest

from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

CONVOLUTIONS = """
import torch, gradmark
from torch import nn

def inputs(rng):
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    layers += [nn.Flatten(), nn.Linear(8, 5)]
    return {"model": nn.Sequential(*layers).eval(), "images": torch.rand(6, 3, 24, 24)}

@gradmark.problem(inputs, wrt="model")
def f(model, images):
    return model(images).logsumexp(1).mean()

@f.variant
def bent(model, images):
    # This leaves the value and the gradient as they are, and adds to the Hessian.
    weight = model[1].weight
    return f(model, images) + 0.005 * (weight - weight.detach()).square().sum()
"""


def test_every_order_is_right_on_a_convolutional_network_and_a_fault_is_not(project):
    project.write("p.py", CONVOLUTIONS)
    cells = project.cells(
        "check --problem p.py --op hvp --backend torch-reverse --dtype float32", 1
    )
    assert len(cells) > 2
    for cell in cells:
        expected = "ok" if cell["variant"] == "f" else "wrong"
        assert (cell["status"], cell["check"]) == (expected, "full"), cell["reason"]


def hinges(xp, w, x):
    return xp.log(xp.mean(xp.maximum(x @ w, 0.0)))


def with_product(factor):
    def rule(xp, w, x, tangent):
        slope = x.T @ (x @ w > 0) / np.maximum(x @ w, 0).sum()
        return hinges(xp, w, x), -factor * slope * (slope @ tangent)

    return Implementation("rule", rule, "rule", op="hvp")


@pytest.mark.parametrize("size", ["small", "large"])
def test_many_kinks_hide_no_fault_whatever_the_allowance(size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    rng = np.random.default_rng(0)
    timed, other = (
        InputValues({"w": rng.normal(size=6), "x": rng.normal(size=(20_000, 6))}, ("w",))
        .cast("float64")
        .seeded(OPERATORS["hvp"], (), seed)
        for seed in range(2)
    )
    points = checking.reference(hinges, "hvp", timed, other)
    right = checking.check_against(points, with_product(1))
    assert (right.fault, right.level) == (None, "full")
    assert checking.check_against(points, with_product(1.001)).fault
