"""Patterns that depend on values, in ways that are easy to miss."""

PROBLEMS = """
import gradmark, numpy as np, torch

def inputs(rng):
    return {"x": rng.uniform(1, 2, 6), "zeros": np.zeros(6)}

jacobian = lambda f: gradmark.problem(inputs, wrt="x", op="jacobian")(f)

@jacobian
def through_numpy(x, zeros):
    return x + x.roll(1) * torch.from_numpy(np.abs(zeros.numpy()))

@jacobian
def through_a_list(x):
    return x.roll(1) if x.tolist()[0] > 3 else x * x

@jacobian
def idle_loop(xp, x):
    return xp.while_loop(lambda s: s[0] > 9, lambda s: s * xp.roll(s, 1), x, max_steps=2)

@jacobian
def one_row(xp, x):
    return x[:1] * x[1] if x[0] > 0 else x[:1]

one_row.sparsity(lambda: np.arange(6)[None] < 2)
"""


def test_pytorch_finds_a_pattern_for_all_values_or_says_that_it_cannot(project):
    project.write("p.py", PROBLEMS)
    cells = project.by(
        "problem", "check --problem p.py --backend torch-reverse --option sparse=true"
    )
    assert "out of PyTorch with numpy" in cells["through_numpy"]["reason"]
    assert "out of PyTorch with tolist" in cells["through_a_list"]["reason"]
    assert (cells["idle_loop"]["nonzeros"], cells["one_row"]["nonzeros"]) == (6 * 3, 2)


def test_autograd_says_that_its_pattern_is_sampled(project):
    project.write("p.py", PROBLEMS)
    options = "--backend autograd-reverse --option sparse=true"
    [cell] = project.cells(f"check --problem p.py:idle_loop {options}")
    assert any("may lack a branch" in note for note in cell["notes"])
