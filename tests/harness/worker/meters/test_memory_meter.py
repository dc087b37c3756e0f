"""The memory meter sees what a call allocates, or says that it is coarse."""

import sys
import tracemalloc

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from support import SQUARES

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.settings import Settings
from gradmark.worker.meters import memory

MIB = 1 << 20
LOOP = """
def loop(xp, x):
    for _ in range(400):
        x = x + 0.01 * xp.sin(x)
    return xp.sum(x)
"""


def test_planted_arrays_are_read_to_the_kibibyte(forking):
    forking.write(
        "p.py",
        SQUARES,
        """
        for name, size in [("small", 256 << 10), ("large", 64 << 20)]:
            def allocates(x, size=size):
                np.empty(size, "uint8")
                return x @ x, 2 * x
            squares.rule(using="numpy", name=name)(allocates)
        """,
    )
    cells = forking.by("variant", "run --problem p.py --backend numpy-rule")
    assert cells["small"]["peak_bytes"] == pytest.approx(256 << 10, abs=16 << 10)
    assert cells["large"]["peak_bytes"] == pytest.approx(64 * MIB, rel=0.01)
    assert cells["large"]["memory_method"] == "memray"


def test_memory_counts_the_result_but_not_the_inputs_on_every_framework(forking):
    forking.write(
        "p.py",
        """
        import gradmark
        @gradmark.problem(lambda rng: dict(zip("xw", rng.normal(size=(2, 1 << 18)))), wrt="x")
        def f(xp, x, w):
            return xp.dot(x, w)
        f.rule(name="copy")(lambda xp, x, w: (xp.dot(x, w), w + 0.0))
        """,
    )
    backends = "jax-rule,torch-rule,numpy-rule"
    for cell in forking.cells(f"run --problem p.py --quick --backend {backends}"):
        assert 2 * MIB <= cell["peak_bytes"] < 2.5 * MIB, cell["backend"]  # the inputs are 4 MiB


def test_a_tape_of_small_objects_is_counted(forking):
    problem = (
        "import gradmark\nf = gradmark.problem(lambda rng: {'x': rng.random(4)}, wrt='x')(loop)"
    )
    forking.write("p.py", LOOP, problem)
    [cell] = forking.cells("run --problem p.py --backend autograd-reverse --quick")
    exec(LOOP, found := {})
    peaks = []
    for _ in range(8):  # the first calls also fill Python's free lists
        tracemalloc.start()
        autograd.value_and_grad(lambda x: found["loop"](anp, x))(np.ones(4))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert cell["peak_bytes"] == pytest.approx(min(peaks), rel=0.05)


def test_without_memray_the_coarser_method_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "memray", None)
    peak = memory.peak_on_cpu(lambda: np.ones(200 * MIB, "uint8"), calls=3)
    assert peak.size == pytest.approx(200 * MIB, rel=0.2)
    assert "coarse" in peak.method


def test_what_a_backend_has_allocated_in_advance_is_counted(tmp_path):
    adapter = load_adapter(Settings(BACKENDS["numpy-rule"]))
    adapter.parts.report.held_bytes = lambda: 8 * MIB
    peak = memory.peak(adapter, lambda: np.ones(MIB, "uint8"), 2, tmp_path)
    assert peak.size == pytest.approx(9 * MIB, rel=0.01)


def test_a_meter_that_misses_a_planted_array_gives_way_and_says_so(tmp_path):
    adapter = load_adapter(Settings(BACKENDS["numpy-rule"]))
    assert memory.peak(adapter, lambda: np.ones(1 << 22), 2, tmp_path).method == "memray"
    adapter.put = lambda array: 0  # its arithmetic then allocates nothing that memray sees
    peak = memory.peak(adapter, lambda: np.ones(1 << 22), 2, tmp_path)
    assert (peak.method, peak.size >= 1 << 25) == ("rss (coarse)", True)
    assert "cannot see" in str(peak.notes[0])
