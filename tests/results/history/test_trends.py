from pathlib import Path

import numpy as np
import pytest
from support import make_cell

from gradmark.results.history.change_points import change_points
from gradmark.results.history.histories import histories
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run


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
    lines = [[c.time_s for c in it.cells.values()] for h in histories(runs) for it in h.lines]
    assert lines == [[1, 3], [2, 4]]
