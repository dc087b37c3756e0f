"""One wrong array among many is found wherever it stands, and right ones are checked in full."""

import checking
import numpy as np
import pytest

from gradmark.checking.reference import budget
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues


def checker(loss, gradient, arrays, dtype):
    """It checks a rule whose gradient of one array is `spoil(gradient, array)`."""
    timed, other = (
        InputValues({"p": arrays(np.random.default_rng(seed))}, ("p",)).cast(dtype)
        for seed in range(2)
    )
    points = checking.reference(loss, "gradient", timed, other)

    def check(bad=None, spoil=None):
        def rule(xp, p):
            slopes = gradient(p)
            if spoil:
                slopes[bad] = spoil(slopes[bad], p[bad])
            return loss(xp, p), slopes

        return checking.check_against(points, Implementation("rule", rule, "rule", op="gradient"))

    return check


@pytest.mark.parametrize("size", ["small", "large"])
def test_no_scalar_escapes_because_the_directions_happen_to_move_it_little(size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    weights = [1.0, *[1e-3] * 16]
    check = checker(
        lambda xp, p: sum(w * xp.sum(x * x) for w, x in zip(weights, p, strict=True)),
        lambda p: [2 * w * x for w, x in zip(weights, p, strict=True)],
        lambda rng: [rng.normal(size=50), *rng.uniform(1, 2, (16, 1))],
        "float32",
    )
    assert (check().fault, check().level) == (None, "full")
    assert [at for at in range(1, 17) if not check(at, lambda g, x: 1.013 * g).fault] == []


@pytest.mark.parametrize("size", ["small", "large"])
def test_every_array_of_mixed_scales_is_moved_entrywise(size, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    check = checker(
        lambda xp, p: xp.sum(xp.sin(xp.log(xp.concatenate(p)))),
        lambda p: [np.cos(np.log(x)) / x for x in p],
        lambda rng: list(10 ** rng.uniform(-6, 0, (16, 20))),
        "float32",
    )
    assert (check().fault, check().level) == (None, "full")
    for at in (0, 7, 15):
        assert check(at, lambda g, x: np.where(x > 0.1, -g, g)).fault


def test_the_reason_names_an_array_that_makes_a_large_gradient_slightly_off(monkeypatch):
    spent_at_once = budget.Allowance(np.inf, 2, for_a_fault=80, for_doubts=4, is_large=True)
    monkeypatch.setattr(budget, "ALLOWANCES", [spent_at_once])
    check = checker(
        lambda xp, p: xp.sum(xp.sin(xp.concatenate(p))),
        lambda p: [np.cos(x) for x in p],
        lambda rng: list(rng.normal(size=(64, 10))),
        "float32",
    )
    for at in (5, 21, 40):
        assert f"p[{at}] is off by 0.02 " in check(at, lambda g, x: 1.02 * g).fault


@pytest.mark.parametrize("seed", range(6))
def test_a_bias_that_centring_takes_away_is_checked_in_full(seed):
    x = np.random.default_rng(seed).normal(size=(40, 10))

    def centred(z):
        return z - z.mean(0)

    def gradient(p):
        t = np.tanh(centred(x @ p[0] + p[1]))
        slope = centred(2 * t * (1 - t * t))
        return [x.T @ slope, slope.sum(0)]

    check = checker(
        lambda xp, p: xp.sum(xp.tanh(centred(x @ p[0] + p[1])) ** 2),
        gradient,
        lambda rng: [rng.normal(size=(10, 6)), rng.normal(size=6)],
        "float64",
    )
    assert (check().fault, check().level) == (None, "full")
    assert check(1, lambda g, b: g + 1e-6).fault
