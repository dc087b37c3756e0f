"""Layers and samplers whose documented gradient is not the slope of one seeded call."""

import pytest

TORCH = """
import torch, gradmark
from torch import distributions, nn

class Skewed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return 1.03 * g
"""


def assert_only_the_planted_fault_is_wrong(cells):
    assert {cell["variant"] == "planted" for cell in cells} == {True, False}
    for cell in cells:
        expected = "wrong" if cell["variant"] == "planted" else "ok"
        found = cell["status"], cell["check"]
        assert found == (expected, "full"), (cell["params"], cell["reason"], cell["notes"])


EMBEDDING = """
def inputs(rng, layer="Embedding", frozen=False):
    table = getattr(nn, layer)(12, 5, max_norm=2.0).requires_grad_(not frozen)
    return {"model": nn.Sequential(table, nn.Linear(5, 2)), "words": torch.randint(12, (4, 3))}

@gradmark.problem(inputs, wrt="model")
def f(model, words):
    return model(words).tanh().square().sum()

@f.variant
def planted(model, words):
    return model[1](Skewed.apply(model[0](words))).tanh().square().sum() if (
        model[0].weight.requires_grad
    ) else Skewed.apply(f(model, words))
"""


@pytest.mark.parametrize("param", ["layer=Embedding,EmbeddingBag", "frozen=true"])
def test_an_embedding_may_shorten_its_rows(project, param):
    project.write("p.py", TORCH, EMBEDDING)
    command = f"run --problem p.py --backend torch-reverse --dtype float32 --param {param}"
    assert_only_the_planted_fault_is_wrong(project.cells(command, 1))


def test_an_embedding_that_is_looked_up_twice_has_a_second_derivative(project):
    source = """
    @gradmark.problem(lambda rng: {"w": torch.randn(8, 5)}, wrt="w")
    def f(w):
        first = nn.functional.embedding(torch.arange(4), w, max_norm=1.0)
        second = nn.functional.embedding(torch.arange(4, 8), w, max_norm=1.0)
        return (first * second).sin().sum()
    """
    project.write("p.py", TORCH, source)
    for cell in project.cells("check --problem p.py --op hvp --backend torch-reverse"):
        assert (cell["status"], cell["check"]) == ("ok", "full"), cell["reason"]


def test_shortened_rows_excuse_no_other_change_of_an_input(project):
    source = """
    @f.variant
    def planted_too(model, words):
        loss = f(model, words)
        model[1].bias.data += 1
        return loss
    """
    project.write("p.py", TORCH, EMBEDDING, source)
    [cell] = project.cells("check --problem p.py --backend torch-reverse --variant planted_too", 1)
    assert "changes its inputs" in cell["reason"]


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
def test_pytorchs_rejection_samplers(project, dtype):
    source = """
    DRAWS = {
        "gamma": lambda a: distributions.Gamma(a, a.flip(0)).rsample((3,)),
        "beta": lambda a: distributions.Beta(a, a.flip(0)).rsample(),
        "dirichlet": lambda a: distributions.Dirichlet(a).rsample((2,)),
        "student": lambda a: distributions.StudentT(a + 2, a).rsample(),
        "detached": lambda a: a * distributions.Gamma(a, 1).sample(),
        "shares": lambda a: a * distributions.Dirichlet(a).sample(),
    }

    def inputs(rng, kind="gamma"):
        return {"a": torch.tensor(rng.uniform(0.5, 3, 6)), "kind": kind}

    @gradmark.problem(inputs, wrt="a")
    def f(a, kind):
        torch.manual_seed(3)
        return (DRAWS[kind](a) - a).sin().sum()

    @f.variant
    def planted(a, kind):
        return f(Skewed.apply(a), kind)
    """
    project.write("p.py", TORCH, source)
    kinds = "gamma,beta,dirichlet,student,detached,shares" if dtype == "float64" else "gamma,beta"
    command = f"check --problem p.py --backend torch-reverse --dtype {dtype} --param kind={kinds}"
    assert_only_the_planted_fault_is_wrong(project.cells(command, 1))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
def test_jaxs_rejection_samplers(project, dtype):
    source = """
    import jax, jax.numpy as jnp, gradmark
    from jax.random import dirichlet, gamma

    skewed = jax.custom_vjp(lambda x: x)
    skewed.defvjp(lambda x: (x, None), lambda _, g: (1.03 * g,))

    def inputs(rng):
        return {"a": rng.uniform(0.5, 3, 6), "key": jax.random.key(1)}

    @gradmark.problem(inputs, wrt="a")
    def f(a, key):
        return jnp.sin(gamma(key, a) + dirichlet(key, a) - a).sum()

    @f.variant
    def planted(a, key):
        return f(skewed(a), key)
    """
    project.write("p.py", source)
    command = f"check --problem p.py --backend jax-reverse --dtype {dtype}"
    assert_only_the_planted_fault_is_wrong(project.cells(command, 1))
