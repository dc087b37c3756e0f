import json
import os
import subprocess
import sys

from support import SQUARES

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


def run_pytest(project, arguments, delay=0):
    # pytest-benchmark switches itself off if it believes that it runs under xdist.
    env = {k: v for k, v in os.environ.items() if "XDIST" not in k} | {"DELAY": str(delay)}
    command = [sys.executable, "-m", "pytest", "-q", *arguments.split()]
    return subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)


def test_each_cell_is_a_checked_benchmark_that_compare_fail_can_gate(project):
    project.write("test_it.py", SQUARES, TESTS)
    first = run_pytest(project, "--benchmark-save=base")
    assert "1 failed, 2 passed" in first.stdout
    assert "wrong: the gradient is off by 0.5" in first.stdout
    [saved] = project.folder.glob(".benchmarks/*/*.json")
    benchmarks = {each["name"]: each for each in json.loads(saved.read_text())["benchmarks"]}
    sound = benchmarks.pop("test_squares[squares-sound-numpy-rule]")
    assert list(benchmarks) == ["test_squares[squares-autograd-reverse]"]
    assert sound["stats"]["min"] == sound["extra_info"]["time_s"]
    assert sound["stats"]["rounds"] >= 60

    gate = "-k sound --benchmark-compare --benchmark-compare-fail=min:50%"
    slower = run_pytest(project, gate, delay=0.01)
    assert slower.returncode != 0
    assert "Performance has regressed" in slower.stdout + slower.stderr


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
    assert "1 passed" in run_pytest(project, "").stdout
