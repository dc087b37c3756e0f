"""What real training code does: it returns metrics, draws, and computes in 16 bits."""

import pytest

HEAD = """
import numpy as np, gradmark

def inputs(rng):
    return {"w": np.linspace(0.5, 2, 40), "x": rng.normal(size=(30, 40))}
"""
W = [0.5 + 1.5 * at / 39 for at in range(40)]
SQUARES = sum(w * w for w in W)
DOUBLED = """
import torch

class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return 2 * g
"""


def verdicts(cells):
    return {name: (cell["status"], cell["check"]) for name, cell in cells.items()}


def test_a_loss_may_return_any_aux_on_every_backend(project):
    source = """
    @gradmark.problem(inputs, wrt="w")
    def f(xp, w):
        return xp.sum(w * w), {"name": "text", "parts": [w * 2, None, 3]}

    @f.rule
    def by_hand(xp, w):
        return (xp.sum(w * w), {"w": w}), 2 * w
    """
    project.write("p.py", HEAD, source)
    backends = "jax,autograd,torch-reverse,torch-forward,torch-rule,numpy-rule"
    for cell in project.cells(f"check --problem p.py --backend {backends}"):
        assert cell["status"] == "ok", cell["reason"]
        assert (cell["value"], cell["derivative_norm"]) == pytest.approx(
            (SQUARES, 2 * SQUARES**0.5)
        )


def test_an_output_may_be_a_tree(project):
    source = """
    @gradmark.problem(inputs, wrt="w")
    def f(xp, w):
        return {"b": 3 * w, "a": (4 * w, xp.sum(w))}
    """
    project.write("p.py", HEAD, source)
    command = "check --problem p.py --backend jax-reverse,torch-forward --op jacobian,jvp,vjp"
    for cell in project.cells(command):
        assert (cell["status"], cell["check"]) == ("ok", "full"), cell["reason"]
        if cell["op"] == "jacobian":
            assert cell["derivative_norm"] == pytest.approx((40 * 26) ** 0.5)


def test_using_is_inferred(project):
    source = """
    import jax.numpy as jnp

    @gradmark.problem(inputs, wrt="w")
    def f(w, x):
        return jnp.sum(w * w)
    """
    project.write("p.py", HEAD, source)
    cells = project.by("backend", "check --problem p.py --backend jax-reverse,torch-reverse")
    assert cells["jax-reverse"]["value"] == pytest.approx(SQUARES)
    assert cells["torch-reverse"]["translated_from"] == "jax"


DROPOUT = """
@gradmark.problem(inputs, wrt="w", using="torch")
def f(w, x):
    return torch.nn.functional.dropout(x * w + 0.1 * torch.randn_like(x), 0.3).square().mean()

@f.variant(using="torch")
def planted(w, x):
    return f(Doubled.apply(w), x)
"""


def test_draws_are_held_for_the_check_in_every_dtype_and_mode(project):
    source = """
    @f.variant(using="torch")
    def other_draws(w, x):
        kept = (torch.rand_like(x) > 0.3) / 0.7
        return ((x * w + 0.1 * torch.randn_like(x)) * kept).square().mean()

    @f.variant(using="torch")
    def detached(w, x):
        return other_draws((w + w.detach()) / 2, x)

    @f.variant(using="torch")
    def other_rate(w, x):
        return (x * w * (torch.rand_like(x) > 0.6)).square().mean()

    @f.variant(using="torch")
    def scaled(w, x):
        return 1.02 * f(w, x)
    """
    project.write("p.py", HEAD, DOUBLED, DROPOUT, source)
    cells = project.by("variant", "check --problem p.py --backend torch-reverse --dtype float32", 1)
    assert verdicts(cells) == {
        "f": ("ok", "full"),
        "other_draws": ("ok", "partial"),
        **dict.fromkeys(["planted", "detached", "other_rate", "scaled"], ("wrong", "full")),
    }
    assert "2 times the true one" in cells["planted"]["reason"]
    command = "check --problem p.py --variant f --backend torch-reverse,torch-forward"
    for cell in project.cells(f"{command} --op gradient,hvp,pullback --dtype float64"):
        assert cell["check"] == "full" or cell["op"] == "pullback" != cell["mode"] == "forward", (
            cell
        )


def test_the_timed_calls_draw_anew(project):
    source = """
    import torch

    @gradmark.problem(inputs, wrt="w", using="torch")
    def f(w):
        noise = torch.rand(())
        with open("draws", "a") as file:
            print(noise.item(), file=file)
        return (w * noise).square().sum()
    """
    project.write("p.py", HEAD, source)
    [cell] = project.cells("run --problem p.py --backend torch-reverse --quick")
    assert cell["check"] == "full"
    assert len(set((project.folder / "draws").read_text().split())) > len(cell["samples"][0])


@pytest.mark.slow
def test_a_compilers_own_draws_make_the_check_partial(project):
    source = """
    @f.variant(using="torch")
    def only_compiled(w, x):
        return f(Doubled.apply(w) if torch.compiler.is_compiling() else w, x)
    """
    project.write("p.py", HEAD, DOUBLED, DROPOUT, source)
    command = "run --problem p.py --backend torch-compile --dtype float32 --quick"
    cells = project.by("variant", command, 1)
    assert verdicts(cells) == {
        "f": ("ok", "partial"),
        **dict.fromkeys(["planted", "only_compiled"], ("wrong", "full")),
    }
    assert cells["f"]["time_s"] and "once compiled" in cells["only_compiled"]["reason"]


def test_a_jax_key_gives_the_same_draws_in_every_dtype(project):
    source = """
    import jax

    @gradmark.problem(lambda rng: inputs(rng) | {"key": jax.random.key(0)}, wrt="w")
    def f(w, x, key):
        noise = jax.random.normal(key, x.shape, x.dtype)
        return (((x * w + noise) * jax.random.bernoulli(key, 0.9, x.shape)) ** 2).mean()
    """
    project.write("p.py", HEAD, source)
    command = "check --problem p.py --backend jax-reverse --dtype float64,float32,bfloat16"
    assert set(verdicts(project.by("dtype", command)).values()) == {("ok", "full")}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bits(project, dtype):
    source = """
    @gradmark.problem(inputs, wrt="w")
    def f(xp, w, x):
        return xp.mean(xp.tanh(x @ w / 8) ** 2)

    @f.rule
    def doubled(xp, w, x):
        y = xp.tanh(x @ w / 8)
        return xp.mean(y**2), (y * (1 - y**2) / 60) @ x
    """
    project.write("p.py", HEAD, source)
    backends = "jax-reverse,jax-rule,torch-reverse,torch-rule,autograd-reverse"
    cells = project.by("backend", f"run --problem p.py --backend {backends} --dtype {dtype}", 1)
    for family in ("jax", "torch"):
        right, wrong = cells[f"{family}-reverse"], cells[f"{family}-rule"]
        assert (right["status"], right["check"]) == ("ok", "full"), right
        assert 1e-5 < right["rel_error"] < 0.03
        assert wrong["status"] == "wrong" and "times the true one" in wrong["reason"]
    assert f"autograd has no {dtype}" in cells["autograd-reverse"]["reason"]


def test_the_tolerance_follows_autocast(project):
    source = """
    @gradmark.problem(inputs, wrt="w")
    def f(w, x):
        return torch.tanh(x @ w[:, None] / 8).square().mean()

    @f.variant
    def inside(w, x):
        with torch.autocast("cpu", torch.bfloat16):
            return f(w, x)

    @f.variant
    def planted(w, x):
        return inside(Doubled.apply(w), x)
    """
    project.write("p.py", HEAD, DOUBLED, source)
    command = "check --problem p.py --backend torch-reverse"
    cells = project.by("variant", f"{command} --dtype float32", 1)
    assert cells["f"]["rel_error"] < 1e-5 < cells["inside"]["rel_error"] < 0.03
    assert cells["inside"]["check"] == "full" and "in bfloat16" in " ".join(
        cells["inside"]["notes"]
    )
    assert cells["planted"]["status"] == "wrong"
    [cell] = project.cells(f"{command} --variant inside")
    assert cell["rel_error"] < 1e-8 and "autocast did nothing" in " ".join(cell["notes"])
    plain, cast = project.cells(
        f"{command} --variant f --dtype float32 --option autocast=none,bfloat16"
    )
    assert (plain["options"], cast["options"]) == ({}, {"autocast": "bfloat16"})
    assert cast["rel_error"] == pytest.approx(cells["inside"]["rel_error"], rel=0.9)


def test_the_autocast_option_says_where_it_did_nothing(project):
    source = """
    @gradmark.problem(inputs, wrt="w")
    def f(xp, w):
        return xp.sum(w * w)
    """
    project.write("p.py", HEAD, source)
    command = "check --problem p.py --backend jax-reverse,torch-reverse --dtype float32"
    for cell in project.cells(f"{command} --option autocast=bfloat16"):
        assert cell["rel_error"] < 1e-6 and "autocast did nothing" in " ".join(cell["notes"])
    assert "bfloat16" in project.refusal(f"{command} --option autocast=int8")


def test_a_workload_gets_a_module_as_a_module(project):
    source = """
    import torch, gradmark

    def inputs(rng):
        model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
        torch.nn.init.ones_(model[0].weight)
        return {"model": model, "x": torch.ones(1, 1)}

    def loss(model, x):
        return model(x).square().sum()

    as_module = gradmark.problem(inputs, wrt="model", name="as_module")(loss)
    as_dict = gradmark.problem(inputs, wrt="model", name="as_dict")(loss)

    @as_module.workload
    def train(xp, value_and_grad, model, x):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.25)
        for _ in range(3):
            _, gradient = value_and_grad(model=model)
            for name, parameter in model.named_parameters():
                parameter.grad = gradient[name]
            optimiser.step()
        return {"y": model(x).sum()}

    @as_dict.workload
    def descend(xp, value_and_grad, model):
        for _ in range(3):
            _, gradient = value_and_grad(model=model)
            model = {name: model[name] - 0.25 * gradient[name] for name in model}
        return {"y": model["0.weight"].sum()}
    """
    project.write("p.py", source)
    cells = project.cells("check --problem p.py --backend torch-reverse --op workload")
    assert [cell["outputs"] for cell in cells] == [{"y": 1 / 8}] * 2


def test_a_profile_names_the_users_line_for_a_librarys_operation(project):
    source = """
    import gradmark, numpyro.distributions as dist, torch

    @gradmark.problem(lambda rng: {"w": rng.normal(size=100_000)}, wrt="w")
    def density(w):
        return dist.StudentT(3.0, w).log_prob(0.5).sum()

    @gradmark.problem(lambda rng: {"m": torch.nn.LSTMCell(9, 9), "x": torch.randn(9, 9)}, wrt="m")
    def layer(m, x):
        return m(x)[0].sum()
    """
    project.write("p.py", source)
    cells = project.cells("profile --problem p.py --backend jax-reverse,torch-reverse")
    lines = {cell["problem"]: cell["profile"][0]["line"] for cell in cells if cell["profile"]}
    assert lines == {"density": "p.py:6", "layer": "p.py:10"}
