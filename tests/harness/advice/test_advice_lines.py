"""Advice is pasted into a copy of its program, which must then give the true derivative.

Each program takes the derivative of `rate` and `size` in size·exp(-rate·t), or of its sum.
"""

import gc
import io
import runpy
import textwrap
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from rich.console import Console
from support import REPOSITORY, make_cell

import gradmark
from gradmark import api
from gradmark.advice.experiments import Experiment, combined
from gradmark.advice.how import Code, how
from gradmark.backends.adapter import load_adapter
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.plan import planning
from gradmark.problems.description import describe
from gradmark.problems.inputs.values import InputValues
from gradmark.reports.text.advice import Item
from gradmark.reports.text.terminal import print_item
from gradmark.worker import inspection
from gradmark.worker.changed_code import ChangedCode

pasted = runpy.run_path(str(REPOSITORY / "benchmarks/pasting.py"))["pasted"]

T = np.linspace(0, 1, 5)
BY_SIZE, BY_RATE = np.exp(-T), -2 * T * np.exp(-T)  # at size 2 and rate 1
JACOBIAN = np.stack([BY_SIZE, BY_RATE], axis=1)
GRADIENT = JACOBIAN.sum(0)
MIXED = -(T * BY_SIZE).sum()
HESSIAN = np.array([[0, MIXED], [MIXED, -(T * BY_RATE).sum()]])
STARTS = {
    "jax": 'import jax, jax.numpy as np\njax.config.update("jax_enable_x64", True)\n',
    "torch": "import torch, torch as np\ntorch.set_default_dtype(torch.float64)\n",
    "autograd": "import autograd.numpy as np\n",
}
DECAY = """
import gradmark
def decay(theta, t):
    return theta[0] * np.exp(-theta[1] * t)
def loss(theta, t):
    return decay(theta, t).sum()
start, times = np.array([2.0, 1.0]), np.linspace(0, 1, 5)
"""


def mode(backend):
    return Experiment("mode", "", {"backend": backend})


def chunk(size):
    return Experiment("chunk", "", options={"chunk": size})


COMPILE = Experiment("compile", "", {"backend": "jax-reverse"})
FLOAT32 = Experiment("precision", "", {"dtype": "float32"})
SPARSE = Experiment("sparse", "", options={"sparse": True})
FUSE = Experiment("fuse", "", options={"accelerate": True})


def lines_for(experiment, request, folder):
    """As a search would print them. The cell is bound as in a worker, and is never timed."""
    [problem] = request.objects
    cells = planning.cells_of(describe(problem, "p.py"), request.selection)
    original = next(cell for cell in cells if not cell.refusal)
    planned = experiment.applied_to(original)
    it, function = planned.identity, problem.implementation(planned.identity.variant)
    settings = Settings(planned.backend, using=function.using, keeps_colouring=True)
    adapter = load_adapter(replace(settings, keeps_threads=True))
    point = InputValues.make(problem, it.params, 0, "float64")
    alone = BoundCall(make_operation(adapter, function, point, "value"), point)
    point = point.seeded(planned.operator, np.shape(alone.operation.read(alone.call()).value), 0)
    if planned.operator.is_per_example:
        point = replace(point, batch=problem.batch)
    operation = make_operation(adapter, function, point, it.op, it.options)
    graph, code = inspection.read(BoundCall(operation, point), point).graph, ChangedCode()
    for name, change in {"rewrite": code.rewrite, "checkpoint": code.checkpoint}.items():
        if name in it.options:
            change(it.options[name], alone, point)
    cell = replace(planned.cell(), chunk=operation.passes.chunk, changed_lines=code.lines)
    np.savez(folder / f"colouring.{cell.mode}.npz", **operation.passes.arrays)
    return how(
        experiment, cell, Code(original, graph, folder / "colouring.npz", folder / "translation.py")
    )


@pytest.fixture
def paste(tmp_path, monkeypatch):
    """The advice takes the place of the call that asked for it. Gives the copy's `result`."""
    was_on, dtype = jax.config.jax_enable_x64, torch.get_default_dtype()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.lax, "scan", jax.lax.scan)  # a checkpoint replaces it
    monkeypatch.setattr(gc, "unfreeze", lambda: None)  # which would slow all later tests

    def run(library, program, experiments, result):
        experiment, found = combined(experiments) or experiments[0], []
        scan = jax.lax.scan

        def advise(request, *_):
            found.append(lines_for(experiment, request, tmp_path))

        monkeypatch.setattr(api, "_advise", advise)
        text = STARTS[library] + textwrap.dedent(program)
        text = text.replace("np.array(", "np.tensor(") if library == "torch" else text
        (tmp_path / "p.py").write_text(text)
        runpy.run_path(str(tmp_path / "p.py"))
        jax.lax.scan, run.lines = scan, found[0]
        copy = pasted(text, found[0], "gradmark.advise(")
        (tmp_path / "copy_of_p.py").write_text(f"{copy}\nresult = {result}\n")
        return runpy.run_path(str(tmp_path / "copy_of_p.py"))["result"]

    yield run
    jax.config.update("jax_enable_x64", was_on)
    torch.set_default_dtype(dtype)


def exactly(expected):
    return pytest.approx(np.asarray(expected), rel=1e-12, abs=1e-14)


@pytest.mark.parametrize(
    ("backend", "changes", "name"),
    [
        ("jax-reverse", [mode("jax-forward")], "derivative"),
        ("jax-reverse", [chunk(2)], "matrix"),
        ("jax-reverse", [mode("jax-forward"), chunk(1)], "matrix"),
        ("torch-reverse", [mode("torch-forward")], "derivative"),
        ("torch-reverse", [chunk(2)], "matrix"),
        ("autograd-reverse", [mode("autograd-forward")], "matrix"),
    ],
)
def test_a_jacobian(paste, backend, changes, name):
    program = f"{DECAY}gradmark.advise(decay, start, times, op='jacobian', backend={backend!r})"
    found = paste(backend.partition("-")[0], program, changes, f"{name}(start, times)")
    assert np.asarray(found) == exactly(JACOBIAN)


@pytest.mark.parametrize(
    ("library", "order"),
    [
        pytest.param("jax", "reverse-over-forward", marks=pytest.mark.slow),
        ("torch", "reverse-over-reverse"),
        ("autograd", "reverse-over-reverse"),
    ],
)
def test_a_hessian_and_its_product(paste, library, order):
    other_order = Experiment("mode", "", options={"order": order})
    program = f"{DECAY}gradmark.advise(loss, start, times, op='hessian')"
    found = paste(library, program, [other_order, chunk(1)], "matrix(start, times)")
    assert np.asarray(found) == exactly(HESSIAN)
    program = program.replace("hessian", "hvp")
    found = paste(library, program, [other_order], "derivative(start, times, start)")
    assert np.asarray(found) == exactly(HESSIAN @ [2, 1])


@pytest.mark.parametrize("op", ["jvp", "vjp"])
def test_a_product_is_compiled(paste, op):
    program = f"{DECAY}gradmark.advise(decay, start, times, op={op!r}, backend='jax-eager')"
    seed, true = ("start", JACOBIAN @ [2, 1]) if op == "jvp" else ("times", T @ JACOBIAN)
    assert paste("jax", program, [COMPILE], f"derivative(start, times, {seed})") == exactly(true)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_gradients_for_each_example(paste, library):
    program = f"{DECAY}gradmark.advise(loss, start, times, op='per-example', batch='t')"
    batching = Experiment("chunk", "", options={"batching": "chunks"})
    found = paste(library, program, [batching], "derivative(start, times)")
    assert np.asarray(found) == exactly(JACOBIAN)


@pytest.mark.parametrize("backend", ["jax-reverse", "torch-forward", "autograd-forward"])
def test_a_sparse_matrix_of_a_dict_has_the_dicts_order(paste, backend):
    program = f"""
    import gradmark
    def decay(p, t):
        return p["size"] * np.exp(-p["rate"] * t)
    p, t = {{"size": 2 * np.ones(5), "rate": np.ones(5)}}, np.linspace(0, 1, 5)
    gradmark.advise(decay, p, t, op="jacobian", backend="{backend}")
    """
    found = paste(backend.partition("-")[0], program, [SPARSE], "sparse_matrix(p, t)")
    assert found.toarray() == exactly(np.hstack([np.diag(BY_SIZE), np.diag(BY_RATE)]))


def test_trees_keywords_and_an_aux_are_compiled(paste):
    program = """
    import gradmark
    def loss(size, data, *, rate):
        return (size * np.exp(-rate["k"] * data["t"][: data["count"]])).sum(), {"size": size}
    data, more = {"t": np.linspace(0, 1, 5), "count": 5}, {"rate": {"k": np.ones(())}}
    size = np.array(2.0)
    gradmark.advise(loss, size, data, kwargs=more, wrt=(0, "rate"), backend="jax-eager")
    """
    _, (size, rate) = paste("jax", program, [COMPILE], "derivative(size, data, more['rate'])")
    assert [size, rate["k"]] == exactly(GRADIENT)


MODELS = {
    "torch": """
    class Decay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.theta = torch.nn.Parameter(np.array([2.0, 1.0]))
    """,
    "equinox": """
    import equinox
    class Decay(equinox.Module):
        theta: jax.Array = equinox.field(default_factory=lambda: np.array([2.0, 1.0]))
    """,
    "nnx": """
    from flax import nnx
    class Decay(nnx.Module):
        def __init__(self):
            self.theta = nnx.Param(np.array([2.0, 1.0]))
    """,
}
METHOD = """
        def loss(self, t):
            return (self.theta[0] * np.exp(-self.theta[1] * t)).sum()
    import gradmark
    net, times = Decay(), np.linspace(0, 1, 5)
    gradmark.advise(net.loss, times)
"""


@pytest.mark.parametrize("kind", ["torch", "equinox", pytest.param("nnx", marks=pytest.mark.slow)])
def test_a_models_method_in_forward_mode_and_float32(paste, kind):
    library = "torch" if kind == "torch" else "jax"
    changes = [mode(f"{library}-forward"), FLOAT32]
    found = paste(library, MODELS[kind] + METHOD, changes, "derivative(net, times)")
    [gradient] = map(np.asarray, jax.tree.leaves(found))
    assert gradient.dtype == np.float32 and gradient == pytest.approx(GRADIENT, rel=1e-5)


def test_the_lines_own_names_give_way_to_the_users(paste):
    program = """
    import gradmark
    matrix = np.eye(5)
    def f(flat, value):
        return matrix @ (flat[0] * np.exp(-flat[1] * value))
    start, times = np.array([2.0, 1.0]), np.linspace(0, 1, 5)
    gradmark.advise(f, start, times, op="jacobian")
    """
    assert paste("torch", program, [chunk(2)], "matrix_(start, times)").numpy() == exactly(JACOBIAN)


def test_lines_inside_a_function_leave_its_global_names_readable(paste):
    program = f"""{DECAY}
def main():
    theta = torch.clone(start)
    gradmark.advise(loss, theta, times)
    return torch.func.grad(loss)(theta, locals().get("new_times", times))
main()
"""
    found = paste("torch", program, [FLOAT32], "main()").numpy()
    assert found.dtype == np.float32 and found == pytest.approx(GRADIENT, rel=1e-5)


@pytest.mark.slow
def test_a_sampler_stays_a_sampler(paste):
    program = """
    import gradmark, numpyro
    def model(y):
        covariance = numpyro.sample("s", numpyro.distributions.LogNormal()) * np.eye(len(y))
        numpyro.factor("y", -y @ (np.linalg.inv(covariance) @ y))
    gradmark.advise(numpyro.infer.NUTS(model), np.ones(40))
    """
    changes = [Experiment("rewrite", "", options={"rewrite": "inverse-to-solve"}), FUSE]
    kernel = paste("jax", program, changes, "kernel")
    assert kernel.report.time_ratio and "linalg.solve(covariance, y)" in paste.lines


def test_arguments_that_have_no_names_get_them(paste):
    program = f"{DECAY}make = lambda: (start, times)\ngradmark.advise(loss, *make())"
    result = "torch.func.grad(loss)(*arguments)"
    found = paste("torch", program, [FLOAT32], result).numpy()
    assert found.dtype == np.float32 and found == pytest.approx(GRADIENT, rel=1e-5)


def test_one_of_several_alternatives_on_more_threads(paste, monkeypatch):
    counts = []
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    program = (
        f"{DECAY}gradmark.advise({{'old': lambda a, b: 0 * a.sum(), 'new': loss}}, start, times)"
    )
    changes = [
        Experiment("variant", "", {"variant": "new"}),
        Experiment("threads", "", {"threads": 3}),
    ]
    found = paste("torch", program, changes, "torch.func.grad(old)(start, times)")
    assert found.numpy() == exactly(GRADIENT) and counts == [3]


def test_jaxs_threads_are_set_before_it_is_imported(paste, monkeypatch):
    for name in ("PJRT_NPROC", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    program = (
        f"import os\nseen = os.environ['PJRT_NPROC']{DECAY}gradmark.advise(loss, start, times)"
    )
    assert paste("jax", program, [Experiment("threads", "", {"threads": 3})], "seen") == "3"


def test_a_models_forward_pass_is_autocast(paste):
    program = """
    import gradmark
    net = torch.nn.Linear(2, 1, dtype=torch.float32)
    gradmark.advise(net, torch.ones(2, dtype=torch.float32))
    """
    autocast = Experiment("precision", "", options={"autocast": "bfloat16"})
    result = "net(torch.ones(2, dtype=torch.float32)), net.weight"
    value, weight = paste("torch", program, [autocast], result)
    assert value.dtype == torch.bfloat16 and torch.autograd.grad(value, weight)[0].tolist() == [
        [1, 1]
    ]


def test_rewritten_lines_and_checkpoints_replace_the_users_own(paste):
    program = """
    import gradmark
    from jax.lax import scan
    del jax
    def loss(theta, t):
        inverse = np.linalg.inv(np.diag(np.exp(theta[1] * t)))
        terms = inverse @ np.ones(5)
        total, _ = scan(lambda total, term: (total + term, None), 0.0, terms)
        return scan(f=lambda total, _: (theta[0] * total, None), init=total, length=1)[0]
    start, times = np.array([2.0, 1.0]), np.linspace(0, 1, 5)
    gradmark.advise(loss, start, times)
    import jax
    """
    changes = [
        Experiment("rewrite", "", options={"rewrite": "inverse-to-solve"}),
        Experiment("checkpoint", "", options={"checkpoint": "scan"}),
        FLOAT32,
    ]
    found = paste("jax", program, changes, "jax.grad(loss)(start, times)")
    assert found.dtype == np.float32 and found == pytest.approx(GRADIENT, rel=1e-5)
    new = [line for line in paste.lines.splitlines() if not line.startswith("#")]
    assert "".join(new).count("jax.checkpoint(lambda") == 2 and "linalg.inv" not in "".join(new)


PROBLEM = """
import gradmark, numpy
@gradmark.problem(lambda rng: {"t": numpy.linspace(0, 1, 5), "theta": numpy.ones(2)}, wrt="theta")
def loss(xp, t, theta):
    step = lambda total, t: (total + theta[0] * xp.exp(-theta[1] * t), None)
    return xp.scan(step, xp.zeros(()), t)[0]
t, theta = np.linspace(0, 1, 5), np.array([2.0, 1.0])
gradmark.advise(loss, backend="BACKEND")
"""


def test_portable_code_is_given_the_xp_of_its_compiler(paste):
    program = PROBLEM.replace("BACKEND", "autograd-reverse")
    assert paste("autograd", program, [COMPILE], "derivative(t, theta)[1]") == exactly(GRADIENT)


@pytest.mark.slow
def test_portable_code_is_accelerated_in_its_framework(paste):
    program = PROBLEM.replace("BACKEND", "jax-reverse")
    found = paste("jax", program, [FUSE], "jax.grad(loss, 2)(xp, t, theta), loss.report")
    assert found[0] == exactly(GRADIENT) and found[1].time_ratio
    assert paste.lines.endswith("loss = gradmark.accelerate(loss, xp, t, theta, wrt=2)")


def test_a_call_is_accelerated_with_what_it_was_given(paste):
    result = "torch.autograd.grad(loss(times), net.theta)[0], loss.report"
    found = paste("torch", MODELS["torch"] + METHOD, [FUSE], result)
    assert found[0].numpy() == exactly(GRADIENT) and found[1].time_ratio


def test_the_terminal_keeps_the_spaces_of_a_line():
    console = Console(file=io.StringIO())
    print_item(console, 1, Item("", "", '#   x = "a  b"\n    x = "a  c"', make_cell().identity))
    assert console.file.getvalue().endswith('      #   x = "a  b"\n          x = "a  c"\n')


def test_a_framework_without_an_xp_is_refused():
    with pytest.raises(ValueError, match="one of jax, torch"):
        gradmark.xp_of("numba")


def test_code_that_accelerate_does_not_take_is_offered_derive(paste, monkeypatch):
    monkeypatch.setattr("numba.set_num_threads", lambda count: None)
    generated = Experiment("fuse", "", {"backend": "numba-fused"})
    threads = Experiment("threads", "", {"threads": 1})
    with pytest.raises(ModuleNotFoundError, match="rule"):
        paste(
            "autograd", PROBLEM.replace("BACKEND", "autograd-reverse"), [generated, threads], "None"
        )
    assert paste.lines.splitlines() == [
        "import numba",
        "numba.set_num_threads(1)",
        "# once: bench derive --problem p.py:loss --variant loss --dtype float64",
        "from rule import value_and_grad",
        "value, gradient = value_and_grad(t=t, theta=theta)",
    ]
