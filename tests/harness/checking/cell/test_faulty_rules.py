"""Wrong results are caught, each on its own; right ones never are."""

import pytest

FAULTY = """
import numpy as np
import gradmark

def inputs(rng, n=1000):
    return {"x": rng.normal(size=n), "index": rng.integers(n, size=3 * n)}

@gradmark.problem(inputs, wrt="x")
def loss(xp, x, index):
    return 1 + 1e-6 * xp.sum(xp.exp(x[index] / 4))

def right(x, index):
    terms = np.exp(x[index] / 4)
    gradient = np.zeros_like(x)
    np.add.at(gradient, index, 0.25e-6 * terms)
    return 1 + 1e-6 * terms.sum(), gradient

def spoil(name, change):
    def rule(x, index):
        value, gradient = right(x, index)
        return value, change(gradient, index)
    loss.rule(using="numpy", name=name)(rule)

def with_entry(gradient, at, value):
    gradient[at] = value
    return gradient

spoil("sound", lambda g, index: g)
spoil("halved", lambda g, index: g / 2)
spoil("one_percent_off", lambda g, index: g * 1.01)
spoil("a_thousandth_off", lambda g, index: g * 1.001)
spoil("zeros", lambda g, index: 0 * g)
spoil("one_sign_flipped", lambda g, index: with_entry(g, index[0], -g[index[0]]))
spoil("duplicates_dropped", lambda g, at: with_entry(g, at, g[at] / np.bincount(at)[at]))
spoil("a_nan", lambda g, index: with_entry(g, 7, np.nan))
spoil("wrong_shape", lambda g, index: g[:, None])
spoil("too_narrow", lambda g, index: g.astype("float16"))
spoil("no_array", lambda g, index: None)

cache, calls = {}, []

@loss.rule(using="numpy")
def cached(x, index):
    return cache.setdefault("answer", right(x, index))

@loss.rule(using="numpy")
def cached_by_address(x, index):
    return cache.setdefault(id(x), (x, right(x, index)))[1]

@loss.rule(using="numpy")
def baked_in_data(x, index):
    return right(x, cache.setdefault("index", index.copy()))

@loss.rule(using="numpy")
def changes_its_input(x, index):
    result = right(x, index)
    x *= 1.5
    return result

@loss.rule(using="numpy")
def sorts_its_data(x, index):
    index.sort()
    return right(x, index)

@loss.rule(using="numpy")
def wrong_value(x, index):
    value, gradient = right(x, index)
    return value * 1.1, gradient

@loss.rule(using="numpy")
def gradient_alone(x, index):
    return right(x, index)[1]

@loss.rule(using="numpy")
def goes_bad(x, index):
    calls.append(1)
    value, gradient = right(x, index)
    return value, gradient * (1 if len(calls) < 12 else 2)  # only the timing makes so many
"""

REASONS = {
    "halved": "off by 0.5 ",
    "one_percent_off": "off by 0.01 ",
    "a_thousandth_off": "off by 0.001 ",
    "zeros": "off by 1 ",
    "one_sign_flipped": "off by",
    "duplicates_dropped": "off by",
    "a_nan": "NaN or infinite in 1 of 1,000",
    "wrong_shape": "shape (1000, 1)",
    "too_narrow": "is float16",
    "no_array": "NoneType, not an array",
    "cached": "same answer",
    "cached_by_address": "same answer",
    "baked_in_data": "at other inputs",
    "changes_its_input": "changes its inputs",
    "sorts_its_data": "changes its inputs",
    "wrong_value": "computes something else",
    "gradient_alone": "must return (value, gradient)",
    "goes_bad": "after repeated calls",
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_each_faulty_rule_is_wrong_and_has_no_time(project, clock, dtype):
    project.write("p.py", FAULTY)
    cells = project.by("variant", f"run --problem p.py --backend numpy-rule --dtype {dtype}", 1)
    assert cells.pop("sound")["status"] == "ok"
    assert cells.keys() == REASONS.keys()
    for name, cell in cells.items():
        assert (name, cell["status"], cell["time_s"]) == (name, "wrong", None)
        assert REASONS[name] in cell["reason"], name


@pytest.mark.parametrize(
    "name",
    """halved zeros one_sign_flipped duplicates_dropped a_nan wrong_shape cached
    changes_its_input""".split(),
)
def test_a_faulty_rule_is_wrong_when_it_is_the_only_cell(project, name):
    project.write("p.py", FAULTY)
    cells = project.cells(
        f"check --problem p.py --variant {name} --dtype float32,float64 --seed 3", 1
    )
    assert [cell["status"] for cell in cells] == ["wrong", "wrong"]


def test_a_cached_answer_is_caught_when_the_inputs_ignore_the_seed(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark
        @gradmark.problem(lambda rng: {"x": np.linspace(1, 2, 9)}, wrt="x")
        def f(xp, x):
            return xp.sum(x * x)
        X = np.linspace(1, 2, 9)
        f.rule(name="constant")(lambda xp, x: (X @ X, 2 * X))
        f.rule(name="constant_value", op="value")(lambda xp, x: X @ X)
        """,
    )
    cells = project.cells("check --problem p.py --backend numpy-rule --op value,gradient", 1)
    assert [cell["status"] for cell in cells] == ["wrong", "wrong"]


def test_an_estimate_is_checked_too(project, clock):
    project.write(
        "p.py",
        """
        import time, gradmark
        from autograd.tracer import getval
        @gradmark.problem(lambda rng: {"x": rng.normal(size=100_000)}, wrt="x")
        def f(xp, x, stop=lambda x: x):
            time.sleep(0.001)
            return xp.sum(x * stop(x))
        f.variant(name="half_detached")(lambda xp, x: f(xp, x, getval))
        """,
    )
    cells = project.by("variant", "run --problem p.py --backend autograd-forward", 1)
    assert cells["half_detached"]["status"] == "wrong"
    sound = cells["f"]
    assert (sound["status"], sound["derivative_norm"]) == ("estimated", None)
    assert sound["time_s"] > 10_000 * sound["value_time_s"]  # it stands for 100,000 passes


@pytest.mark.parametrize("offset", [10, 3000])
def test_a_loss_too_rough_for_sharp_differences_still_shows_a_wrong_gradient(project, offset):
    project.write(
        "p.py",
        f"""
        import gradmark
        @gradmark.problem(lambda rng: {{"x": rng.normal(size=100_000)}}, wrt="x")
        def f(xp, x):
            return xp.mean(xp.sin(xp.astype(x, xp.float32))) + {offset}
        f.rule(name="zeros")(lambda xp, x: (f(xp, x), 0 * x))
        f.rule(name="sound")(lambda xp, x: (f(xp, x), xp.cos(x) / len(x)))
        """,
    )
    cells = project.cells("check --problem p.py --backend numpy --dtype float32", 1)
    assert [cell["status"] for cell in cells] == ["wrong", "ok"]


def test_a_small_input_is_checked_on_its_own(project):
    project.write(
        "p.py",
        """
        import gradmark
        @gradmark.problem(lambda rng: {"x": rng.normal(size=50), "c": 0.5}, wrt=("x", "c"))
        def f(xp, x, c):
            return 1e5 * xp.sum(x * x) + c * c
        f.rule(name="flipped")(lambda xp, x, c: (f(xp, x, c), (2e5 * x, -2 * c)))
        f.rule(name="sound")(lambda xp, x, c: (f(xp, x, c), (2e5 * x, 2 * c)))
        """,
    )
    cells = project.by("variant", "check --problem p.py --backend numpy --dtype float32", 1)
    flipped, sound = cells["flipped"], cells["sound"]
    assert (flipped["status"], sound["status"]) == ("wrong", "ok")
    assert "the gradient of c is" in flipped["reason"]


def test_round_off_is_told_from_a_mistake(project):
    project.write(
        "p.py",
        """
        import gradmark
        @gradmark.problem(lambda rng: {"x": rng.normal(size=100)}, wrt="x")
        def f(xp, x):
            return xp.sum(((x + 3e4) - 3e4) ** 2)
        f.rule(name="cancels")(lambda xp, x: (xp.sum(x * x), (2 * x + 3e4) - 3e4))
        """,
    )
    [cell] = project.cells("check --problem p.py --backend numpy-rule --dtype float32")
    assert cell["status"] == "ok"
    assert cell["rel_error"] > 1e-4
    assert "round-off" in " ".join(cell["notes"])
    command = "check --problem p.py --backend numpy-rule --dtype float32 --tolerance"
    assert project.cells(f"{command} 1e-4")[0]["status"] == "ok"
    assert project.cells(f"{command} 1e-5", 1)[0]["status"] == "wrong"


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        ("x * x", "has shape (4,)"),
        ("xp.sum(xp.log(-x * x))", "the loss is nan"),
        ("xp.sum(x * np.random.default_rng().random(4))", "the loss is random"),
    ],
)
def test_a_loss_that_cannot_be_checked_is_never_ranked(project, loss, reason):
    project.write(
        "p.py",
        f"""
        import numpy as np, gradmark
        @gradmark.problem(lambda rng: {{"x": rng.normal(size=4)}}, wrt="x")
        def f(xp, x):
            return {loss}
        """,
    )
    [cell] = project.cells("run --problem p.py --backend autograd-reverse", 1)
    assert cell["status"] == "error"
    assert reason in cell["reason"]
