"""The faults of Inductor that gradmark patches, each met by a real compilation.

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
        ("gathers --option order=forward-over-reverse", "wrong", "scatter-into-copies"),
        ("reads_zeros --size tiny --option order=reverse-over-forward", "crashed", "stored-zeros"),
    ],
)
def test_a_fault_shows_without_its_patch_and_not_with_it(project, arguments, unpatched, patch):
    project.write("p.py", FAULTS)
    command = f"check --op hvp --backend torch-compile --problem p.py:{arguments}"
    plain, patched = project.cells(f"{command} --option patches=false,true", 1)
    assert (plain["status"], plain["patches"]) == (unpatched, [])
    assert "patches" not in plain["options"]
    assert "--option patches=true" in " ".join(plain["notes"])
    assert (patched["status"], f"inductor-{patch}" in patched["patches"]) == ("ok", True)
    assert patched["options"]["patches"] is True
    assert len(set((project.folder / "own_pass").read_text().split())) == 2  # in both workers


@pytest.mark.slow
def test_a_loop_that_the_plain_compiler_gets_slightly_wrong_is_wrong_by_default(project):
    command = "check --problem lstm --size tiny --backend torch-compile"
    [plain] = project.cells(command, 1)
    assert plain["status"] == "wrong"
    [patched] = project.cells(f"{command} --option patches=true")
    assert (patched["status"], patched["patches"]) == ("ok", ["inductor-loop-keeps-arguments"])
