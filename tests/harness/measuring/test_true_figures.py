"""Figures that a meter, the machine or too few samples could make silently wrong."""

import tracemalloc

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from scipy import stats
from support import SQUARES, make_cell

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.settings import Settings
from gradmark.processes import control_groups, cores
from gradmark.reports.text.summary import answer
from gradmark.results.statistics import estimates
from gradmark.results.statistics.ranking import rank
from gradmark.worker.meters import flop_rate, memory, timing

LOOP = """
def loop(xp, x):
    for _ in range(400):
        x = x + 0.01 * xp.sin(x)
    return xp.sum(x)
"""


def test_a_tape_of_small_objects_is_counted(project):
    problem = (
        "import gradmark\nf = gradmark.problem(lambda rng: {'x': rng.random(4)}, wrt='x')(loop)"
    )
    project.write("p.py", LOOP, problem)
    [cell] = project.cells("run --problem p.py --backend autograd-reverse")
    exec(LOOP, found := {})
    peaks = []
    for _ in range(8):  # the first calls also fill Python's free lists
        tracemalloc.start()
        autograd.value_and_grad(lambda x: found["loop"](anp, x))(np.ones(4))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert cell["peak_bytes"] == pytest.approx(min(peaks), rel=0.05)


def test_a_meter_that_misses_a_planted_array_gives_way_and_says_so(tmp_path):
    adapter = load_adapter(Settings(BACKENDS["numpy-rule"]))
    assert memory.peak(adapter, lambda: np.ones(1 << 22), 2, tmp_path).method == "memray"
    adapter.put = lambda array: 0  # its arithmetic then allocates nothing that memray sees
    peak = memory.peak(adapter, lambda: np.ones(1 << 22), 2, tmp_path)
    assert (peak.method, peak.size >= 1 << 25) == ("rss (coarse)", True)
    assert "cannot see" in str(peak.notes[0])


@pytest.mark.parametrize(
    "files",
    [
        {"cpu_atom/cpus": "2,3-5\n"},
        {f"system/cpu/cpu{n}/cpu_capacity": "1024" if n < 2 else "446" for n in range(6)},
    ],
)
def test_an_efficiency_core_is_taken_last(project, monkeypatch, files):
    for name, text in files.items():
        project.write(name, text)
    for name in ("DEVICES", "LOCKS"):
        monkeypatch.setattr(cores, name, project.folder)
    monkeypatch.setattr(cores, "usable_cores", lambda: [*range(6)])
    assert sorted(cores.Cores(3).claimed) == [0, 1, 5]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": "1000",
                "slurm/job/memory.stat": "anon 300",
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "150000 100000",
                "slurm/job/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/memory.stat": "total_rss 300",
                "cpu/job/cpu.cfs_quota_us": "150000\n",
                "cpu/job/cpu.cfs_period_us": "100000\n",
            },
        ),
    ],
)
def test_limits_below_the_root_of_the_control_groups(project, monkeypatch, membership, files):
    for name, text in files.items():
        project.write(name, text)
    monkeypatch.setattr(control_groups, "ROOT", project.folder)
    monkeypatch.setattr(control_groups, "MEMBERSHIP", project.write("own", membership))
    assert (control_groups.free_bytes(), control_groups.cpu_quota()) == (700, 1.5)
    assert cores.core_allowance() == 1


def test_the_flop_rate_counts_the_multiply_adds_that_were_made(monkeypatch):
    counted = []

    def one_second(run, seconds):
        run()
        values = np.ctypeslib.as_ctypes_type(float) * (4 * (1 + flop_rate.CHAINS))
        added = np.array(values.from_address(run.args[0]))[4:] - 0.1
        counted.append(2 * added.sum() / 0.1**2)
        return 1.0

    monkeypatch.setattr(timing, "warm_up", one_second)
    monkeypatch.setattr(flop_rate, "VECTOR_BYTES", [32])
    assert flop_rate.flops_per_s("float64", 1) == pytest.approx(counted[0])


def test_a_ufunc_counts_as_compiled_and_loading_data_does_not(project):
    project.write(
        "p.py",
        SQUARES,
        """
        import pathlib, time, numba

        started = time.perf_counter()

        @numba.guvectorize(["void(f8[:], f8[:], f8[:])"], "(n)->(),(n)")
        def kernel(x, value, gradient):
            value[0] = 0
            for i in range(len(x)):
                value[0] += x[i] * x[i]
                gradient[i] = 2 * x[i]

        with open("seconds", "a") as log:
            print(time.perf_counter() - started, file=log)
        time.sleep(1)
        squares.rule(using="numba", name="ufunc")(lambda x: kernel(x))
        """,
    )
    [cell] = project.cells("run --problem p.py --backend numba-rule")
    longest = max(map(float, (project.folder / "seconds").read_text().split()))
    assert cell["compiles"] == 1
    assert 0.01 < cell["compile_s"] < longest + 0.5


def test_too_few_samples_are_no_rank():
    def cell(samples):
        time = estimates.undisturbed_time(samples)
        return make_cell(time_s=time.centre, margin=1 - time.low / time.centre, samples=[samples])

    few, enough = cell([1.0] * 2), cell([2.0] * 6)
    assert [place.cell for place in rank([few, enough])] == [enough]
    assert "too few samples" in answer([few])


def test_the_interval_of_three_processes_is_students():
    times = [1.0, 1.5, 2.0]
    _, high = stats.t.interval(0.95, 2, 1.5, stats.sem(times))
    margin = np.hypot(high / 1.5 - 1, estimates.PROCESS_NOISE)
    assert estimates.average_time(times).high == pytest.approx(1.5 * np.exp(margin))


def test_a_forward_rule_that_native_autograd_code_needed_is_listed(project):
    project.write(
        "p.py",
        """
        import gradmark
        from autograd.scipy.special import erf

        @gradmark.problem(lambda rng: {"x": rng.random(2)}, wrt="x", using="autograd")
        def native(x):
            return erf(x).sum()

        native.variant(name="portable")(lambda xp, x: xp.sum(xp.erf(x)))
        """,
    )
    plain = project.by("variant", "check --problem p.py --backend autograd-forward")
    assert (plain["portable"]["status"], plain["native"]["status"]) == ("ok", "unsupported")
    assert "--option patches=true" in plain["native"]["reason"]
    cells = project.cells("check --problem p.py --backend autograd --option patches=true")
    patched = [
        (c["variant"], c["mode"], c["patches"], len(c["notes"])) for c in cells if c["patches"]
    ]
    assert patched == [("native", "forward", ["autograd-forward-erf"], 1)]
