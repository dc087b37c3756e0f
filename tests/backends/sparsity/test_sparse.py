"""Sparse Jacobians through the whole command, and from Python."""

import numpy as np
import pytest

import gradmark


def test_sparse_and_dense_cells_are_ranked_together(project):
    command = "run --problem brusselator --param n=200 --option sparse=false,true --out r.jsonl"
    table = project.bench(f"{command} --backend jax-forward,autograd-reverse,numpy").stdout
    cells = gradmark.load(project.folder / "r.jsonl").cells
    assert {(cell.status, cell.check) for cell in cells} == {("ok", "full")}
    assert len({cell.group for cell in cells}) == 1
    for cell in cells:  # each point has u and v, and each of those has two neighbours
        is_sparse = cell.identity.options == {"sparse": True}
        assert cell.nonzeros == (4 * 200 - 4 if is_sparse or cell.mode == "rule" else None)
        assert cell.chunk == (None if cell.nonzeros else 50)
        assert not is_sparse or (
            4 <= cell.colours <= 6 and cell.arrays["pattern"].shape == [128] * 2
        )
    assert {"chunk", "non-zeros", "colours", "796", "50"} <= set(table.split())


def test_a_matrix_too_large_to_be_dense_is_still_checked(project):
    command = "check --problem brusselator --size large --option sparse=false,true"
    dense, found = project.cells(f"{command} --backend autograd-forward")
    assert dense["status"] == "oom" and "--option sparse=true" in dense["reason"]
    assert (found["status"], found["check"], found["nonzeros"]) == ("ok", "full", 399_996)


GRAPH = """
import numpy as np
import gradmark
from scipy import sparse

def inputs(rng, n=40):
    return {"x": rng.normal(size=n), "other": (np.arange(n) + rng.integers(1, n, n)) % n}

@gradmark.problem(inputs, wrt="x", op="jacobian")
def pairs(xp, x, other):
    return xp.sin(x) * xp.take(x, other, axis=0)
"""
STATED = """
@pairs.sparsity
def pattern(other):
    n = len(other)
    return sparse.eye_array(n) + sparse.csr_array((np.ones(n), (np.arange(n), other)), (n, n))
"""


@pytest.mark.parametrize("hook", ["", STATED])
def test_other_indices_get_a_pattern_of_their_own(project, hook):
    project.write("p.py", GRAPH, hook)
    cells = project.cells(
        "check --problem p.py --option sparse=true --backend autograd,jax-reverse"
    )
    assert [(it["status"], it["check"], it["nonzeros"]) for it in cells] == [("ok", "full", 80)] * 3


def test_a_stated_pattern_is_checked(project):
    command = "check --problem p.py --option sparse=true --backend autograd-forward"
    project.write("p.py", GRAPH, STATED.replace("np.arange(n), other", "other, np.arange(n)"))
    [cell] = project.cells(command, 1)
    assert cell["status"] == "wrong" and "add it to @pairs.sparsity" in cell["reason"]
    project.write("p.py", GRAPH, STATED.replace("return ", "return np.eye(3) #"))
    assert "of shape (40, 40)" in project.cells(command, 1)[0]["reason"]


def test_a_branch_on_a_value_is_refused_with_the_remedy(project):
    project.write("p.py", GRAPH.replace("xp.sin(x) *", "x if x[0] > 0 else"))
    command = "check --problem p.py --option sparse=true"
    for cell in project.cells(f"{command} --backend jax-eager,torch-reverse,autograd-reverse", 1):
        assert cell["status"] == "unsupported" and "@problem.sparsity" in cell["reason"]


def test_an_estimate_is_checked_on_the_colours_that_ran(project):
    project.write(
        "p.py", GRAPH.replace("xp.sin(x) *", "time.sleep(0.02) or xp.cumsum(x, 0) *"), "import time"
    )
    command = "check --problem p.py --param n=150 --option sparse=true --backend autograd-forward"
    [cell] = project.cells(command)
    assert (cell["status"], cell["check"], cell["colours"]) == ("estimated", "partial", 150)


def test_a_python_call_is_told_only_what_it_can_do(project):
    def branching(x):
        return x * x if x[0] > 0 else x

    options = {"op": "jacobian", "options": {"sparse": True}, "backend": "autograd-reverse"}
    [cell] = project.measure(branching, np.ones(3), **options).values()
    assert cell.status == "unsupported" and cell.find("pattern-depends-on-values")
    assert 'Leave out options={"sparse": ...}' in cell.reason
    assert "@problem" not in cell.reason and "--" not in cell.reason


@pytest.mark.slow
def test_compiled_pytorch(project):
    command = "check --problem brusselator --size tiny --option sparse=true --backend torch-compile"
    assert [(it["status"], it["nonzeros"]) for it in project.cells(command)] == [("ok", 60)]
