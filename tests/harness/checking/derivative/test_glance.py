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


def test_a_large_relu_network_is_checked_in_full_in_twenty_evaluations(monkeypatch):
    checking.treat_inputs_as("large", monkeypatch)
    network = Network("float32")
    result = network.check()
    assert (result.fault, result.level, result.notes) == (None, "full", [])
    # The value twice and at two other sets of inputs, eight to see that it is not rough, and both
    # sides of two directions at two sets
    assert network.evaluations == 2 + 2 + 8 + 2 * 2 * 2


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_slight_factor_and_a_lost_row_are_still_found(size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    network = Network("float32")
    assert "off by 0.001 " in network.check(lambda w, v: (1.001 * w, 1.001 * v)).fault
    assert "gradient of w" in network.check(lambda w, v: (w * (np.arange(8) > 0)[:, None], v)).fault


def test_a_slight_miss_in_a_large_network_is_found_without_a_long_search(monkeypatch):
    """float32 brings one about wherever it rounds a ReLU's argument to the other side of zero."""
    checking.treat_inputs_as("large", monkeypatch)
    network, rng = Network("float32"), np.random.default_rng(0)
    fault = network.check(lambda w, v: (w * rng.normal(1, 1e-3, w.shape), v)).fault
    assert "is off by 0.00" in fault
    assert network.evaluations < 60


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_term_that_tiny_steps_do_not_move_may_not_be_left_out(size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    timed, other = (
        InputValues({"x": np.random.default_rng(seed).normal(size=20)}, ("x",)).cast("float32")
        for seed in range(2)
    )

    def loss(xp, x):
        return float(np.float32(np.sin(x).sum())) + x @ x

    def with_share(share):
        def rule(xp, x):
            return loss(xp, x), 2 * x + share * np.cos(x)

        return Implementation("rule", rule, "rule", op="gradient")

    points = checking.reference(loss, "gradient", timed, other)
    assert checking.check_against(points, with_share(1)).fault is None
    assert "the gradient is off" in checking.check_against(points, with_share(0)).fault
