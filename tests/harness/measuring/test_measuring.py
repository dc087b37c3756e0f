"""What is measured lands in the right field. Speed targets belong to the benchmark scripts."""

import sys

import numpy as np
import pytest
from support import SQUARES

from gradmark.processes.cores import Cores, usable_cores
from gradmark.worker.meters import memory

MIB = 1 << 20


def test_planted_costs_land_in_their_own_fields(installed):
    installed.write(
        "p.py",
        SQUARES,
        """
        import itertools, time
        calls = itertools.count()

        @squares.rule(using="numpy")
        def slow_first(x):
            time.sleep(1.0 if next(calls) == 0 else 0)
            return x @ x, 2 * x

        @squares.rule(using="numpy")
        def sleeps(x):
            time.sleep(0.002)
            return x @ x, 2 * x

        @squares.rule(using="numpy")
        def now_and_then(x):
            if next(calls) % 8 == 0:
                until = time.process_time() + 0.016
                while time.process_time() < until:
                    pass
            time.sleep(0.0005)
            return x @ x, 2 * x

        for name, size in [("small", 256 << 10), ("large", 64 << 20)]:
            def allocates(x, size=size):
                np.empty(size, "uint8")
                return x @ x, 2 * x
            squares.rule(using="numpy", name=name)(allocates)
        """,
    )
    cells = installed.by("variant", "run --problem p.py --backend numpy-rule")
    assert cells["slow_first"]["compile_s"] > 0.9
    assert cells["slow_first"]["time_s"] < 0.1
    assert cells["sleeps"]["time_s"] >= 0.002
    assert any("of a core" in note for note in cells["sleeps"]["notes"])
    assert cells["now_and_then"]["time_s"] > 0.002  # its quick calls alone take 0.0005
    assert cells["small"]["peak_bytes"] == pytest.approx(256 << 10, abs=16 << 10)
    assert cells["large"]["peak_bytes"] == pytest.approx(64 * MIB, rel=0.01)
    assert cells["large"]["memory_method"] == "memray"


def test_memory_counts_the_result_but_not_the_inputs_on_every_framework(project):
    project.write(
        "p.py",
        """
        import gradmark
        @gradmark.problem(lambda rng: dict(zip("xw", rng.normal(size=(2, 1 << 18)))), wrt="x")
        def f(xp, x, w):
            return xp.dot(x, w)
        f.rule(name="copy")(lambda xp, x, w: (xp.dot(x, w), w + 0.0))
        """,
    )
    for cell in project.cells("run --problem p.py --backend jax-rule,torch-rule,numpy-rule"):
        assert 2 * MIB <= cell["peak_bytes"] < 2.5 * MIB, cell["backend"]  # the inputs are 4 MiB


def test_without_memray_the_coarser_method_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "memray", None)
    peak = memory.peak_on_cpu(lambda: np.ones(200 * MIB, "uint8"), calls=3)
    assert peak.size == pytest.approx(200 * MIB, rel=0.2)
    assert "coarse" in peak.method


def test_cells_take_turns_in_their_own_processes(installed):
    installed.write(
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
    cells = installed.cells("run --problem p.py --backend numpy-rule")
    calls = (installed.folder / "calls").read_text().split()
    assert len({call[1:] for call in calls}) == 2
    assert sum(map(str.__ne__, calls, calls[1:])) > 50
    assert len(cells[0]["samples"][0]) >= 60


@pytest.mark.skipif(len(usable_cores()) < 2, reason="one core cannot be exceeded")
def test_each_framework_is_held_to_its_threads(project):
    project.write(
        "p.py",
        SQUARES,
        """
        import glob, sys, threadpoolctl

        @squares.rule
        def report(xp, x):
            counts = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            if "torch" in sys.modules:
                counts.add(sys.modules["torch"].get_num_threads())
            if "jax" in sys.modules:
                names = [open(path).read() for path in glob.glob("/proc/self/task/*/comm")]
                counts.add(sum("XLAEigen" in name for name in names))
            raise RuntimeError(f"threads {counts}")
        """,
    )
    backends = "numpy-rule,torch-rule" + ",jax-rule" * (sys.platform == "linux")
    cells = project.cells(f"check --problem p.py --backend {backends} --threads 1,4096", 1)
    for cell in cells:
        if cell["threads"] == 1:
            assert "threads {1}" in cell["reason"]
        else:
            assert cell["status"] == "unavailable"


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


def test_the_heap_settings_are_recorded_and_can_be_undone(project):
    project.write("p.py", SQUARES)
    command = "check --problem p.py --backend autograd-reverse --env MALLOC_TRIM_THRESHOLD_="
    [environment] = project.json(command)["run"]["environments"]
    assert environment["settings"]["MALLOC_MMAP_THRESHOLD_"] == "33554432"
    assert "MALLOC_TRIM_THRESHOLD_" not in environment["settings"]
    assert environment["versions"]["numpy"] == np.__version__


@pytest.mark.skipif(sys.platform != "linux" or len(usable_cores()) < 2, reason="needs pinning")
def test_two_runs_never_claim_the_same_core(tmp_path, monkeypatch):
    monkeypatch.setattr("gradmark.processes.cores.LOCKS", tmp_path)
    first, second = Cores(1), Cores(1)
    assert first.claimed[0] not in second.claimed + second.untaken()
    assert Cores(len(usable_cores())).crowded
    first.close()
    second.close()
    assert not Cores(len(usable_cores())).crowded
