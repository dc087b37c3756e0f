import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
from pytest_benchmark.session import PerformanceRegression
from support import SQUARES

from gradmark import runs
from gradmark.measuring.config import MeasureConfig

TESTS = """
import os, time, pytest

@squares.rule
def sound(xp, x):
    time.sleep(float(os.environ.get("DELAY", 0)))
    return x @ x, 2 * x

@squares.rule
def halved(xp, x):
    return x @ x, x

@pytest.mark.gradmark(squares, backend=["autograd-reverse", "numpy", "numba-rule"], params={"n": 9})
def test_squares(gradmark_benchmark):
    assert gradmark_benchmark().identity.params == {"n": 9}
"""


class UnknownMachine:
    """pytest-benchmark would start a process to describe the CPU."""

    def pytest_benchmark_generate_machine_info(self):
        return {}


@pytest.fixture
def run_pytest(project, setup, clock, monkeypatch, capsys):
    """In this process, with a user's budgets. It gives the exit status and the output."""
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns pytest-benchmark off
    as_a_user = replace(setup, config=MeasureConfig())
    monkeypatch.setattr(runs, "RunRequest", partial(runs.RunRequest, setup=as_a_user))

    def run(arguments):
        status = pytest.main(["-q", *arguments.split()], plugins=[UnknownMachine()])
        return status, "".join(capsys.readouterr())

    yield run
    sys.modules.pop("test_it", None)


def test_each_cell_is_a_checked_benchmark_that_compare_fail_can_gate(
    project, run_pytest, monkeypatch
):
    project.write("test_it.py", SQUARES, TESTS)
    _, printed = run_pytest("--benchmark-save=base")
    assert "1 failed, 2 passed" in printed
    assert "wrong: the gradient is off by 0.5" in printed
    [saved] = project.folder.glob(".benchmarks/*/*.json")
    benchmarks = {each["name"]: each for each in json.loads(saved.read_text())["benchmarks"]}
    sound = benchmarks.pop("test_squares[squares-sound-numpy-rule]")
    assert list(benchmarks) == ["test_squares[squares-autograd-reverse]"]
    assert sound["stats"]["min"] == sound["extra_info"]["time_s"]
    assert sound["stats"]["rounds"] >= 60

    monkeypatch.setenv("DELAY", "0.01")
    with pytest.raises(PerformanceRegression, match="Performance has regressed"):
        run_pytest("-k sound --benchmark-compare --benchmark-compare-fail=min:50%")


def test_a_run_that_does_not_use_it_imports_nothing(project):
    project.write(
        "test_other.py",
        """
        import sys
        def test_other():
            loaded = {name for name in sys.modules if name.startswith("gradmark")}
            assert loaded == {"gradmark", "gradmark.pytest_plugin"}
        """,
    )
    only_ours = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "gradmark"]
    printed = subprocess.check_output(command, cwd=project.folder, env=only_ours, text=True)
    assert "1 passed" in printed
