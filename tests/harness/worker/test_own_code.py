"""Users' code and inputs as they stand, and their usual mistakes."""

import pytest


def line_of(path, code):
    lines = path.read_text().splitlines()
    return f"{path.name}:{next(n for n, text in enumerate(lines, 1) if code in text)}:"


def test_complex_gradients_agree_whatever_the_frameworks_convention(project):
    project.write(
        "p.py",
        """
        import gradmark

        def inputs(rng):
            z, w = rng.normal(size=(2, 4)) + 1j * rng.normal(size=(2, 4))
            return {"z": z, "w": w, "gain": 2.0}

        @gradmark.problem(inputs, wrt=("z", "gain"))
        def f(xp, z, w, gain):
            return gain * xp.sum(xp.real(w * z))

        @f.rule
        def ascent(xp, z, w, gain):
            return f(xp, z, w, gain), (gain * xp.conj(w), f(xp, z, w, 1))

        @f.rule(using="jax")
        def as_jax_has_it(z, w, gain):
            return gain * (w * z).real.sum(), (gain * w, (w * z).real.sum())

        @f.rule(using="numpy")
        def conjugated(z, w, gain):
            return gain * (w * z).real.sum(), (gain * w, (w * z).real.sum())
        """,
    )
    backends = "jax-reverse,jax-forward,jax-rule,torch-reverse,torch-forward,autograd,numpy"
    cells = project.cells(f"check --problem p.py --backend {backends}", 1)
    assert [(c["variant"], c["status"]) for c in cells if c["status"] != "ok"] == [
        ("conjugated", "wrong")
    ]
    assert len(cells) == 10


def test_stopped_gradients_are_no_error_but_a_wrong_custom_rule_is(project):
    project.write(
        "in_jax.py",
        """
        import jax, gradmark
        from jax.lax import stop_gradient
        inputs = lambda rng: {"x": jax.numpy.asarray(rng.normal(size=5)), "on": rng.random(5) > 0.2}

        @gradmark.problem(inputs, wrt="x", using="jax")
        @jax.jit
        def jax_stopped(x, on):
            return (on * x * stop_gradient(x**2)).sum()

        bad = jax.custom_vjp(lambda x: x * x)
        bad.defvjp(lambda x: (x * x, x), lambda x, g: (g * x,))

        @gradmark.problem(inputs, wrt="x", using="jax")
        def jax_bad(x):
            return bad(x).sum()
        """,
    )
    project.write(
        "in_torch.py",
        """
        import torch, gradmark
        inputs = lambda rng: {"x": torch.randn(5)}

        @gradmark.problem(inputs, wrt="x", using="torch")
        def torch_stopped(x):
            with torch.no_grad():
                weight = x.exp()
            return (weight * x * x.detach()).sum() + x.sum() * x[0].item()

        class Bad(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.detach() * 3)
            backward = staticmethod(lambda ctx, g: g * 2)

        @gradmark.problem(inputs, wrt="x", using="torch")
        def torch_bad(x):
            return Bad.apply(x).sum()

        @gradmark.problem(inputs, wrt="x", using="torch")
        def rewrapped(x):
            return x.square().sum() + torch.tensor([x[0] * x[1], x[2]]).sum()

        def with_times(rng):
            return {**inputs(rng), "t": torch.rand(5, requires_grad=True)}

        @gradmark.problem(with_times, wrt="x", using="torch")
        def inner_gradient(x, t):
            return torch.autograd.grad((x * t).sin().sum(), t, create_graph=True)[0].sum()
        """,
    )
    cells = project.cells(
        "check --problem in_jax.py,in_torch.py --backend jax-reverse,torch-reverse", 1
    )
    assert {
        c["problem"]: (c["status"], "stops a gradient (at in_" in "".join(c["notes"]))
        for c in cells
        if c["status"] != "unsupported"
    } == {
        "jax_stopped": ("ok", True),
        "torch_stopped": ("ok", True),
        "jax_bad": ("wrong", False),
        "torch_bad": ("wrong", False),
        "rewrapped": ("wrong", False),
        "inner_gradient": ("ok", False),
    }


def test_random_draws_are_not_blamed_on_the_function(project):
    project.write(
        "p.py",
        """
        import jax, numpy as np, gradmark
        AT_IMPORT = np.random.rand(5).tolist()

        inputs = lambda rng: {"x": rng.normal(size=5), "key": jax.random.key(1)}

        @gradmark.problem(inputs, wrt="x", using="jax")
        def noisy(x, key):
            return ((x + jax.numpy.array(AT_IMPORT) + jax.random.normal(key, x.shape)) ** 2).sum()
        """,
    )
    cells = project.by(
        "dtype", "check --problem p.py --backend jax-reverse --dtype float64,float32"
    )
    assert [(cell["status"], cell["check"]) for cell in cells.values()] == [("ok", "full")] * 2


def test_a_network_with_tied_and_frozen_parameters_is_ranked_against_plain_code(project):
    project.write(
        "p.py",
        """
        import torch, gradmark

        def inputs(rng):
            model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3, bias=False))
            model[1].weight = model[0].weight
            model[0].bias.requires_grad_(False).fill_(1)
            return {"model": model, "x": rng.normal(size=(4, 3))}

        @gradmark.problem(inputs, wrt="model", using="torch")
        def net(model, x):
            return model(x).square().sum()

        @net.variant
        def plain(xp, model, x):
            [w] = model.values()
            return xp.sum(((x @ w.T + 1) @ w.T) ** 2)
        """,
    )
    cells = project.cells(
        "check --problem p.py --backend autograd-reverse,torch-forward --variant net,plain"
    )
    assert [cell["status"] for cell in cells] == ["ok"] * 3


def test_a_problem_imports_its_own_package(project):
    project.write("pyproject.toml", "")
    project.write("src/mylib/__init__.py", "POWER = 2")
    project.write("bench/__init__.py", "")
    project.write("bench/shared.py", "inputs = lambda rng: {'x': rng.normal(size=3)}")
    project.write(
        "bench/p.py",
        """
        import autograd.numpy as anp, gradmark, mylib
        from .shared import inputs
        @gradmark.problem(inputs, wrt="x", using="autograd")
        def f(x):
            return anp.sum(x**mylib.POWER)
        f.rule(name="by_hand", using="autograd")(lambda x: (x @ x, 2 * x))
        """,
    )
    cells = project.cells("check --problem bench/p.py --backend autograd-reverse")
    assert [(cell["mode"], cell["status"]) for cell in cells] == [("reverse", "ok"), ("rule", "ok")]


MISTAKES = """
import numpy as np, gradmark

@gradmark.problem(lambda rng: {"x": rng.random(4) + 1}, wrt="x")
def loss(xp, x):
    return xp.sum(xp.exp(x))

@loss.variant
def uses_numpy(xp, x):
    return xp.sum(np.exp(np.asarray(x)))

@loss.variant
def assigns(xp, x):
    x[0] = x[0]
    return xp.sum(xp.exp(x))

@loss.variant
def branches(xp, x):
    if x[0] > 0:
        return xp.sum(xp.exp(x))

@loss.variant
def something_else(xp, x):
    return xp.sum(xp.sin(x))

@loss.variant
def lacking(xp, x):
    return xp.nansum(xp.exp(x))
"""
REMEDIES = {
    "uses_numpy": ("np.asarray(x)", "in place of np's"),
    "assigns": ("x[0] = x[0]", "xp.scatter_add"),
    "branches": ("if x[0] > 0", "xp.where"),
    "something_else": ("def something_else", "computes something else"),
    "lacking": ("xp.nansum", "xp.nansum is not offered"),
}


@pytest.mark.parametrize(
    ("backend", "variants"),
    [
        ("jax-reverse", "uses_numpy,assigns,branches"),
        ("torch-reverse", "uses_numpy,assigns"),
        ("autograd-reverse", "uses_numpy,assigns,something_else,lacking"),
    ],
)
def test_a_usual_mistake_gets_its_line_and_its_remedy(project, backend, variants):
    path = project.write("p.py", MISTAKES)
    for cell in project.cells(f"check --problem p.py --backend {backend} --variant {variants}", 1):
        code, remedy = REMEDIES[cell["variant"]]
        assert line_of(path, code) in cell["reason"]
        assert remedy in cell["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('wrt="k"', "make it a float array, or name another input (at p.py:4"),
        ('wrt="y"', "the inputs are x, k: name one of them (at p.py:4"),
        ('wrt="x", using="pytorch"', "Did you mean torch"),
    ],
)
def test_a_bad_definition_is_refused(project, arguments, message):
    project.write(
        "p.py",
        f"""
        import gradmark
        @gradmark.problem(lambda rng: {{"x": rng.random(4), "k": 3}}, {arguments})
        def loss(xp, x): return xp.sum(x)
        """,
    )
    assert message in project.refusal("check --problem p.py --backend autograd-reverse")
