"""What a job's calls see of its modules and arrays, and the memory of a whole job."""

import numpy as np
import pytest

NNX = """
import gradmark, jax.numpy as jnp, numpy as np
from flax import nnx

class Net(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(1, momentum=0.5, epsilon=0.0, rngs=nnx.Rngs(0))

@gradmark.problem(lambda rng: {"net": Net(), "x": np.array([[1.0], [7.0]])}, wrt="net")
def normalised(net, x):
    return jnp.sum(net.norm(x))

@normalised.workload
def job(xp, value_and_grad, net):
    value_and_grad(net=net)
    value_and_grad()
    net.eval()
    return {"loss": value_and_grad(net=net)[0], "mean": net.norm.mean[0]}
"""
TORCH = """
import gradmark, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(1, momentum=0.5, eps=1e-12)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return self.norm(x)

@gradmark.problem(lambda rng: {"net": Net(), "x": torch.tensor([[1.0], [7.0]])}, wrt="net")
def normalised(net, x):
    return net(x).sum()

@normalised.workload
def job(xp, value_and_grad, net):
    value_and_grad(net=net)
    value_and_grad()
    net.eval()
    net.norm.bias.requires_grad_(False)
    loss, gradient = value_and_grad(net=net)
    return {"loss": loss, "mean": net.norm.running_mean[0], "calls": net.calls, "n": len(gradient)}
"""


@pytest.mark.parametrize(
    "backend",
    [
        "jax-reverse",
        pytest.param("jax-forward", marks=pytest.mark.slow),
        pytest.param("numba-fused", marks=pytest.mark.slow),
    ],
)
def test_a_job_advances_an_nnx_module_and_can_change_its_mode(project, backend):
    project.write("p.py", NNX)
    [cell] = project.cells(f"check --problem p.py --op workload --backend {backend}")
    # Two steps take the statistics three quarters of the way from (0, 1) to the batch's (4, 9).
    assert cell["outputs"] == pytest.approx({"mean": 3, "loss": (1 + 7 - 2 * 3) / np.sqrt(7)})


def test_a_job_advances_a_torch_module_and_can_change_its_mode(project):
    project.write("p.py", TORCH)
    [cell] = project.cells("check --problem p.py --op workload --backend torch-reverse")
    variance = 0.25 * 1 + 0.75 * 18  # PyTorch keeps the unbiased one
    expected = {"mean": 3, "loss": (1 + 7 - 2 * 3) / np.sqrt(variance), "calls": 3, "n": 1}
    assert cell["outputs"] == pytest.approx(expected)


JOBS = """
import os, time
import gradmark, numpy as np

def bowl():
    def squares(xp, x):
        return xp.sum(x * x)
    return squares

def with_job(job):
    problem = gradmark.problem(lambda rng: {"x": np.ones(4)}, wrt="x", name=job.__name__)(bowl())
    problem.workload(job)
    return problem

runs = []

@with_job
def late_peak(xp, value_and_grad):
    value_and_grad()
    runs.append(1)
    time.sleep(3.1 if len(runs) > 1 else 0)
    value_and_grad(x=xp.ones(1 << 20))
    return {}

@with_job
def many_calls(xp, value_and_grad):
    for _ in range(500):
        value_and_grad()
    return {}

@with_job
def crashes_later(xp, value_and_grad):
    runs.append(1)
    return {"loss": value_and_grad()[0]} if len(runs) == 1 else os._exit(1)

@with_job
def stops_early(xp, value_and_grad):
    runs.append(1)
    for _ in range(5 if len(runs) == 1 else 1):
        value_and_grad()
    return {}

@with_job
def hangs_later(xp, value_and_grad):
    runs.append(1)
    time.sleep(0 if len(runs) == 1 else 1000)
    return {"loss": value_and_grad()[0]}

@with_job
def writes_into_x(xp, value_and_grad, x):
    x *= 3
    return {"loss": value_and_grad()[0]}
"""
RUN = "run --op workload --backend autograd-reverse --quick --problem"


def test_memory_is_that_of_the_whole_job_or_missing(project):
    project.write("p.py", JOBS)
    names = "late_peak", "many_calls", "crashes_later", "stops_early", "writes_into_x"
    cells = project.by("problem", f"{RUN} {','.join(f'p.py:{name}' for name in names)}")
    assert all(cell["status"] == "ok" and cell["time_s"] for cell in cells.values())
    assert cells["late_peak"]["peak_bytes"] > 2 * 8 << 20  # the input and its gradient
    assert cells["many_calls"]["peak_bytes"] < 200_000  # nothing is kept for each call
    for name, cause in [("crashes_later", "exited with status 1"), ("stops_early", "1 of its 5")]:
        [note] = cells[name]["notes"]
        assert cells[name]["peak_bytes"] is None
        assert note.startswith("its memory is not measured") and cause in note
    assert cells["writes_into_x"]["outputs"] == {"loss": 4}  # x was left out of the call


def test_a_job_keeps_its_time_if_its_memory_run_does_not_fit(project):
    project.write("p.py", JOBS)
    [cell] = project.cells(f"{RUN} p.py:hangs_later --timeout 8")
    assert (cell["status"], cell["peak_bytes"], cell["outputs"]) == ("ok", None, {"loss": 4})
    assert cell["time_s"] and "raise --timeout" in cell["notes"][0]


DROPOUT = {
    "jax-reverse": """
    import gradmark, jax.numpy as jnp, numpy as np
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self):
            self.weights = nnx.Param(jnp.ones(64))
            self.drop = nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=0))

        def __call__(self, x):
            return self.drop(self.weights[...] * x)
    """,
    "torch-reverse": """
    import gradmark, numpy as np, torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.ones(64))

        def forward(self, x):
            return torch.nn.functional.dropout(self.weights * x, 0.5, self.training)
    """,
}


@pytest.mark.parametrize("backend", DROPOUT)
def test_each_call_of_a_job_drops_other_units(project, backend):
    job = f"""
    def inputs(rng):
        return {{"net": Net(), "x": rng.uniform(1, 2, 64)}}

    @gradmark.problem(inputs, wrt="net", using="{backend.partition("-")[0]}")
    def dropped(net, x):
        return net(x).sum()

    @dropped.workload
    def job(xp, value_and_grad):
        return {{"distinct": len({{float(value_and_grad()[0]) for _ in range(4)}})}}
    """
    project.write("p.py", DROPOUT[backend], job)
    [cell] = project.cells(f"check --problem p.py --op workload --backend {backend}")
    assert (cell["status"], cell["outputs"]) == ("ok", {"distinct": 4})
