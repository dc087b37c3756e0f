"""What a user is told during a race: the phase, the time left, and a slow cell's first figures."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest
from hosting.hosted_worker import HostedWorker

import gradmark
from gradmark import runs
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.selection import Selection
from gradmark.reports.text.progress import Observer

MIB = 1 << 20
SLOW = """
import time, numpy as np, gradmark

@gradmark.problem(lambda rng, seconds=1.0: {"x": rng.normal(size=3), "seconds": seconds}, wrt="x")
def slow(xp, x, seconds):
    time.sleep(seconds / 3)
    return xp.sum(x * x)

def add_rule(name, factor):
    def rule(x, seconds):
        with open("calls", "a") as log:
            log.write(".")
        time.sleep(seconds)
        np.ones(1 << 20)
        return x @ x, factor * x
    slow.rule(using="numpy", name=name)(rule)

add_rule("right", 2)
add_rule("halved", 1)

@slow.workload
def job(xp, value_and_grad):
    return {"total": sum(value_and_grad()[0] for _ in range(4))}
"""
RUN = "run --problem p.py --backend numpy-rule"


class Listener(Observer):
    def __init__(self, clock):
        self.clock, self.doing, self.forecasts = clock, "", {}

    def progress(self, share, doing, seconds_left=None):
        self.doing = doing.removeprefix("slow: ").removesuffix(" numpy-rule")
        end = None if seconds_left is None else self.clock.now() + seconds_left
        self.forecasts.setdefault(self.doing, (share, end))


@pytest.fixture
def listen(project, clock, monkeypatch):
    """Runs the right rule, and notes what the progress said during each kind of request."""
    project.write("p.py", SLOW)
    monkeypatch.chdir(project.folder)
    listener, said, ask = Listener(clock), {}, HostedWorker.ask

    def noting(worker, request, timeout_s):
        said.setdefault(type(request).__name__, []).append(listener.doing)
        return ask(worker, request, timeout_s)

    def run(**options):
        selection = Selection(["p.py"], ["numpy-rule"], ["right"], **options)
        request = runs.RunRequest(selection, setup=replace(project.setup, config=MeasureConfig()))
        runs.start(request, ["bench"], None, listener)
        return listener.forecasts, {name: list(Counter(doing)) for name, doing in said.items()}

    monkeypatch.setattr(HostedWorker, "ask", noting)
    return run


def test_progress_names_the_phase_that_is_running(listen):
    forecasts, said = listen(params={"seconds": [0.03]})
    assert said["DescribeProblems"] == ["loading the problem"]
    assert said["MakeInputs"] == said["Evaluate"] == ["making the inputs and the reference"]
    assert said["MakeFirstCall"] == ["making the first call on"]
    assert said["CallAt"] == [
        "checking",
        "preparing the function alone on",
        "checking the last result of",
    ]
    assert all(doing.startswith("timing round") for doing in said["TakeSample"])
    assert said["MeasureMemory"] == ["measuring the memory of"]
    shares = [share for share, _ in forecasts.values()]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, pytest.approx(1, abs=0.1))


def test_the_time_left_comes_from_what_has_been_measured(listen, clock):
    forecasts, _ = listen()
    assert forecasts["making the first call on"][1] is None
    _, before_the_rounds = forecasts["warming up"]
    assert before_the_rounds == pytest.approx(clock.now(), abs=5)  # calls, of a second each


def test_the_time_left_of_a_workload_is_known_after_its_first_job(listen, clock):
    forecasts, said = listen(ops=["workload"])
    assert said["RunJob"] == ["running the job on", "running the job again on"]
    assert said["MeasureJobMemory"] == ["measuring the job's memory on"]
    assert forecasts["running the job on"][1] is None
    assert forecasts["running the job again on"][1] == pytest.approx(clock.now(), abs=0.1)


def test_a_slow_cell_needs_few_calls(listen, project):
    listen()
    # The first, one early, two for memory, up to three in the checks, two to warm up, six samples
    assert len((project.folder / "calls").read_text()) <= 15


def test_slow_cells_show_figures_before_the_check_but_a_wrong_one_records_none(project, clock):
    project.write("p.py", SLOW)
    lines = project.bench(f"{RUN} --out run.jsonl", status=1).stderr.splitlines()
    before = [*itertools.takewhile(lambda line: "checking" not in line, lines)]
    assert before != lines
    assert [line for line in before if line.startswith("not yet checked")] == [
        f"not yet checked: slow on numpy-rule ({name}) takes about 1.0 s and 8.00 MiB a call"
        for name in ("right", "halved")
    ]
    cells = {cell["variant"]: cell for cell in project.lines("run.jsonl", "cell")}
    right, wrong = cells["right"], cells["halved"]
    assert right["peak_bytes"] == pytest.approx(8 * MIB, rel=0.01)
    assert (wrong["status"], wrong["time_s"], wrong["peak_bytes"]) == ("wrong", None, None)


@pytest.mark.parametrize(("seconds", "is_shown"), [(1.0, True), (0.01, False)])
def test_python_gets_early_figures_too_and_only_for_a_slow_call(
    project, clock, monkeypatch, capsys, seconds, is_shown
):
    project.write("p.py", SLOW)
    monkeypatch.chdir(project.folder)
    project.lend_setup(monkeypatch)
    gradmark.run("p.py", "numpy-rule", variant="right", params={"seconds": seconds})
    assert ("not yet checked" in capsys.readouterr().err) == is_shown
