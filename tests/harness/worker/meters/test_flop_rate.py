"""The rate of arithmetic that a roofline is drawn from."""

import numpy as np
import pytest

from gradmark.worker.meters import flop_rate, timing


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
