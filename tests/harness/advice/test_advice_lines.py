"""The lines that advice gives to paste run as they stand, and compute what was measured."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

from gradmark.advice.experiments import Experiment, combined
from gradmark.advice.how import Code, how
from gradmark.plan import planning
from gradmark.plan.selection import Selection
from gradmark.problems.definition import problem
from gradmark.problems.description import describe
from gradmark.results.record.details import Graph

TIMES = np.linspace(0, 1, 5)


@problem(lambda rng: {"theta": np.ones(2)}, wrt="theta", op="jacobian")
def decay(xp, theta):
    return theta[0] * xp.exp(-theta[1] * xp.asarray(np.linspace(0, 1, 5)))


@pytest.fixture
def pasted():
    """Runs a script, which may turn JAX's float64 on, and gives its `result`."""
    was_on = jax.config.jax_enable_x64
    yield lambda path: np.asarray(runpy.run_path(str(path))["result"])
    jax.config.update("jax_enable_x64", was_on)


@pytest.mark.parametrize(
    ("today", "kind", "fields", "chunk"),
    [
        ("autograd-reverse", "mode", {"backend": "autograd-forward"}, None),
        ("autograd-reverse", "compile", {"backend": "jax-reverse"}, 2),
        ("torch-reverse", "chunk", {}, 2),
        ("torch-forward", "chunk", {}, 1),
    ],
)
def test_a_jacobian_comes_out_whole_and_in_float64(tmp_path, pasted, today, kind, fields, chunk):
    [original] = planning.cells_of(describe(decay, "p.py"), Selection(backends=[today]))
    experiment = Experiment(kind, "", fields)
    cell = experiment.applied_to(original).cell()
    cell.chunk = chunk
    code = Code(original, Graph(arguments={"theta": "floats"}, inputs=2, outputs=5), Path("c.npz"))
    library = "torch" if "torch" in today else "autograd.numpy"
    script = f"""
import {library} as xp, numpy as np
wrap = xp.asarray if xp.__name__ == "torch" else np.asarray
decay = lambda xp, theta: theta[0] * xp.exp(-theta[1] * wrap(np.linspace(0, 1, 5)))
theta = wrap(np.ones(2))
{how(experiment, cell, code)}
result = matrix(theta)
"""
    (path := tmp_path / "pasted.py").write_text(script)
    expected = np.exp(-TIMES)[:, None] * np.stack([np.ones(5), -TIMES], axis=1)
    assert pasted(path) == pytest.approx(expected, rel=1e-12)


def test_a_block_is_found_whatever_its_method_calls_self(project):
    code = """
    import gradmark, torch

    class Block(torch.nn.Module):
        def __init__(s):
            super().__init__()
            s.layer = torch.nn.Linear(3, 3)

        def forward(s, x):
            return x + s.layer(x).tanh()

    @gradmark.problem(lambda rng: {"net": torch.nn.Sequential(Block(), Block())}, wrt="net")
    def loss(net):
        return net(torch.ones(3)).sum()
    """
    project.write("p.py", code)
    [cell] = project.cells(
        "check --problem p.py --backend torch-reverse --option checkpoint=blocks"
    )
    assert "plain = Block.forward" in cell["checkpoint_code"]


def fuse_lines(function, using, wrt, arguments, surface, *others):
    made = problem(lambda rng: dict.fromkeys(arguments, TIMES), wrt=wrt, using=using)(function)
    selection = Selection(backends=[f"{using or 'jax'}-reverse"], surface=surface)
    [original] = planning.cells_of(describe(made, "p.py"), selection)
    fuse = Experiment("fuse", "", {"backend": "numba-fused"})
    experiment = combined([fuse, *others]) or fuse
    code = Code(original, Graph(arguments=dict.fromkeys(arguments, "floats")), Path("c.npz"))
    return how(experiment, experiment.applied_to(original).cell(), code)


def test_a_frameworks_own_code_is_offered_accelerate():
    def loss(x, w):
        return x @ w

    lines = fuse_lines(loss, "jax", "w", "xw", "python")
    assert lines == "import gradmark\nloss = gradmark.accelerate(loss, x, w, wrt='w')"
    threads = Experiment("threads", "", {"threads": 2})
    assert fuse_lines(loss, "torch", "x", "xw", "command", threads).splitlines() == [
        "import torch",
        "torch.set_num_threads(2)",
        "import gradmark",
        "loss = gradmark.accelerate(loss, x, w)",
    ]


def test_a_call_is_accelerated_with_what_it_was_given():
    def model(latent, y):
        return latent @ y

    lines = fuse_lines(model, "jax", "latent", ["latent", "y"], "call")
    assert "gradmark.accelerate(f, *args)" in lines


def test_portable_code_is_offered_derive():
    def loss(xp, x):
        return x @ x

    assert fuse_lines(loss, None, "x", "x", "command").splitlines() == [
        "# once: bench derive --problem p.py:loss --variant loss --dtype float64",
        "from rule import value_and_grad",
        "value, gradient = value_and_grad(x=x)",
    ]
