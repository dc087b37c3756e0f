"""A right gradient takes few evaluations, and the shortcut lets no wrong one through."""

import checking
import numpy as np
import pytest

from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues


class Network:
    """It has a hundred thousand ReLUs, so that the usual steps cross many kinks."""

    def __init__(self, dtype):
        self.evaluations = 0
        timed, other = (self._inputs(seed).cast(dtype) for seed in range(2))
        self._points = checking.reference(self._loss, "gradient", timed, other)

    def check(self, spoil=lambda w, v: (w, v)):
        def rule(xp, w, v, x):
            dtype, (w, v, x) = w.dtype, (each.astype(float) for each in (w, v, x))
            hidden = np.maximum(x @ w, 0)
            slope = np.cos(hidden @ v)
            gradient = spoil(x.T @ (np.outer(slope, v) * (hidden > 0)), hidden.T @ slope)
            return np.sin(hidden @ v).sum(), tuple(each.astype(dtype) for each in gradient)

        written = Implementation("rule", rule, "rule", op="gradient")
        return checking.check_against(self._points, written)

    def _loss(self, xp, w, v, x):
        self.evaluations += 1
        return xp.sum(xp.sin(xp.maximum(x @ w, 0) @ v))

    def _inputs(self, seed):
        rng = np.random.default_rng(seed)
        shapes = {"w": (8, 200), "v": 200, "x": (500, 8)}
        arrays = {name: rng.normal(size=shape) / 4 for name, shape in shapes.items()}
        return InputValues(arrays, ("w", "v"))


def test_a_large_relu_network_is_checked_in_full_in_a_dozen_evaluations(monkeypatch):
    checking.treat_inputs_as("large", monkeypatch)
    network = Network("float32")
    result = network.check()
    assert (result.fault, result.level, result.notes) == (None, "full", [])
    # The value twice, at two other sets of inputs, and both sides of two directions at two sets
    assert network.evaluations == 2 + 2 + 2 * 2 * 2


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_slight_factor_and_a_lost_row_are_still_found(size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    network = Network("float32")
    assert "off by 0.001 " in network.check(lambda w, v: (1.001 * w, 1.001 * v)).fault
    assert "gradient of w" in network.check(lambda w, v: (w * (np.arange(8) > 0)[:, None], v)).fault
