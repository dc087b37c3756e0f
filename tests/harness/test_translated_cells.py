"""A function that is written for one framework, measured on the others."""

import json
import time

import numpy as np
import pytest

import gradmark
from gradmark.backends.operators import translated

HEAD = """
import numpy as np
import gradmark

def inputs(rng):
    return {"w": np.array([1.0, 2.0, 3.0]), "x": np.arange(6.0).reshape(2, 3) / 10}
"""
# Σᵢ (xᵢ·w)³, where x·w is (0.8, 2.6)
CUBES = {
    "torch": """
import torch

@gradmark.problem(inputs, wrt="w", batch="x")
def cubes(w, x):
    y = torch.mv(x, w)
    return torch.sum(y * y * y), {"largest": x.max()}
""",
    "jax": """
import jax.numpy as jnp

@gradmark.problem(inputs, wrt="w", batch="x")
def cubes(w, x):
    y = jnp.dot(x, w)
    return jnp.sum(y * y * y), {"largest": x.max()}
""",
}
X, PRODUCTS = np.arange(6.0).reshape(2, 3) / 10, np.array([0.8, 2.6])
NORMS = {
    "gradient": np.linalg.norm(3 * PRODUCTS**2 @ X),
    "hessian": np.linalg.norm(X.T @ np.diag(6 * PRODUCTS) @ X),
    "per-example": np.linalg.norm(3 * PRODUCTS[:, None] ** 2 * X),
}


@pytest.mark.parametrize(
    ("source", "backends"),
    [("torch", "jax-reverse,autograd-reverse"), ("jax", "torch-reverse,torch-forward")],
)
def test_a_translation_gives_each_operators_closed_form(project, source, backends):
    project.write("p.py", HEAD, CUBES[source])
    options = "--option order=forward-over-reverse --option batching=loop"
    cells = project.cells(
        f"check --problem p.py --backend {backends} --op {','.join(NORMS)} {options}"
    )
    ran = [cell for cell in cells if (cell["mode"], cell["op"]) != ("forward", "per-example")]
    assert len(ran) >= 5
    for cell in ran:
        assert (cell["status"], cell["check"]) == ("ok", "full"), cell["reason"]
        assert cell["translated_from"] == source
        assert cell["derivative_norm"] == pytest.approx(NORMS[cell["op"]])


def test_measure_keeps_its_backends_unless_others_are_named(measure):
    import jax.numpy as jnp

    def f(x):
        return jnp.sum(jnp.sin(x))

    assert [*measure(f, jnp.ones(3))] == ["jax-reverse", "jax-eager"]
    [cell] = measure(f, jnp.ones(3), backend="torch-reverse").values()
    assert (cell.status, cell.translated_from) == ("ok", "jax")
    assert cell.derivative_norm == pytest.approx(3**0.5 * np.cos(1))


def test_alternatives_on_numpys_arrays_each_run_on_their_own_framework(measure):
    import jax.numpy as jnp
    import torch

    alternatives = {"jax": lambda x: jnp.sin(x).sum(), "torch": lambda x: torch.sin(x).sum()}
    cells = measure(alternatives, np.ones(3), backend=["jax-reverse", "torch-reverse"])
    for name, cell in cells.items():
        assert (cell.status, cell.family, cell.translated_from) == ("ok", name, None)
    assert [*cells] == ["jax", "torch"]


def test_a_module_with_buffers_is_translated(measure):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).eval()
    model[1].running_mean += 0.5
    x = torch.randn(5, 3)

    def loss(model, x):
        return model(x).tanh().square().mean()

    cell = measure(loss, model, x, backend="jax-reverse")["jax-reverse"]
    gradient = torch.autograd.grad(loss(model, x), [*model.parameters()])
    norm = torch.cat([each.ravel() for each in gradient]).norm().item()
    assert (cell.status, cell.check) == ("ok", "full"), cell.reason
    assert cell.derivative_norm == pytest.approx(norm, rel=1e-4)


def test_translating_is_not_counted_as_compiling(project, clock, monkeypatch):
    def slowly(*arguments, translate=translated.translate):
        time.sleep(7)
        return translate(*arguments)

    monkeypatch.setattr(translated, "translate", slowly)
    project.write("p.py", HEAD, CUBES["jax"])
    [cell] = project.cells("run --problem p.py --backend autograd-reverse")
    assert (cell["status"], cell["compiles"]) == ("ok", 0)
    assert cell["compile_s"] < 1


def test_what_cannot_be_carried_over_is_unsupported_at_its_line(project):
    source = """
    import torch

    @gradmark.problem(inputs, wrt="w")
    def f(w, x):
        kept = w[w > 1.5]
        return torch.sum(kept**2)
    """
    project.write("p.py", HEAD, source)
    [cell] = project.cells("check --problem p.py --backend autograd-reverse", status=1)
    assert cell["status"] == "unsupported"
    assert "p.py:12: kept = w[w > 1.5]" in cell["reason"]
    assert "numba-fused" not in cell["reason"]


def test_a_wrong_custom_rule_is_kept_and_named(project):
    source = """
    import jax

    @jax.custom_vjp
    def square(w):
        return w * w

    def backward(w, cotangent):
        return (3 * w * cotangent,)

    square.defvjp(lambda w: (w * w, w), backward)

    @gradmark.problem(inputs, wrt="w", using="jax")
    def f(w, x):
        return square(w).sum()
    """
    project.write("p.py", HEAD, source)
    [cell] = project.cells("check --problem p.py --backend autograd-reverse", status=1)
    assert cell["status"] == "wrong"
    assert "def backward" in cell["reason"]


def test_a_translated_cell_is_marked_wherever_it_is_shown(project):
    project.write("p.py", HEAD, CUBES["torch"])
    table = project.bench(
        "run --problem p.py --backend torch-reverse,autograd-reverse --out r.jsonl"
    )
    rows = {line.split()[1]: line for line in table.stdout.splitlines() if "±" in line}
    assert "translated" in rows["autograd-reverse"] and "translated" not in rows["torch-reverse"]

    compared = project.json("compare r.jsonl r.jsonl")["cells"]
    assert {it["backend"]: it["translated_from"] for it in compared} == {
        "torch-reverse": None,
        "autograd-reverse": "torch",
    }
    assert "autograd-reverse translated" in project.bench("compare r.jsonl r.jsonl").stdout

    entries = json.loads(project.bench("export r.jsonl --format github-action").stdout)
    assert all(("autograd" in it["name"]) == (it.get("extra") == "translated") for it in entries)

    project.bench("report r.jsonl --out r.html")
    page = (project.folder / "r.html").read_text()
    assert "cubes translated" in page and "The translation of cubes" in page
    stored = gradmark.load(project.folder / "r.jsonl")
    assert [cell.translated_from for cell in stored.cells] == [None, "torch"]


def test_advice_does_not_start_from_a_translation(project, no_changes):
    project.write("p.py", HEAD, CUBES["torch"])
    assert "--backend torch" in project.refusal("advise --problem p.py --backend jax-reverse")
    assert project.json("advise --problem p.py")["original"]["backend"] == "torch-reverse"
