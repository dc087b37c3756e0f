"""Whole jobs: their outputs, their compilations, and what becomes of them in the record."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from support import make_cell

import gradmark
from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.mixture import mixture
from gradmark.problems.trimap import scores
from gradmark.results.record import store
from gradmark.results.statistics import workloads
from gradmark.worker.call_log import ArgumentSpec, CallLog
from gradmark.worker.job_gradient import JobGradient

DESCENT = """
import pathlib, time
import gradmark

def inputs(rng, steps=5):
    with pathlib.Path("seeds").open("a") as log:
        print(rng.bit_generator.seed_seq.entropy, file=log)
    return {"x": rng.normal(size=4), "scale": 1.0, "steps": steps}

@gradmark.problem(inputs, wrt="x")
def bowl(xp, x, scale):
    return scale * xp.sum(x * x)

@bowl.rule(using="numpy")
def halved(x, scale):
    return scale * x @ x, scale * x

@bowl.workload
def descend(xp, value_and_grad, x, steps):
    first = x
    for _ in range(steps):
        x = x - 0.25 * value_and_grad(x=x)[1]
    return {"shrunk": xp.sum(x * first) / xp.sum(first * first), "x": x, "bad": xp.nan}

@bowl.score
def judge(x, steps):
    time.sleep(0.3)
    return {"size": len(x) * steps}
"""


def test_a_job_is_checked_then_run_and_its_arrays_are_kept(project):
    project.write("p.py", DESCENT)
    command = "run --problem p.py --op workload --backend autograd,numpy --out run.jsonl"
    shown = project.bench(command, status=1).stdout
    cells = {cell["backend"]: cell for cell in project.lines("run.jsonl", "cell")}
    wrong = cells.pop("numpy-rule")
    assert (wrong["status"], wrong["outputs"]) == ("wrong", None)
    for cell in cells.values():
        assert cell["outputs"] == {"shrunk": pytest.approx(0.5**5), "size": 20}
        assert (cell["calls"], cell["compiles"], len(cell["samples"])) == (5, 0, 3)
        assert cell["peak_bytes"] > 0
        assert cell["notes"] == ["its output bad is nan"]
    assert "for the whole job" in shown
    assert "0.03125" in shown

    project.bench("export run.jsonl --format npz --out arrays.npz")
    saved = np.load(project.folder / "arrays.npz")
    start = np.random.default_rng(0).normal(size=4)
    assert len(saved) == 2
    for name in saved:
        np.testing.assert_allclose(saved[name], start / 32)

    # A race that is run again loses its arrays along with its cells.
    stored = store.load(project.folder / "run.jsonl")
    store.Writer.reopen(stored, lambda cell: cell.mode == "forward").close()
    run = gradmark.load(project.folder / "run.jsonl")
    assert [list(cell.arrays) for cell in run.cells] == [[], ["x"]]


def test_the_inputs_of_each_seed_are_made_once_a_run(project):
    project.write("p.py", DESCENT)
    project.bench("check --problem p.py --backend autograd-reverse --dtype float32,float64")
    assert (project.folder / "seeds").read_text().split() == ["0", "1"]


def test_a_job_that_cannot_finish_in_time_is_not_started(project, clock):
    project.write(
        "p.py",
        DESCENT.replace("steps=5", "steps=400"),
        """
        @bowl.rule(using="numpy")
        def slow(x, scale):
            time.sleep(0.1)
            return scale * x @ x, 2 * scale * x
        """,
    )
    cells = project.by(
        "variant",
        "run --problem p.py --op workload --backend autograd-reverse,numpy --variant bowl,slow "
        "--timeout 20 --quick",
    )
    assert (cells["bowl"]["status"], cells["slow"]["status"]) == ("ok", "timeout")
    assert "not started" in cells["slow"]["reason"]


def test_a_problem_without_a_job_says_how_to_add_one(project):
    [cell] = project.cells("run --problem gemm --op workload --backend numpy", status=1)
    assert "@gemm.workload" in cell["reason"]


def test_jax_compiles_once_for_each_distinct_shape(project):
    walk = mixture.inputs(np.random.default_rng(0), **mixture.sizes["tiny"])["walk"]
    shown = project.bench(
        "run --problem mixture --size tiny --op workload --backend jax-reverse "
        "--param padding=none,max --quick --out run.jsonl"
    ).stdout
    cells = {cell["params"]["padding"]: cell for cell in project.lines("run.jsonl", "cell")}
    firsts = [(at, count) for at, count in enumerate(walk) if count not in walk[:at]]
    assert (cells["none"]["compiles"], cells["max"]["compiles"]) == (len(firsts), 1)
    assert len(firsts) > 1
    for (at, count), compilation in zip(firsts[1:], cells["none"]["compilations"][1:], strict=True):
        assert compilation["call"] == at + 1
        assert (cause := f"means: ({walk[at - 1]},) → ({count},)") in compilation["cause"]
        assert cause in " ".join(shown.split())
    none, padded = (cell["outputs"]["mean_log_likelihood"] for cell in cells.values())
    assert none == pytest.approx(padded, rel=1e-12)
    assert max(map(len, shown.splitlines())) <= 100


@pytest.mark.slow
def test_torchs_fall_back_to_eager_is_reported(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        # Every length gives the same C++, which is then built only once.
        @gradmark.problem(lambda rng: {"x": rng.normal(size=4), "scales": np.ones(2)}, wrt="x")
        def scaled(xp, x, scales):
            return scales[0] * xp.sum(x)

        @scaled.workload
        def growing(xp, value_and_grad):
            for length in [*range(2, 12), 1]:
                value_and_grad(scales=np.ones(length))
            return {}
        """,
    )
    cells = project.cells("run --problem p.py --op workload --backend torch-compile --quick")
    automatic, static, dynamic = sorted(cells, key=lambda c: str(c["options"]["dynamic"]).lower())
    assert automatic["compiles"] == dynamic["compiles"] + 1  # it starts with fixed shapes
    assert static["compiles"] == 8
    assert any("fell back to eager" in note for note in static["notes"])
    assert dynamic["notes"] == []
    first, *later = (each["cause"] for each in dynamic["compilations"])
    assert first == "the first call"
    assert ["→ (1,)" in cause for cause in later] == [True]  # PyTorch never lets a length of 1 vary


def test_a_cause_names_shapes_dtypes_and_static_values():
    compiled = [0]
    call_log = CallLog(lambda: compiled[0])
    for x, power in [(np.ones(2), 2), (np.ones(2), 3), (np.ones(2), 3), (np.ones(3, "f4"), 3)]:
        form = {"x": ArgumentSpec.of(x), "power": ArgumentSpec.of(power)}
        call_log.time(lambda: compiled.__setitem__(0, compiled[0] + 1), form)
    first, static, same, retyped = (each.cause for each in call_log.summary().compilations)
    assert (first, static) == ("the first call", "power: 2 → 3")
    assert same.startswith("no input changed")
    assert retyped == "x: float64 (2,) → float32 (3,)"


def test_a_lead_says_when_it_began_and_when_it_would_end():
    def job(compiling, each):
        timeline = [[call, sum(compiling[:call]) + call * each] for call in range(1, 11)]
        figures = {"compile_s": sum(compiling), "calls": 10, "timeline": timeline}
        return make_cell(op="workload", time_s=timeline[-1][1], **figures)

    assert workloads.lead(job([], 0.010), job([], 0.0115)).since <= 2
    # Padding: 1 s and 10 ms a call. Without: 1 s at calls 1 and 4, and 5 ms a call.
    assert workloads.lead(job([1], 0.01), job([1, 0, 0, 1], 0.005)) == workloads.Lead(
        4, pytest.approx(200, 0.01)
    )


@pytest.mark.slow
def test_trimap_embeds_the_digits_and_the_report_draws_them(forking):
    [cell] = forking.cells(
        "run --problem trimap --param n=1797 --op workload --backend numba-rule --quick "
        "--out run.jsonl"
    )
    # The range that the authors' package reaches.
    assert 0.88 < cell["outputs"]["global_score"] < 0.92
    assert cell["outputs"]["accuracy"] > 0.96
    assert (cell["calls"], cell["compiles"]) == (401, 1)
    arrays = {
        n: a.to_numpy()
        for n, a in gradmark.load(forking.folder / "run.jsonl").cells[0].arrays.items()
    }
    assert arrays["embedding"].shape == (1797, 2)
    assert arrays["losses"][-1] < arrays["losses"][0] / 10
    forking.bench("report run.jsonl")
    page = (forking.folder / "report.html").read_text()
    assert "embedding, from numba-rule, by label." in page
    assert "losses, step by step." in page
    assert "data:image/png" in page


def test_the_global_score_is_that_of_its_definition():
    rng = np.random.default_rng(0)
    points, embedding = rng.normal(size=(50, 5)) * [5, 4, 3, 2, 1] + 7, rng.normal(size=(50, 2))

    def residual(Y):
        return np.linalg.lstsq(Y - Y.mean(0), points - points.mean(0))[1].sum()

    best = residual(pca := PCA(2).fit_transform(points))
    assert scores.global_score(pca, points) == pytest.approx(1)
    assert scores.global_score(embedding, points) == pytest.approx(
        np.exp(1 - residual(embedding) / best)
    )
    assert scores.global_score(embedding, points[:, :2]) is None


def test_a_gradient_that_goes_wrong_only_inside_the_job_is_wrong(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        @gradmark.problem(lambda rng: {"x": rng.normal(size=4), "tilt": np.array(0.0)}, wrt="x")
        def tilted(xp, x, tilt):
            return xp.sum(x * x + tilt * x)

        @tilted.rule
        def forgetful(xp, x, tilt):
            return tilted(xp, x, tilt), 2 * x

        @tilted.rule
        def broken(xp, x, tilt):
            return tilted(xp, x, tilt), 2 * x + (np.nan if tilt == 1 else tilt)

        @tilted.workload
        def anneal(xp, value_and_grad, x):
            for tilt in np.linspace(0, 2, 5):
                x = x - 0.1 * value_and_grad(x=x, tilt=tilt)[1]
            return {}
        """,
    )
    cells = project.by(
        "variant", "check --problem p.py --op workload --backend numpy,autograd-reverse", 1
    )
    assert (cells["tilted"]["status"], cells["tilted"]["calls"]) == ("ok", 5)
    assert cells["forgetful"]["reason"].startswith("at the job's last call, the gradient is off by")
    assert cells["broken"]["reason"].startswith("at call 3 of the job, the gradient is NaN")


def test_a_job_may_reorder_its_dicts_and_pass_numbers_for_arrays():
    def function(xp, layers, t):
        return t * xp.sum(layers[0]["w"] ** 2 + 3 * layers[0]["b"])

    given = {"layers": [{"w": np.ones(2), "b": np.zeros(2)}], "t": np.array(1.0)}
    adapter = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    gradients = JobGradient(
        adapter, Implementation("f", function, "variant"), InputValues(given, ("layers",)), {}
    )
    gradients.fresh_inputs()
    for t in (1.0, np.float64(2)):
        value, [gradient] = gradients.checked(layers=[{"b": np.zeros(2), "w": np.ones(2)}], t=t)
        assert (value, list(gradient["w"]), list(gradient["b"])) == (
            2 * t,
            [2 * t] * 2,
            [3 * t] * 2,
        )
    assert len(gradients._operations) == 1  # so a compiler would have compiled once
