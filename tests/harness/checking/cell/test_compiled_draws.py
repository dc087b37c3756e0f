"""`torch.compile` draws numbers of its own, which must not hide a fault of the compiled code."""

import pytest

pytestmark = pytest.mark.slow

SOURCE = """
import torch, gradmark

def miscompiled(factors):
    class Identity(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, g):
            return g * factors if torch.compiler.is_compiling() else g

    return Identity.apply

all_off, slightly_off = miscompiled(1.08), miscompiled(1.004)
tail_lost = miscompiled(torch.arange(120) < 110)

def inputs(rng):
    return {"w": torch.tensor(rng.normal(size=120))}

@gradmark.problem(inputs, wrt="w")
def f(w):
    return torch.nn.functional.dropout(w, 0.25).square().sum()

@f.variant
def too_large(w):
    return f(all_off(w))

@f.variant
def slightly(w):
    return f(slightly_off(w))

@f.variant
def forgetful(w):
    return f(tail_lost(w))
"""


def test_the_error_on_record_is_that_of_the_timed_call(project):
    project.write("p.py", SOURCE)
    command = "check --problem p.py --backend torch-compile --variant"
    cells = project.by("variant", f"{command} f,too_large", 1)
    assert (cells["f"]["status"], cells["f"]["check"]) == ("ok", "partial")
    assert cells["f"]["rel_error"] < 1e-7
    assert "a second compilation" in " ".join(cells["f"]["notes"])
    assert cells["too_large"]["status"] == "wrong"
    assert cells["too_large"]["rel_error"] == pytest.approx(0.08, rel=1e-3)
    [accepted] = project.cells(f"{command} too_large --tolerance 0.2")
    assert accepted["rel_error"] == pytest.approx(0.08, rel=1e-3)


def test_faults_that_differences_in_float32_cannot_show_are_found(project):
    project.write("p.py", SOURCE)
    command = "check --problem p.py --backend torch-compile --dtype float32"
    cells = project.by("variant", f"{command} --variant f,slightly,forgetful", 1)
    statuses = {name: cell["status"] for name, cell in cells.items()}
    assert statuses == {"f": "ok", "slightly": "wrong", "forgetful": "wrong"}
