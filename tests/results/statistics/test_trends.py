from pathlib import Path

import numpy as np
import pytest
from support import make_cell

from gradmark.results.record.header import Header
from gradmark.results.record.run import Run
from gradmark.results.statistics import history, scaling
from gradmark.results.statistics.change_points import change_points


def test_a_step_is_found_where_it_is():
    rng = np.random.default_rng(0)
    for _ in range(30):
        [step] = change_points(rng.lognormal(0, 0.02, 30) * np.repeat([1, 1.25], [18, 12]))
        assert (step.position, step.ratio) == (18, pytest.approx(1.25, rel=0.05))


@pytest.mark.parametrize("noise", [0.0, 0.02, 0.1])
def test_noise_and_one_odd_run_are_seldom_called_a_change(noise):
    rng = np.random.default_rng(0)
    spike = np.where(np.arange(30) == 11, 3, 1)
    alarms = sum(bool(change_points(rng.lognormal(0, noise, 30) * spike)) for _ in range(60))
    assert alarms <= 3


def test_machines_are_never_joined_but_a_new_parameter_is():
    def run(day, host, params):
        problems = [{"name": "p", "parameters": {"k": {"default": 1}}}] if "k" in params else []
        header = Header(time=f"2026-01-0{day}", problems=problems)
        return Run(Path(), header, cells=[make_cell(time_s=day, host=host, params=params)])

    runs = [run(4, "b", {}), run(3, "a", {"k": 1}), run(2, "b", {}), run(1, "a", {})]
    lines = [
        [c.time_s for c in it.cells.values()] for h in history.histories(runs) for it in h.lines
    ]
    assert lines == [[1, 3], [2, 4]]


def test_a_tie_or_an_estimate_flips_nothing():
    cells = [
        make_cell(backend, seconds, params={"n": n}, status=status)
        for backend, status, times in [
            ("jax-reverse", "ok", (1.0, 10.1)),
            ("torch-reverse", "ok", (1.01, 10.0)),
            ("jax-forward", "estimated", (5.0, 5.0)),
        ]
        for n, seconds in zip((1, 10), times, strict=True)
    ]
    [sweep] = scaling.sweeps(cells)
    assert sweep.flips == []
    assert [c.exponent(scaling.seconds) for c in sweep.curves] == pytest.approx([1, 1, 0], abs=0.01)
