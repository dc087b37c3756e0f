"""`--op step`: a whole training step, which may change its state in place or donate it."""

import copy

import pytest
import torch

JAX = """
from functools import partial
import jax, jax.numpy as jnp, gradmark

def inputs(rng, n=40):
    return {"w": rng.normal(size=n), "x": rng.normal(size=(30, n))}

def loss(w, x):
    return jnp.tanh(x @ w / 8).sum()

@gradmark.problem(inputs, wrt="w")
def step(w, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    return w - 0.1 * gradient, value
"""


def test_steps_must_agree_on_a_finite_state(project, memray):
    source = """
    @step.variant
    @partial(jax.jit, donate_argnums=0)
    def donating(w, x):
        return loss(w, x), {"w": w - 0.1 * jax.grad(loss)(w, x)}

    @step.variant
    def other_rate(w, x):
        return w - 0.2 * jax.grad(loss)(w, x), loss(w, x)

    @step.variant
    def infinite(w, x):
        return w - jax.grad(loss)(w, x) / 0, loss(w, x)

    @step.variant
    def forgetful(w, x):
        return w, jax.value_and_grad(loss)(w, x)[0]
    """
    project.write("p.py", JAX, source)
    for cell in project.cells("run --problem p.py --op step --backend jax-reverse,jax-eager", 1):
        if cell["variant"] in ("step", "donating"):
            assert (cell["status"], cell["check"]) == ("ok", "full"), cell
            assert cell["time_s"] and cell["peak_bytes"]
        else:
            reason = {"other_rate": "2 times", "infinite": "infinite", "forgetful": "0 times"}
            assert cell["status"] == "wrong" and reason[cell["variant"]] in cell["reason"], cell


def test_donation_shows_in_the_memory(project, memray):
    source = """
    import jax, gradmark

    @gradmark.problem(lambda rng: {"w": rng.normal(size=1 << 18)}, wrt="w")
    def step(w):
        return w - 0.1 * jax.grad(lambda w: (w**3).sum())(w)

    step.variant(name="donating")(jax.jit(step.definition.function, donate_argnums=0))
    """
    project.write("p.py", source)
    cells = project.by("variant", "run --problem p.py --op step --backend jax-reverse")
    assert cells["donating"]["peak_bytes"] < (2 << 20) / 10 < 2 << 20 <= cells["step"]["peak_bytes"]


def test_a_loss_is_no_step(project):
    project.write("p.py", JAX.replace("w - 0.1 * gradient, value", "value"))
    cells = project.by(
        "backend", "check --problem p.py --op step --backend jax-eager,jax-forward", 1
    )
    assert "changes none of its inputs" in cells["jax-eager"]["reason"]
    assert cells["jax-forward"]["status"] == "unsupported"


def test_a_step_written_with_xp(project):
    source = """
    import gradmark

    @gradmark.problem(lambda rng: {"w": rng.normal(size=9)}, wrt="w")
    def step(xp, w):
        return w - 0.1 * xp.grad(lambda w: xp.sum(xp.sin(w)))(w)

    @step.rule(op="step")
    def by_hand(xp, w):
        return w - 0.1 * xp.cos(w)
    """
    project.write("p.py", source)
    backends = "jax-reverse,torch-reverse,autograd-reverse,numpy-rule"
    for cell in project.cells(f"check --problem p.py --op step --backend {backends}"):
        assert (cell["status"], cell["check"]) == ("ok", "full"), cell


TORCH = """
import torch, gradmark

def inputs(rng):
    layers = torch.nn.Linear(6, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(6, 1))
    optimiser = torch.optim.AdamW(model.parameters(), 0.01)
    return {"model": model, "optimiser": optimiser, "x": torch.randn(16, 6)}

@gradmark.problem(inputs, wrt="model")
def step(model, optimiser, x):
    optimiser.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimiser.step()
    return loss.item()
"""


def test_a_pytorch_step_with_its_optimiser(project):
    source = """
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, g):
            return 2 * g

    @step.variant
    def planted(model, optimiser, x):
        return step(lambda x: Doubled.apply(model(x)), optimiser, x)

    @step.variant
    def never_zeroed(model, optimiser, x):
        model(x).square().mean().backward()
        optimiser.step()
    """
    project.write("p.py", TORCH, source)
    command = "--problem p.py --op step --backend torch-reverse"
    for cell in project.cells(f"run {command} --dtype float32,float64", 1):
        assert (cell["status"], cell["check"]) == (
            "ok" if cell["variant"] == "step" else "wrong",
            "full",
        ), cell
        assert ("def backward" in str(cell["reason"])) == (cell["variant"] == "planted")
    [cell] = project.cells(f"profile {command} --variant step")
    assert {"p.py:13", "p.py:15"} <= {row["line"] for row in cell["profile"]}


def test_every_call_starts_from_the_same_state(measure, tmp_path):
    model = torch.nn.Linear(3, 1)
    torch.nn.init.constant_(model.bias, 0.25)  # the check's nudge must not change its digits
    optimiser, before = torch.optim.SGD(model.parameters(), 0.1, 0.9), copy.deepcopy(model)

    def step(model, x):
        with (tmp_path / "seen").open("a") as file:
            print(f"{model.bias.item():.4f}", file=file)
        model(x).square().sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    cell = measure(step, model, torch.ones(2, 3), op="step", backend="torch-reverse")[
        "torch-reverse"
    ]
    assert (cell.status, cell.check) == ("ok", "full"), cell
    assert torch.equal(model.weight, before.weight) and not optimiser.state
    seen = (tmp_path / "seen").read_text().split()
    assert seen.count(f"{model.bias.item():.4f}") == len(seen) > len(cell.samples[0])


@pytest.mark.slow
def test_a_compiled_pytorch_step(project):
    project.write("p.py", TORCH)
    [cell] = project.cells("run --problem p.py --op step --backend torch-compile --dtype float32")
    assert (cell["status"], cell["check"]) == ("ok", "partial") and cell["compiles"], cell
