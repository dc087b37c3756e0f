"""Losses that trip finite differences: the true gradient passes, and a wrong one still does not."""

import checking
import numpy as np
import pytest

from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues

pytestmark = pytest.mark.filterwarnings("ignore:Output seems independent")
N = 200


def normal(rng):
    return rng.normal(size=N)


def half_zeros(rng):
    return np.where(np.arange(N) % 2, 0.0, normal(rng))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def chaotic(x):
    """In float64 whatever the dtype, so that the value is right."""
    y = 0.5 + 0.4 * np.sin(np.asarray(x, float))
    for _ in range(200):
        y = 4 * y * (1 - y)
    return y.sum()


def spd(rng):
    a = rng.normal(size=(6, 6))
    return a @ a.T + 1e-2 * np.eye(6)


# name: the input, the loss, and its gradient (any subgradient at a kink)
LOSSES = {
    "kinks nearby": (normal, lambda x: np.abs(x).sum(), np.sign),
    "on kinks": (half_zeros, lambda x: np.maximum(x, 0).sum(), lambda x: 1.0 * (x > 0)),
    "on kinks, other side": (
        half_zeros,
        lambda x: np.maximum(x, 0).sum(),
        lambda x: 1.0 * (x >= 0),
    ),
    "all on kinks": (
        lambda rng: np.zeros(N),
        lambda x: np.abs(x).sum(),
        lambda x: 1 - 2.0 * (x < 0),
    ),
    "tied maximum": (lambda rng: np.ones(N), np.max, lambda x: 1.0 * (np.arange(N) == x.argmax())),
    "all zeros": (lambda rng: np.zeros(N), lambda x: np.exp(x).sum(), np.exp),
    "at the minimum": (
        lambda rng: np.ones(N),
        lambda x: ((x - 1) ** 2).sum(),
        lambda x: 2 * (x - 1),
    ),
    "near the minimum": (
        lambda rng: np.full(N, np.pi / 2),
        lambda x: np.sin(x).sum(),
        lambda x: np.sin(np.pi / 2 - x),
    ),
    "near the domain's edge": (
        lambda rng: 10.0 ** rng.uniform(-12, 0, N),
        lambda x: np.log(x).sum(),
        lambda x: 1 / x,
    ),
    "tiny inputs": (lambda rng: 1e-12 * normal(rng), lambda x: np.exp(x).sum(), np.exp),
    "huge inputs": (lambda rng: 1e8 * normal(rng), lambda x: (x * x).sum(), lambda x: 2 * x),
    "large offset": (normal, lambda x: 1e6 + np.sin(x).sum(), np.cos),
    "ripples": (normal, lambda x: np.sin(300 * x).sum(), lambda x: 300 * np.cos(300 * x)),
    "steps": (normal, lambda x: (np.floor(x) + x).sum(), np.ones_like),
    "one number": (lambda rng: np.asarray(rng.normal()), np.tanh, lambda x: np.cosh(x) ** -2),
    "symmetric only": (spd, lambda x: (x * x.T).sum(), lambda x: 2 * x),
    "raises off its domain": (
        spd,
        lambda x: 2 * np.log(np.diag(np.linalg.cholesky((x + x.T) / 2))).sum(),
        lambda x: np.linalg.inv(x.astype(float)),
    ),
}
FLAT = {
    "constant": (normal, lambda x: 3.0 + 0 * x.sum(), np.zeros_like),
    "invariant": (
        normal,
        lambda x: softmax(x).sum(),
        lambda x: softmax(x) * (1 - softmax(x).sum()),
    ),
    "piecewise constant": (normal, lambda x: np.floor(x).sum(), np.zeros_like),
}


def checker(make, loss, dtype, seed):
    """It checks any gradient against one reference."""
    timed, reseeded = (
        InputValues({"x": make(np.random.default_rng(each))}, ("x",)).cast(dtype)
        for each in (seed, seed + 1)
    )
    points = checking.reference(lambda xp, x: loss(x), "gradient", timed, reseeded)

    def check(gradient):
        def rule(x):
            return loss(x), np.asarray(gradient(x), dtype)

        written = Implementation("rule", rule, "rule", "numpy", "gradient")
        return checking.check_against(points, written)

    return check


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", [*LOSSES, *FLAT])
@pytest.mark.parametrize(("size", "seeds"), [("small", 10), ("large", 1)])
def test_the_true_gradient_passes_and_a_wrong_one_fails(name, dtype, size, seeds, monkeypatch):
    checking.treat_inputs_as(size, monkeypatch)
    make, loss, gradient = (LOSSES | FLAT)[name]
    spoiled = (lambda x: gradient(x) + 0.01) if name in FLAT else (lambda x: 0.9 * gradient(x))
    for seed in range(seeds):
        check = checker(make, loss, dtype, seed)
        assert check(gradient).fault is None, seed
        assert "gradient" in (check(spoiled).fault or ""), seed


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("loss", "gradient", "note"),
    [
        (lambda x: 1e18 + x.sum(), np.ones_like, "the definition's own AD"),
        (lambda x: (x - x.mean()).sum(), np.zeros_like, "the definition's own AD"),
        (chaotic, np.ones_like, "only the value is checked"),
    ],
)
def test_what_cannot_be_decided_passes_with_a_note(loss, gradient, note, dtype):
    for seed in range(10):
        result = checker(normal, loss, dtype, seed)(gradient)
        assert result.fault is None, seed
        assert note in " ".join(result.notes)
        assert result.level == "partial"


def test_a_slope_too_small_for_differences_is_not_taken_for_zero():
    for gradient in (np.zeros_like, lambda x: 2 + 0 * x):
        assert checker(normal, lambda x: 1e18 + x.sum(), "float64", 0)(gradient).fault
