"""A gradient for each example, in each way, for `xp` code and for PyTorch's and Flax's models."""

import numpy as np
import pytest

LINEAR = """
import numpy as np
import gradmark

def inputs(rng, n=10):
    return {"w": rng.normal(size=3), "x": rng.normal(size=(n, 3)), "y": rng.normal(size=n)}

@gradmark.problem(inputs, wrt="w", batch=("x", "y"))
def squares(xp, w, x, y):
    return xp.mean((x @ w - y) ** 2)
"""
RULES = """
@squares.rule(op="per-example")
def by_hand(xp, w, x, y):
    miss = x @ w - y
    return miss**2, 2 * miss[:, None] * x

@squares.rule(op="per-example")
def shares_of_the_mean(xp, w, x, y):
    miss = x @ w - y
    return miss**2, 2 * miss[:, None] * x / len(x)

@squares.rule(op="per-example")
def out_of_order(xp, w, x, y):
    miss = x @ w - y
    return miss**2, xp.roll(2 * miss[:, None] * x, 1, 0)
"""


def verdicts(cells):
    return {(cell.status, cell.check) for cell in cells}


def test_each_way_gives_the_closed_form(project):
    project.write("p.py", LINEAR)
    command = (
        "run --problem p.py --op per-example --backend jax-reverse,torch-reverse,autograd-reverse"
    )
    cells = project.cells(f"{command} --option chunk=4")
    rng = np.random.default_rng(0)
    w, x, y = rng.normal(size=3), rng.normal(size=(10, 3)), rng.normal(size=10)
    ways = [("loop", None), ("vmap", None), ("chunks", 4)]
    assert [(it["options"]["batching"], it["chunk"]) for it in cells] == [*ways, *ways, ways[0]]
    for cell in cells:
        assert (cell["status"], cell["check"]) == ("ok", "full")
        assert cell["value"] == pytest.approx(np.linalg.norm((x @ w - y) ** 2))
        assert cell["derivative_norm"] == pytest.approx(np.linalg.norm(2 * (x @ w - y) * x.T))


def test_rules_are_checked_example_by_example(project):
    project.write("p.py", LINEAR, RULES)
    cells = project.by("variant", "check --problem p.py --op per-example --backend numpy", 1)
    assert [cells[name]["status"] for name in sorted(cells)] == ["ok", "wrong", "wrong"]
    assert "0.1 times the true one" in cells["shares_of_the_mean"]["reason"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('("x", "y")', '("x", "z")', "batch names 'z': name inputs that wrt does not (x, y)"),
        ('("x", "y")', '"w"', "batch names 'w'"),
        ("normal(size=n)", "normal(size=n + 1)", "x has 10, y has 11"),
    ],
)
def test_a_bad_batch_is_refused(project, old, new, message):
    project.write("p.py", LINEAR.replace(old, new))
    refusal = project.refusal("check --problem p.py --op per-example --backend autograd-reverse")
    assert message in " ".join(refusal.split())


def test_without_a_batch_it_says_how_to_name_one(project):
    project.write("p.py", LINEAR.replace(', batch=("x", "y")', ""))
    [cell] = project.cells("check --problem p.py --op per-example --backend jax-reverse", 1)
    assert cell["status"] == "unsupported" and "batch=" in cell["reason"]


def classify(model, x, y):
    import torch

    return torch.nn.functional.cross_entropy(model(x), y), {"count": len(x)}


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_a_pytorch_module(measure, dropout):
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3))
    x, y = torch.randn(6, 5), torch.randint(3, (6,))
    rows = []
    for at in range(6):
        loss, _ = classify(model, x[at : at + 1], y[at : at + 1])
        rows += [each.ravel() for each in torch.autograd.grad(loss, model.parameters())]
    for batching in ("loop", "chunks"):
        options = {"op": "per-example", "options": {"batching": batching}}
        cells = measure(classify, model, x, y, batch=(1, 2), backend="torch-reverse", **options)
        assert verdicts(cells.values()) == {("ok", "full")}
        norm = cells["torch-reverse"].derivative_norm
        assert dropout or norm == pytest.approx(torch.cat(rows).norm().item(), rel=1e-4)


def test_a_flax_model(measure):
    import jax
    from flax import nnx

    def loss(model, batch):
        return ((model(batch["x"]) - batch["y"]) ** 2).mean()

    model = nnx.Linear(4, 1, rngs=nnx.Rngs(0))
    x, y = (jax.random.normal(jax.random.key(at), (7, n)) for at, n in enumerate((4, 1)))
    options = {"op": "per-example", "options": {"batching": "vmap"}}
    cells = measure(loss, model, {"x": x, "y": y}, batch="batch", **options)
    assert verdicts(cells.values()) == {("ok", "full")}
    true = np.linalg.norm(2 * (model(x) - y) * np.c_[x, np.ones(7)])
    assert cells["jax-reverse"].derivative_norm == pytest.approx(true, rel=1e-4)
