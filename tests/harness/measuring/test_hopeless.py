"""A cell that is far behind gets a few samples, unless its precision is needed."""

from dataclasses import replace

import pytest
from support import Project

from gradmark.measuring.config import MeasureConfig

# Each variant takes so many seconds a call, and its first call so many more.
PROBLEM = """
import time, gradmark

@gradmark.problem(lambda rng: {"x": rng.normal(size=3)}, wrt="x")
def quick(xp, x):
    time.sleep(0.0005)
    return xp.sum(x * x)

def add_variant(name, call_s, first_s=0.0):
    def variant(xp, x, waits=[first_s]):
        time.sleep(call_s + (waits.pop() if waits else 0.0))
        return xp.sum(x * x)
    quick.variant(name=name)(variant)

add_variant("behind", 0.02)
add_variant("hopeless", 0.1)
add_variant("slow_to_start", 0.1, first_s=5.0)

@quick.variant
def hopeless_and_wrong(xp, x):
    time.sleep(0.1)
    return xp.sum(x * xp.stop_gradient(x))

@quick.rule(using="numpy")
def on_another_framework(x):
    time.sleep(0.1)
    return x @ x, 2 * x
"""
RUN = "run --problem p.py --backend autograd-reverse,numpy-rule"


def cells_with(config, folder, setup, command, status=0):
    project = Project(folder, replace(setup, config=config))
    project.write("p.py", PROBLEM)
    return project.by("variant", command, status)


def test_only_a_hopeless_cell_is_spared_and_its_row_says_what(tmp_path, setup, clock):
    cells = cells_with(MeasureConfig(), tmp_path, setup, RUN, status=1)
    assert cells.pop("hopeless_and_wrong")["status"] == "wrong"
    assert {cell["check"] for cell in cells.values()} == {"full"}
    assert all(cell["peak_bytes"] for cell in cells.values())
    for name in ("quick", "behind", "on_another_framework"):
        assert len(cells[name]["samples"][0]) > 5
        assert cells[name]["notes"] == []

    hopeless, slow_to_start = cells["hopeless"], cells["slow_to_start"]
    for cell in (hopeless, slow_to_start):
        assert cell["sample_rounds"] == [[0, 12, 24, 36, 48]]
        assert cell["time_ci_s"][0] < 0.1 < cell["time_ci_s"][1]
    assert hopeless["value_time_s"] == pytest.approx(0.1, rel=1e-3)
    assert hopeless["notes"][0].endswith("so it got only 5 samples")
    assert slow_to_start["value_time_s"] is None
    assert slow_to_start["compile_s"] > 4.5
    assert "only 5 samples, and no derivative ÷ function" in slow_to_start["notes"][0]


def test_nothing_is_spared_where_every_cell_needs_its_precision(tmp_path, setup, clock):
    config = MeasureConfig(spares_hopeless=False)
    cells = cells_with(config, tmp_path, setup, f"{RUN} --variant quick,slow_to_start")
    cell = cells["slow_to_start"]
    assert len(cell["samples"][0]) > 5
    assert (cell["notes"], cell["value_time_s"]) == ([], pytest.approx(0.1, rel=1e-3))
