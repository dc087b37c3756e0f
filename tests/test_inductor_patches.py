"""The two faults of Inductor that gradmark patches, each met by a real compilation.

If a case passes without its patch, PyTorch has fixed that fault, and the patch can go.
"""

import pytest

FAULTS = """
import os, torch._inductor.config, gradmark
from gradmark.problems.mixture import mixture

def inputs(rng):
    return {"x": rng.uniform(1, 2, size=(3, 3)), "rows": rng.integers(3, size=9)}

@gradmark.problem(inputs, wrt="x")
def gathers(xp, x, rows):
    return xp.sum(xp.sin(2.0 * xp.take(x, rows, axis=0)))

@gradmark.problem(mixture.inputs, wrt=mixture.wrt, sizes=mixture.sizes)
def reads_zeros(xp, logits, means, log_scales, mask, x):
    return mixture(xp, logits, means, log_scales, mask, x)

def own_pass(graph):
    with open("own_pass", "a") as log:
        print(os.getpid(), file=log)

torch._inductor.config.post_grad_custom_post_pass = own_pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unpatched", "patch"),
    [
        ("gathers --option order=forward-over-reverse", "gives a wrong", "scatter-into-copies"),
        ("reads_zeros --size tiny --option order=reverse-over-forward", "crashes", "stored-zeros"),
    ],
)
def test_a_fault_shows_without_its_patch_and_not_with_it(project, arguments, unpatched, patch):
    project.write("p.py", FAULTS)
    [cell] = project.cells(f"check --op hvp --backend torch-compile --problem p.py:{arguments}")
    assert (cell["status"], f"inductor-{patch}" in cell["patches"]) == ("ok", True)
    assert f"plain torch-compile {unpatched}" in " ".join(cell["notes"])
    assert len(set((project.folder / "own_pass").read_text().split())) == 2  # in both workers


@pytest.mark.slow
def test_a_slightly_wrong_loop_is_tried_again_with_its_patch(project):
    [cell] = project.cells("check --problem lstm --size tiny --backend torch-compile")
    assert (cell["status"], cell["patches"]) == ("ok", ["inductor-loop-keeps-arguments"])
