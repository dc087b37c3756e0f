"""The two faults of Inductor that gradmark patches, each met by a real compilation.

If a case passes without its patch, PyTorch has fixed that fault, and the patch can go.
"""

import pytest

FAULTS = """
import os, gradmark
from gradmark.problems.mixture import mixture

def inputs(rng):
    return {"x": rng.uniform(1, 2, size=(3, 3)), "rows": rng.integers(3, size=9)}

@gradmark.problem(inputs, wrt="x")
def gathers(xp, x, rows):
    return xp.sum(xp.sin(2.0 * xp.take(x, rows, axis=0)))

@gradmark.problem(mixture.inputs, wrt=mixture.wrt, sizes=mixture.sizes)
def reads_zeros(xp, logits, means, log_scales, mask, x):
    return mixture(xp, logits, means, log_scales, mask, x)

if "UNPATCHED" in os.environ:
    from gradmark.backends.torch import inductor_patches as patches
    patches.apply, patches.config.post_grad_custom_post_pass = lambda: None, None
    patches.lowerings.pop(patches.aten._efficientzerotensor.default, None)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unpatched"),
    [
        ("gathers --option order=forward-over-reverse", "wrong"),
        ("reads_zeros --size tiny --option order=reverse-over-forward", "crashed"),
    ],
)
def test_a_fault_shows_without_its_patch_and_not_with_it(project, arguments, unpatched):
    project.write("p.py", FAULTS)
    command = f"check --op hvp --backend torch-compile --problem p.py:{arguments}"
    assert project.cells(command)[0]["status"] == "ok"
    assert project.cells(f"{command} --env UNPATCHED=1", 1)[0]["status"] == unpatched
