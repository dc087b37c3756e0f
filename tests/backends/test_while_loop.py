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
    "numba-fused": set(),
    "torch-compile": {"each_unbounded"},
}


@pytest.mark.parametrize(
    "backend",
    [pytest.param(it, marks=pytest.mark.slow) if "compile" in it else it for it in NEEDS_MAX_STEPS],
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


# No loop starts at x[1], where its body is NaN.
SPARE = """
import gradmark, numpy as np

def loop(xp, a, step, max_steps=3):
    return xp.while_loop(lambda s: xp.min(s) > 3, step, a, max_steps)

@gradmark.problem(lambda rng: {"x": np.array([4.0, -3.0])}, wrt="x")
def never(xp, x):
    return xp.sum(loop(xp, x, lambda s: xp.sqrt(s + x)))

@gradmark.problem(lambda rng: {"x": np.array([4.0, -3.0])}, wrt="x")
def never_long(xp, x):
    return xp.sum(loop(xp, x, lambda s: xp.sqrt(s + x), 9))

@gradmark.problem(lambda rng: {"x": np.array([4.0, -3.0])}, wrt="x")
def one_row(xp, x):
    return xp.sum(xp.vmap(lambda a: loop(xp, a, lambda s: xp.sqrt(s + a)))(x))

@gradmark.problem(lambda rng: {"x": np.array([4.0, -3.0])}, wrt="x")
def past_the_end(xp, x):
    return xp.while_loop(lambda s: s > 0, lambda s: xp.log(s) - x[0], x[0], 3)

@gradmark.problem(lambda rng: {"x": np.array([4.0, -3.0])}, wrt="x")
def counted(xp, x):
    return xp.sum(xp.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, x), 9)[1])
"""
SLOPES = {
    "never": [1, 1],
    "never_long": [1, 1],
    "one_row": [1 / np.sqrt(8), 1],  # of sqrt(2 x), and of x
    "past_the_end": [1 / 4 - 1, 0],
    "counted": [3 * 16, 3 * 9],
}
BACKENDS = [
    "jax-reverse",
    "torch-reverse",
    "torch-forward",
    "autograd-reverse",
    pytest.param("numba-fused", marks=pytest.mark.slow),
    pytest.param("torch-compile", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_spare_steps_add_nothing_and_only_a_cut_loop_is_noted(project, backend):
    cut = """
    @gradmark.problem(lambda rng: {"x": np.array([4.0, 9.0])}, wrt="x")
    def cut(xp, x):
        return xp.sum(loop(xp, x, lambda s: 2 * s))
    """
    project.write("p.py", SPARE, cut)
    cells = project.by("problem", f"check --problem p.py --backend {backend}")
    for name, slopes in (SLOPES | {"cut": [8, 8]}).items():
        cell = cells[name]
        assert cell["status"] == "ok", (name, cell["reason"])
        assert cell["derivative_norm"] == pytest.approx(np.linalg.norm(slopes)), name
        about_loops = [note for note in cell["notes"] if "max_steps" in note]
        assert len(about_loops) == (name == "cut"), about_loops
    assert "never converged" in about_loops[0] and "max_steps=3" in about_loops[0]


def test_a_loop_that_is_cut_short_in_one_call_of_a_job_is_noted(project):
    code = """
    import gradmark, numpy as np

    @gradmark.problem(lambda rng: {"x": np.array([3.0])}, wrt="x")
    def halved(xp, x):
        return xp.sum(xp.while_loop(lambda s: s[0] > 1, lambda s: s / 2, x, max_steps=4))

    @halved.workload
    def job(xp, value_and_grad, x):
        return {"sum": sum(value_and_grad(x=scale * x)[0] for scale in (1, 100, 1))}
    """
    project.write("p.py", code)
    for cell in project.cells("check --problem p.py --op workload --backend autograd-reverse"):
        assert cell["outputs"] == {"sum": 3 / 4 + 300 / 16 + 3 / 4}
        assert any("never converged" in note for note in cell["notes"])
