"""`numba-fused` as a backend, and the files that `bench derive` writes."""

import subprocess
import sys
import textwrap

import pytest

SPRINGS = """
import gradmark

def inputs(rng, n=50, edges=300):
    ends = rng.integers(-n, n, size=(2, edges))
    model = {"x": rng.normal(size=(n, 3)), "k": [rng.random(())]}
    return {"model": model, "i": ends[0], "j": ends[1], "power": 2}

@gradmark.problem(inputs, wrt="model")
def springs(xp, model, i, j, power):
    d = model["x"][i] - model["x"][j]
    stretch = xp.sqrt(xp.sum(d * d, axis=1) + 0.1) - 1
    return model["k"][0] * xp.mean(stretch**power) / len(model["x"])
"""
AT_OTHER_LENGTHS = """
import sys
sys.modules["gradmark"] = None
import numpy as np, rule

x, i, j = np.random.default_rng(0).normal(size=(9, 3)), np.arange(7), np.arange(7) - 3
d = x[i] - x[j]
length = np.sqrt((d * d).sum(1) + 0.1)
value, slopes = 2 * np.mean((length - 1) ** 2) / 9, np.zeros_like(x)
pulls = 4 / 63 * ((length - 1) / length)[:, None] * d
np.add.at(slopes, i, pulls), np.add.at(slopes, j, -pulls)
"""


def run_beside_the_rule(project, script):
    script = AT_OTHER_LENGTHS + textwrap.dedent(script)
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_built_in_problems(project):
    problems = "trimap,embedding,contraction,mixture,gmm,gemm,ode,nested"
    cells = project.cells(f"check --problem {problems} --backend numba-fused --dtype float32")
    for cell in cells:
        assert (cell["status"], cell["check"]) == ("ok", "full"), cell["reason"]


def test_what_it_cannot_fuse_is_named_with_its_line(project):
    source = """\
    import gradmark, jax.numpy as jnp

    @gradmark.problem(lambda rng: {"x": rng.normal(size=99)}, wrt="x")
    def f(xp, x):
        return xp.sum(xp.sort(x) ** 2)

    @f.variant
    def native(x):
        return jnp.sum(jnp.linalg.eigvalsh(jnp.diag(x)) ** 2)

    @f.variant
    def branching(xp, x):
        return xp.sum(x * x) if x[0] < 99 else 0

    @f.variant
    def plain(x):
        return jnp.sum(x * x), {"largest": jnp.argmax(x)}
    """
    project.write("p.py", source)
    cells = project.by("variant", "check --problem p.py --backend numba-fused")
    for name, words, line in [
        ("f", "sort", 5),
        ("native", "eigh", 9),
        ("branching", "`if`", 13),
    ]:
        assert cells[name]["status"] == "unsupported"
        assert words in cells[name]["reason"] and f"p.py:{line}" in cells[name]["reason"]
    assert cells["plain"]["check"] == "full"
    cells = project.by(
        "op", "check --problem p.py --backend numba-fused --variant plain --op value,pullback"
    )
    assert [cells[op]["status"] for op in ("value", "pullback")] == ["ok", "unsupported"]


TORCH_MODULE = """\
import gradmark, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)
        self.register_buffer("scale", torch.tensor([1.0, 2.0, 3.0]))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return self.layer(x.float()) * self.scale

def inputs(rng):
    return {"net": Net(), "x": torch.randn(50, 4, requires_grad=True), "y": torch.randint(3, (50,))}

@gradmark.problem(inputs, wrt="net")
def f(net, x, y):
    scores = net(x)
    (slope,) = torch.autograd.grad(scores.tanh().sum(), x, create_graph=True)
    loss = torch.nn.functional.cross_entropy(scores, y) + slope.square().mean()
    return loss, {"right": (scores.argmax(1) == y).sum(), "name": "f"}

@f.variant
def sorting(net, x, y):
    return f(net, x, y)[0] + 0 * x.topk(2).values.sum()

@f.workload
def job(xp, value_and_grad, net, x, y):
    for rows in (50, 30, 20):
        loss, gradient = value_and_grad(net=net, x=x[:rows], y=y[:rows])
        for name, parameter in net.named_parameters():
            parameter.data -= 0.1 * gradient[name]
    return {"loss": loss, "calls": net.calls}
"""


def test_a_pytorch_module_with_buffers_and_an_aux(project):
    project.write("p.py", TORCH_MODULE)
    cells = project.by("variant", "check --problem p.py --backend numba-fused")
    assert (cells["f"]["status"], cells["f"]["check"]) == ("ok", "full"), cells["f"]["reason"]
    assert "float32 was made float64" in cells["f"]["notes"][0]
    assert cells["sorting"]["status"] == "unsupported"
    assert "topk" in cells["sorting"]["reason"] and "p.py:26" in cells["sorting"]["reason"]


@pytest.mark.slow
def test_a_job_trains_a_pytorch_module_as_pytorch_does(project):
    project.write("p.py", TORCH_MODULE)
    options = "--op workload --variant f --dtype float32 --backend numba-fused,torch-reverse"
    cells = project.by("backend", f"check --problem p.py {options}")
    assert cells["numba-fused"]["outputs"]["calls"] == 3
    assert cells["numba-fused"]["outputs"] == pytest.approx(cells["torch-reverse"]["outputs"], 1e-5)


@pytest.mark.slow
def test_a_derived_file_takes_a_pytorch_module_and_minds_its_settings(project):
    source = TORCH_MODULE.replace(", requires_grad=True", "")
    project.write(
        "p.py", source.replace("scores = net(x)", "scores = net(x := x.clone().requires_grad_())")
    )
    command = "derive --problem p.py --variant f --dtype float32 --backend torch-reverse --quick"
    assert "--for torch" in project.refusal(command)
    assert "It passed the check" in project.bench(f"{command} --for torch").stdout
    script = """
    del sys.modules["gradmark"]
    import p, torch
    net, x, y = p.Net(), torch.randn(7, 4), torch.randint(3, (7,))
    net.scale += 1
    expected = torch.autograd.grad(p.f(net, x, y)[0], net.layer.weight)[0]
    rule.loss(net=net, x=x, y=y).backward()
    assert torch.allclose(net.layer.weight.grad, expected, atol=1e-5)
    gradient = rule.value_and_grad(net=net, x=x, y=y)[1]
    assert np.allclose(gradient["layer.weight"], expected, atol=1e-5)
    hooked = p.Net()
    hooked.layer.register_forward_hook(lambda module, inputs, output: -output)
    for other in (net.eval(), hooked, dict(net.named_parameters())):
        try:
            rule.loss(net=other, x=x, y=y)
        except ValueError:
            continue
        raise AssertionError(other)
    """
    run_beside_the_rule(project, script)


def test_a_vjp_from_each_front_end(project):
    source = """\
    import gradmark, jax.numpy as jnp, torch

    @gradmark.problem(lambda rng: {"x": rng.normal(size=(9, 3))}, wrt="x", op="vjp")
    def f(xp, x):
        return xp.tanh(x @ x.T)

    @f.variant(using="jax")
    def in_jax(x):
        return jnp.tanh(x @ x.T)

    @f.variant(using="torch")
    def in_pytorch(x):
        return torch.tanh(x @ x.T)
    """
    project.write("p.py", source)
    cells = project.cells("check --problem p.py --backend numba-fused")
    assert [(cell["status"], cell["check"]) for cell in cells] == [("ok", "full")] * 3


def test_memory_does_not_grow_with_the_rows_and_threads_agree(project, memray):
    project.write("p.py", SPRINGS)
    cells = project.cells(
        "run --problem p.py --backend numba-fused --param edges=300,400000 --threads 1,2"
    )
    for cell in cells:
        assert cell["status"] == "unavailable" or (cell["check"], cell["compiles"]) == ("full", 1)
        assert (cell["peak_bytes"] or 0) < 50_000


def test_a_workload_with_changing_shapes_compiles_once(project):
    [cell] = project.cells("run --problem mixture --backend numba-fused --op workload --quick")
    assert (cell["status"], cell["compiles"], cell["outputs"]["shapes"] > 5) == ("ok", 1, True)


def test_a_profile_has_a_row_for_each_part(project):
    [cell] = project.cells("profile --problem trimap --backend numba-fused")
    assert {row["name"] for row in cell["profile"]} == {"step_1", "loop_1", "step_2"}


@pytest.mark.slow
def test_a_derived_rule_stands_alone(project):
    project.write("p.py", SPRINGS)
    assert "It passed the check" in project.bench("derive --problem p.py --out rule.py").stdout
    script = """
    inputs = {"model": {"k": [2.0], "x": x}, "i": i, "j": j.astype(np.int32)}
    got, gradient = rule.value_and_grad(**inputs)
    assert np.isclose(got, value) and np.allclose(gradient["x"], slopes)
    assert np.isclose(gradient["k"][0], value / 2)
    assert not {"jax", "torch"} & sys.modules.keys()
    for wrong in ({"power": 3}, {"j": j[:5]}, {"j": j + 6}, {"model": {"k": [2.0], "x": x[:, :2]}}):
        try:
            rule.value_and_grad(**inputs | wrong)
        except (ValueError, IndexError):
            continue
        raise AssertionError(wrong)
    """
    run_beside_the_rule(project, script)


@pytest.mark.slow
def test_a_rule_for_pytorch(project):
    project.write("p.py", SPRINGS)
    project.bench("derive --problem p.py --out rule.py --for torch --dtype float32 --quick")
    script = """
    import torch
    x = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    (3 * rule.loss(model={"x": x, "k": [torch.tensor(2.0)]}, i=torch.tensor(i), j=j)).backward()
    assert np.allclose(x.grad, 3 * slopes, atol=1e-6)
    """
    run_beside_the_rule(project, script)


def test_a_rule_for_jax_works_under_jit_and_keeps_names_as_data(project):
    odd = "x'''\\\"\\nimport os # é"
    project.write("p.py", SPRINGS.replace('"x"', f'"{odd}"'))
    project.bench("derive --problem p.py --out rule.py --for jax --dtype float32 --quick")
    script = f"""
    import jax
    f = lambda x: 3 * rule.loss(model={{"{odd}": x, "k": [2.0]}}, i=i, j=j)
    assert np.allclose(jax.jit(jax.grad(f))(x), 3 * slopes, atol=1e-6)
    assert np.isclose(jax.jit(f)(x), 3 * value)
    exec(open("rule.py").read(), second := {{"__name__": "second"}})  # two files in one process
    assert np.isclose(second["loss"](model={{"{odd}": x, "k": [2.0]}}, i=i, j=j), value)
    """
    run_beside_the_rule(project, script)


def test_derive_refuses_what_would_lose_a_file_or_is_ambiguous(project):
    written = project.write("p.py", SPRINGS).read_text()
    assert "is no derived rule" in project.refusal("derive --problem p.py --out p.py")
    assert "one value of each" in project.refusal("derive --problem p.py --param n=5,6")
    assert "numpy, torch, jax" in project.refusal("derive --problem p.py --for mlx")
    assert (project.folder / "p.py").read_text() == written and not (
        project.folder / "rule.py"
    ).exists()
