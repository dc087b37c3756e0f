"""The workers that other tests run in their own process keep their global state to themselves."""

import os
import random
import sys

import jax
import numpy as np
import psutil
import pytest
import torch
from support import SQUARES

MEDDLES = """
import os, random, sys, jax, numpy as np, torch, gradmark, helper

os.environ["MEDDLED"] = "1"
sys.path.append("/meddled")
jax.config.update("jax_debug_infs", True)
torch.Tensor.sum = torch.Tensor.mean
CONSTANT = torch.ones(3, dtype=torch.float32)

def inputs(rng):
    return {"x": np.full(3, helper.VALUE)}

@gradmark.problem(inputs, wrt="x", using="torch")
def in_torch(x):
    return (x.float() @ x) + 0 * (CONSTANT @ x)

@gradmark.problem(inputs, wrt="x", using="jax")
def in_jax(x):
    return x @ x
"""


def global_state():
    patched = jax.lax.stop_gradient, jax.value_and_grad, jax.random.normal, jax.custom_vjp.__call__
    return (
        (os.getcwd(), dict(os.environ), list(sys.path), "helper" in sys.modules),  # noqa: PTH109
        (random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()),
        (jax.config.jax_enable_x64, jax.config.jax_debug_infs, patched),
        (torch.get_default_dtype(), torch.float32, torch.Tensor.float, torch.Tensor.sum),
        vars(torch.autograd.Function)["apply"],
    )


def test_nothing_leaks_into_the_test_or_into_the_next_run(project):
    own, children = torch.ones(1, dtype=torch.float32), psutil.Process().children(recursive=True)
    before = global_state()
    project.write("p.py", MEDDLES)
    for value in (1.0, 2.0):
        project.write("helper.py", f"VALUE = {value}")
        command = "check --problem p.py --backend jax-eager,torch-reverse --dtype float64,float32"
        cells = [cell for cell in project.cells(command) if not cell["translated_from"]]
        assert [(cell["status"], cell["value"]) for cell in cells] == [("ok", 3 * value**2)] * 4
    assert global_state() == before
    assert own.dtype == torch.float32
    assert set(psutil.Process().children(recursive=True)) <= set(children)


def test_a_call_takes_as_long_as_it_sleeps(project, clock):
    rules = """
        import os, time
        squares.rule(name="sleeps")(lambda xp, x: time.sleep(0.005) or (x @ x, 2 * x))
        squares.rule(name="hangs")(lambda xp, x: time.sleep(1e6))
        squares.rule(name="exits")(lambda xp, x: os._exit(3))
        """
    project.write("p.py", SQUARES, rules)
    cells = project.by("variant", "run --problem p.py --backend numpy-rule", 1)
    assert cells["sleeps"]["time_s"] == pytest.approx(0.005, rel=1e-4)
    assert (cells["hangs"]["status"], cells["exits"]["status"]) == ("timeout", "crashed")
    assert "time.sleep(1e6)" in cells["hangs"]["reason"]
