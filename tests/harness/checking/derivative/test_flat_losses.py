"""Where finite differences see nothing, a custom rule is never confirmed by running it again."""

import pytest

JAX = """
import jax, jax.numpy as jnp, gradmark

def floor(factor):
    rule = jax.custom_jvp(lambda x: jnp.floor(x))
    rule.defjvp(lambda primals, tangents: (jnp.floor(primals[0]), factor * tangents[0]))
    return rule

total = jnp.sum
"""
TORCH = """
import torch, gradmark

def floor(factor):
    class Floor(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.floor()

        @staticmethod
        def backward(ctx, g):
            return factor * g

    return Floor.apply

total = torch.sum
"""
STAIRS = """
far_off, level = floor(-1000), floor(0)

def inputs(rng):
    return {{"x": 4 * rng.normal(size={size})}}

@gradmark.problem(inputs, wrt="x", using="{family}")
def faulty(x):
    return total((far_off(x) - 0.4) ** 2)

@gradmark.problem(inputs, wrt="x", using="{family}")
def sound(x):
    return total((level(x) - 0.4) ** 2)
"""


@pytest.mark.parametrize(("family", "size"), [("jax", 40), ("torch", 40), ("torch", 20_000)])
def test_a_rule_that_is_far_off_on_a_flat_loss_is_wrong(project, family, size):
    head = JAX if family == "jax" else TORCH
    project.write("p.py", head, STAIRS.format(family=family, size=size))
    cells = project.by("problem", f"check --problem p.py --backend {family}-reverse", 1)
    assert cells["sound"]["status"] == "ok"
    assert cells["faulty"]["status"] == "wrong" and "flat" in cells["faulty"]["reason"]


def test_a_rule_whose_slope_is_too_small_to_see_is_not_called_right(project):
    source = """
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            return -1000 * g * ctx.saved_tensors[0].cos()

    @gradmark.problem(lambda rng: {"x": rng.normal(size=9)}, wrt="x", using="torch")
    def drowned(x):
        return 1 + 1e-22 * Sine.apply(x).sum()
    """
    project.write("p.py", TORCH, source)
    [cell] = project.cells("check --problem p.py --backend torch-reverse", 1)
    assert (cell["check"], cell["rel_error"]) == ("none", None)
    assert "cannot confirm itself" in " ".join(cell["notes"])
