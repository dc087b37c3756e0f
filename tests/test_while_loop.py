"""A loop that runs until it has converged, on each backend."""

import numpy as np
import pytest

ROOTS = """
import gradmark

def inputs(rng):
    return {"a": rng.uniform(1, 50, 6)}

def root(xp, a, max_steps):
    going = lambda x: xp.max(xp.abs(x * x - a)) > 1e-12
    return xp.while_loop(going, lambda x: (x + a / x) / 2, a, max_steps)

@gradmark.problem(inputs, wrt="a")
def bounded(xp, a):
    return xp.sum(root(xp, a, 12))

@bounded.variant
def unbounded(xp, a):
    return xp.sum(root(xp, a, None))

@bounded.variant
def each_bounded(xp, a):
    return xp.sum(xp.vmap(lambda one: root(xp, one, 12))(a))

@bounded.variant
def each_unbounded(xp, a):
    return xp.sum(xp.vmap(lambda one: root(xp, one, None))(a))
"""
NEEDS_MAX_STEPS = {
    "jax-reverse": {"unbounded", "each_unbounded"},
    "jax-forward": set(),
    "torch-reverse": {"each_unbounded"},
    "torch-forward": {"each_unbounded"},
    "autograd-reverse": set(),
    "autograd-forward": set(),
    "numba-fused": {"unbounded", "each_unbounded"},
    "torch-compile": {"each_unbounded"},
}


@pytest.mark.parametrize(
    "backend",
    [pytest.param(it, marks=[pytest.mark.slow] * ("compile" in it)) for it in NEEDS_MAX_STEPS],
)
def test_it_gives_the_roots_slope_or_asks_for_max_steps(project, backend):
    project.write("p.py", ROOTS)
    slopes = 0.5 / np.sqrt(np.random.default_rng(0).uniform(1, 50, 6))
    for name, cell in project.by("variant", f"check --problem p.py --backend {backend}").items():
        if name in NEEDS_MAX_STEPS[backend]:
            assert cell["status"] == "unsupported" and "max_steps" in cell["reason"], cell["reason"]
        else:
            assert (cell["status"], cell["check"]) == ("ok", "full"), (name, cell["reason"])
            assert cell["derivative_norm"] == pytest.approx(np.linalg.norm(slopes))


@pytest.mark.parametrize("backend", ["torch-reverse", "jax-reverse"])
def test_a_loop_that_never_starts_and_a_bad_count(project, backend):
    code = """
    import gradmark, numpy as np

    @gradmark.problem(lambda rng: {"x": np.array([4.0, -3.0])}, wrt="x")
    def root(xp, x):
        once = lambda a: xp.while_loop(lambda s: s > 3, xp.sqrt, a, max_steps=3)
        return xp.sum(xp.vmap(once)(x))

    @root.variant
    def negative(xp, x):
        return xp.sum(xp.while_loop(lambda s: s[0] > 3, xp.sqrt, x, max_steps=-1))
    """
    project.write("p.py", code)
    cells = project.by("variant", f"check --problem p.py --backend {backend}", 1)
    assert cells["root"]["derivative_norm"] == pytest.approx(np.hypot(1 / 4, 1))
    assert "give a whole number from 0" in cells["negative"]["reason"]
