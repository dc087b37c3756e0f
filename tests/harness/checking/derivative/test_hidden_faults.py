"""Wrong results that are easy to miss are found, and their reasons name the cause."""

import checking
import numpy as np
import pytest
from support import REPOSITORY, SQUARES

from gradmark.checking.calls import nan_source
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues

WEIGHTS = {f"a{n}": 10.0 ** -(n % 6) for n in range(300)}


def weighted(xp, p):
    return sum(WEIGHTS[name] * xp.sum(a * a) for name, a in p.items())


@pytest.mark.parametrize(("dtype", "size"), [("float64", "small"), ("float32", "large")])
def test_a_flipped_array_among_hundreds_is_named_however_small(dtype, size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    rng = np.random.default_rng(0)
    timed, other = (
        InputValues({"p": {name: rng.normal(size=5) for name in WEIGHTS}}, ("p",)).cast(dtype)
        for _ in range(2)
    )
    points = checking.reference(weighted, "gradient", timed, other)

    def checked(bad):
        def rule(xp, p):
            gradient = {name: (-2 if name == bad else 2) * WEIGHTS[name] * p[name] for name in p}
            return weighted(xp, p), gradient

        written = Implementation("rule", rule, "rule", op="gradient")
        return checking.check_against(points, written)

    sound = checked(None)
    assert (sound.fault, sound.level) == (None, "full")
    for name in ("a0", "a137", "a299"):
        assert (
            f"of p['{name}'] is off by 2 of its size: it has the opposite sign"
            in checked(name).fault
        )


def test_a_factor_a_conjugate_and_a_transpose_are_recognised(project):
    project.write(
        "p.py",
        """
        import gradmark

        def inputs(rng):
            return {"W": rng.normal(size=(4, 4)), "z": rng.normal(size=3) + 1j * rng.normal(size=3)}

        @gradmark.problem(inputs, wrt=("W", "z"))
        def f(xp, W, z):
            return xp.sum(W * W) + xp.sum(xp.abs(z) ** 2)

        f.rule(name="third")(lambda xp, W, z: (f(xp, W, z), (2 * W / 3, 2 * z / 3)))
        f.rule(name="conjugate")(lambda xp, W, z: (f(xp, W, z), (2 * W, 2 * z.conj())))
        f.rule(name="transpose")(lambda xp, W, z: (f(xp, W, z), (2 * W.T, 2 * z)))
        """,
    )
    cells = project.by("variant", "check --problem p.py --backend numpy-rule", 1)
    conjugate, third, transpose = (cells[name]["reason"] for name in sorted(cells))
    assert "0.333 times the true one" in third
    assert "of z is off" in conjugate and "complex conjugate" in conjugate
    assert "of W is off" in transpose and "is the transpose" in transpose


def test_neither_mixed_scales_nor_another_arrays_factorisation_hides_a_fault(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        @gradmark.problem(lambda rng: {"x": np.array([1e13, 8e4, 0.5])}, wrt="x")
        def logarithms(xp, x):
            return xp.sum(xp.log(x))

        logarithms.rule(name="flipped")(lambda xp, x: (logarithms(xp, x), [-1, 1, 1] / x))

        @gradmark.problem(lambda rng: {"x": np.eye(3), "D": rng.normal(size=(3, 3))}, wrt="x")
        def whitened(xp, x, D):
            return xp.sum(x * D) + xp.sum(xp.linalg.cholesky(D @ D.T))

        whitened.rule(name="symmetrised")(lambda xp, x, D: (whitened(xp, x, D), (D + D.T) / 2))
        """,
    )
    cells = project.cells("check --problem p.py --backend numpy-rule,autograd-reverse", 1)
    assert {(c["mode"], c["status"], c["check"]) for c in cells} == {
        ("rule", "wrong", "full"),
        ("reverse", "ok", "full"),
    }


def test_at_a_kink_a_slope_must_lie_between_the_two_sides(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        def inputs(rng):
            return {"x": np.where(np.arange(40) % 4, rng.normal(size=40), 0.0)}

        @gradmark.problem(inputs, wrt="x")
        def relu(xp, x):
            return xp.sum(xp.maximum(x, 0)) + xp.sort(np.arange(3.0))[0]

        def with_slope(slope):
            return lambda xp, x: (relu(xp, x), np.where(x == 0, slope, 1.0 * (x > 0)))

        for slope in (0, 1, 7, -0.5):
            relu.rule(name=f"slope {slope}")(with_slope(slope))
        """,
    )
    cells = project.by("variant", "check --problem p.py --backend numpy-rule", 1)
    negative, zero, one, seven = (cells[name] for name in sorted(cells))
    for cell in (zero, one):
        assert (cell["status"], cell["check"]) == ("ok", "partial")
        assert any("disagree" in note for note in cell["notes"])
    assert "is 7 at entry" in seven["reason"]
    assert "one-sided slopes are 0 and 1" in negative["reason"]


def test_the_winners_of_a_tie_must_share_one_slope(project):
    project.write(
        "p.py",
        """
        import gradmark

        @gradmark.problem(lambda rng: {"x": rng.integers(4, size=(30, 6)) / 4}, wrt="x")
        def pooled(xp, x):
            return xp.sum(xp.max(x, axis=1))

        pooled.rule(name="all")(lambda xp, x: (pooled(xp, x), 1.0 * (x.T == x.max(1)).T))
        """,
    )
    cells = project.by("mode", "check --problem p.py --backend numpy-rule,autograd-reverse", 1)
    assert (cells["rule"]["status"], cells["reverse"]["status"]) == ("wrong", "ok")


def test_a_choice_that_changes_the_result_is_not_ranked_with_the_others(project):
    project.write(
        "p.py",
        """
        import gradmark

        def inputs(rng, how="plain"):
            return {"x": rng.normal(size=9), "how": how}

        @gradmark.problem(inputs, wrt="x", choices=("how",))
        def f(xp, x, how):
            if how == "uphill":
                return 2 * xp.stop_gradient(x @ x) - x @ x
            return x @ x if how == "dot" else xp.sum(x * x if how == "plain" else x)
        """,
    )
    command = "run --problem p.py --backend autograd-reverse --param how=other,uphill,dot,plain"
    statuses = {cell["params"]["how"]: cell["status"] for cell in project.cells(command, 1)}
    assert statuses == {"other": "wrong", "uphill": "wrong", "dot": "ok", "plain": "ok"}


def test_a_rule_that_is_wrong_only_at_first_is_wrong(project):
    project.write(
        "p.py",
        SQUARES,
        """
        seen = []

        @squares.rule(using="numpy")
        def at_first(x):
            seen.append(1)
            return x @ x, 2 * x * (len(seen) > 1)
        """,
    )
    cells = project.by("variant", "check --problem p.py --backend numpy-rule", 1)
    assert cells["at_first"]["reason"].startswith("on its first call alone")


def test_a_lazy_result_is_timed_with_its_work(project, clock):
    project.write(
        "p.py",
        SQUARES,
        """
        import time

        class Later:
            def __init__(self, x):
                self.x = x

            def __array__(self, dtype=None, copy=None):
                time.sleep(0.002)
                return 2 * self.x

        squares.rule(name="lazy")(lambda xp, x: (x @ x, Later(x)))
        """,
    )
    [cell] = project.cells("run --problem p.py --backend numpy-rule")
    assert cell["time_s"] >= 0.002


@pytest.mark.parametrize(
    "rows",
    ["torch.func.vmap(torch.tanh)(x)", "torch.func.jvp(torch.tanh, (x,), (torch.ones(4),))[1]"],
)
def test_torch_func_hides_no_wrong_backward_pass(project, rows):
    project.write(
        "p.py",
        f"""
        import torch, gradmark

        class Square(torch.autograd.Function):
            forward = staticmethod(lambda ctx, a: ctx.save_for_backward(a) or a * a)
            backward = staticmethod(lambda ctx, g: g * ctx.saved_tensors[0])

        @gradmark.problem(lambda rng: {{"x": rng.normal(size=4)}}, wrt="x", using="torch")
        def f(x):
            return Square.apply({rows}).sum()
        """,
    )
    [cell] = project.cells("check --problem p.py --backend torch-reverse", 1)
    assert "0.5 times the true one. Fix the hand-written derivative (at p.py:6" in cell["reason"]


def test_a_search_for_a_nan_that_never_ends_does_not_cost_the_finding(project):
    project.write(
        "p.py",
        """
        import time, traceback, gradmark

        @gradmark.problem(lambda rng: {"a": [0.0, 0.0], "b": 0.0}, wrt=("a", "b"))
        def f(xp, a, b):
            if any(frame.name == "find_nan_source" for frame in traceback.extract_stack()):
                time.sleep(600)
            return xp.sqrt(a[0] ** 2 + a[1] ** 2 + b**2)
        """,
    )
    [cell] = project.cells("check --problem p.py --backend autograd-reverse", 1)
    assert (cell["status"], "in 3 of 3 entries" in cell["reason"]) == ("wrong", True)
    assert "gave up at --timeout" in " ".join(cell["notes"])


def test_a_search_for_a_nan_watches_only_so_many_operations(project, monkeypatch):
    source = """
    import gradmark

    @gradmark.problem(lambda rng: {"x": 0.0}, wrt="x")
    def f(xp, x):
        for _ in range(20):
            x = xp.sin(x)
        return xp.sqrt(x * x)
    """
    project.write("p.py", source)
    command = "check --problem p.py --backend autograd-reverse"
    assert "comes from the derivative of sqrt" in project.cells(command, 1)[0]["reason"]
    monkeypatch.setattr(nan_source, "MAX_OPERATIONS", 10)
    [cell] = project.cells(command, 1)
    assert (cell["status"], "sqrt" in cell["reason"]) == ("wrong", False)
    assert "the search for the first NaN gave up" in " ".join(cell["notes"])


def test_where_nothing_is_hand_written_the_operation_is_named(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        def inputs(rng):
            q = np.linalg.qr(rng.normal(size=(3, 3)))[0]
            return {"h": q * [2.0, 2.0, 1.0] @ q.T, "probe": rng.normal(size=(3, 3))}

        @gradmark.problem(inputs, wrt="h")
        def f(xp, h, probe):
            values, vectors = xp.linalg.eigh((h + h.T) / 2)
            return xp.sum(probe * (vectors * xp.exp(values) @ vectors.T))
        """,
    )
    [cell] = project.cells("check --problem p.py --backend torch-reverse", 1)
    assert "eigh" in cell["reason"].partition("(at p.py")[0].lower()
    assert "Fix" not in cell["reason"]


@pytest.mark.parametrize(
    ("framework", "loss"),
    [("autograd", "gaussian_mixture"), ("jax", "softmax_regression"), ("torch", "mapped_rows")],
)
def test_each_planted_fault_is_wrong_and_the_original_is_right(project, framework, loss):
    source = REPOSITORY / f"benchmarks/mutants/{framework}_losses.py:{loss}"
    faults = "none,factor,sign,one_array,one_row,dropped_term,stale"
    original, *mutants = project.cells(
        f"check --problem {source} --backend {framework}-reverse --dtype float32 "
        f"--param fault={faults}",
        1,
    )
    assert (original["status"], original["check"]) == ("ok", "full")
    assert [cell["status"] for cell in mutants] == ["wrong"] * 6
