"""What is measured lands in the right field. Speed targets belong to the benchmark scripts."""

import importlib
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats
from support import SQUARES, Project, make_cell

import gradmark
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.config import MeasureConfig
from gradmark.reports.text.summary import answer
from gradmark.results.statistics import estimates
from gradmark.results.statistics.ranking import rank

RULES = "run --problem p.py --backend numpy-rule"
PLANTED = """
import itertools, time
calls = itertools.count()

@squares.rule(using="numpy")
def slow_first(x):
    time.sleep(1.001 if next(calls) == 0 else 0.001)
    return x @ x, 2 * x

@squares.rule(using="numpy")
def steady(x):
    time.sleep(0.002)
    return x @ x, 2 * x

@squares.rule(using="numpy")
def now_and_then(x):
    time.sleep(0.0325 if next(calls) % 8 == 0 else 0.0005)
    return x @ x, 2 * x
"""


@pytest.fixture
def with_defaults(tmp_path, setup):
    """As many rounds as a user's run has."""
    return Project(tmp_path, replace(setup, config=MeasureConfig()))


def codes(cell):
    return [each["code"] for each in cell["diagnostics"]]


def test_planted_times_land_in_their_own_fields(with_defaults, clock):
    with_defaults.write("p.py", SQUARES, PLANTED)
    cells = with_defaults.by("variant", RULES)
    assert cells["slow_first"]["compile_s"] > 0.9
    assert cells["slow_first"]["time_s"] == pytest.approx(0.001, rel=1e-3)
    assert cells["steady"]["time_s"] == pytest.approx(0.002, rel=1e-3)
    assert cells["steady"]["compile_s"] < 1e-5
    assert cells["steady"]["notes"] == []
    # Its mean is 4.5 ms, and its quick calls alone take 0.5.
    assert 0.002 < cells["now_and_then"]["time_s"] < 0.009
    assert "uneven-calls" in codes(cells["now_and_then"])


@pytest.mark.parametrize(
    ("share", "words"), [(0.4, "had 40% of a core"), (2.0, "used 2.0 cores, more than --threads")]
)
def test_a_cell_with_too_little_or_too_much_cpu_gets_a_note(project, clock, share, words):
    project.write("p.py", SQUARES, PLANTED)
    clock.cpu_share = share
    [cell] = project.cells(f"{RULES} --variant steady")
    assert cell["cpu_share"] == pytest.approx(share, rel=1e-3)
    assert words in cell["notes"][0]


def test_cells_take_turns_in_their_own_processes(tmp_path, forking_setup):
    config = MeasureConfig(warm_up_s=0.002, turn_s=0.0004, max_rounds_s=0)
    project = Project(tmp_path, replace(forking_setup, config=config))
    project.write(
        "p.py",
        SQUARES,
        """
        import os
        log = os.open("calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        for name in "ab":
            def rule(x, line=f"{name}{os.getpid()} ".encode()):
                os.write(log, line)
                return x @ x, 2 * x
            squares.rule(using="numpy", name=name)(rule)
        """,
    )
    cells = project.cells(RULES)
    calls = (project.folder / "calls").read_text().split()
    assert len({call[1:] for call in calls}) == 2
    assert sum(map(str.__ne__, calls, calls[1:])) > 50
    assert len(cells[0]["samples"][0]) >= 60


def test_a_cell_that_runs_out_of_time_late_keeps_its_times_but_a_wrong_one_has_none(project, clock):
    project.write(
        "p.py",
        SQUARES,
        """
        import time, traceback

        sampled = []

        def is_after_the_rounds():
            is_sample = "take_sample" in [frame.name for frame in traceback.extract_stack()]
            sampled.append(is_sample)
            return any(sampled) and not is_sample

        @squares.rule(using="numpy")
        def hangs(x):
            time.sleep(1e6 if is_after_the_rounds() else 0.004)
            return x @ x, 2 * x

        @squares.rule(using="numpy")
        def drifts(x):
            time.sleep(0.004)
            return x @ x, (3 if is_after_the_rounds() else 2) * x
        """,
    )
    cells = project.by("variant", RULES, status=1)
    hangs, drifts = cells["hangs"], cells["drifts"]
    assert (hangs["status"], drifts["status"]) == ("timeout", "wrong")
    assert hangs["time_s"] == pytest.approx(0.004, rel=1e-3)
    assert hangs["reason"].endswith("or make the problem smaller with --size")
    assert hangs["peak_bytes"] is None
    assert (drifts["time_s"], drifts["compile_s"], drifts["samples"]) == (None, None, [])
    assert drifts["value"] == hangs["value"] > 0
    assert drifts["inputs_digest"] == hangs["inputs_digest"]


def test_compiling_at_every_call_is_a_fault(project):
    project.write(
        "p.py",
        SQUARES,
        """
        @squares.rule(using="numba")
        def forgetful(x):
            import numba
            return x @ x, numba.njit(lambda: 2.0)() * x
        """,
    )
    [cell] = project.cells("run --problem p.py --backend numba-rule", 1)
    assert (cell["status"], cell["time_s"]) == ("error", None)
    assert "compiled again" in cell["reason"]


def test_a_ufunc_counts_as_compiled_and_loading_data_does_not(project):
    project.write(
        "p.py",
        SQUARES,
        """
        import time, numba
        from gradmark import clock

        started = clock.now()

        @numba.guvectorize(["void(f8[:], f8[:], f8[:])"], "(n)->(),(n)")
        def kernel(x, value, gradient):
            value[0] = 0
            for i in range(len(x)):
                value[0] += x[i] * x[i]
                gradient[i] = 2 * x[i]

        with open("seconds", "a") as log:
            print(clock.now() - started, file=log)
        time.sleep(10)
        squares.rule(using="numba", name="ufunc")(lambda x: kernel(x))
        """,
    )
    [cell] = project.cells("run --problem p.py --backend numba-rule")
    longest = max(map(float, (project.folder / "seconds").read_text().split()))
    assert cell["compiles"] == 1
    assert 0.01 < cell["compile_s"] < longest + 5


@pytest.mark.parametrize(("signature", "starts"), [("", 1), ('"f8[:](f8[:])"', 2)])
def test_a_library_that_compiles_as_it_is_imported_is_imported_again_alone(
    project, monkeypatch, signature, starts
):
    name = f"library_{starts}"
    project.write(
        f"{name}.py",
        f"""
        import numba

        kernel = numba.njit({signature})(lambda x: 2 * x)

        def rule(x):
            return x[0] ** 2, kernel(x)
        """,
    )
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.chdir(project.folder)
    project.lend_setup(monkeypatch)
    square = gradmark.problem(lambda rng: {"x": rng.random(1)}, wrt="x", name="square")(
        lambda xp, x: xp.sum(x * x)
    )
    square.rule(using="numba")(importlib.import_module(name).rule)
    with patch.object(CellHandle, "start", autospec=True, side_effect=CellHandle.start) as start:
        [cell] = gradmark.run(square, "numba-rule", progress=False, quick=True).cells
    assert (start.call_count, cell.compiles) == (starts, 1)


def test_the_heap_settings_are_recorded_and_can_be_undone(project):
    project.write("p.py", SQUARES)
    command = "check --problem p.py --backend autograd-reverse --env MALLOC_TRIM_THRESHOLD_="
    [environment] = project.json(command)["run"]["environments"]
    assert environment["settings"]["MALLOC_MMAP_THRESHOLD_"] == "33554432"
    assert "MALLOC_TRIM_THRESHOLD_" not in environment["settings"]
    assert environment["versions"]["numpy"] == np.__version__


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
