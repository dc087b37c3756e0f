"""Rolled loops as machine code, against the framework that they were written for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused
from gradmark.compiler.lengths import generalising

WIDTH = 3


def arguments(length):
    rng = np.random.default_rng(length)
    return [0.5 * rng.normal(size=shape) for shape in [(WIDTH, WIDTH), (length, WIDTH)]]


def scans_in(generated):
    return [x for x in in_order(generated.trace.outputs) if x.op == "scan"]


@pytest.fixture
def one_length(monkeypatch):
    """To trace at other lengths would take most of a test's time."""
    monkeypatch.setattr(generalising, "MAX_PROBED", 0)


def gated_cell(w, x):
    h, results = x.new_zeros(WIDTH), []
    for row in x.unbind():
        gate = torch.sigmoid(functional.linear(h, w, row))
        h = gate * h + (1 - gate) * torch.relu(row)
        results.append(h)
    return functional.mse_loss(torch.stack(results), x)


def volatility_in_place(w, x):
    returns, variances = x[:, 0], x.new_zeros(len(x))
    variances[0] = returns.var()
    for t in range(1, len(x)):
        last = variances[t - 1].clone()
        variances[t] = w[0, 0].exp() + w[0, 1] ** 2 * returns[t - 1] ** 2 + w[0, 2].sigmoid() * last
    return (variances.log() + returns**2 / variances).sum()


def discounted_forward_algorithm(w, x):
    alpha, total = x[0], 0
    for t in range(1, len(x)):
        alpha = torch.logsumexp(alpha[:, None] + w, 0) + x[t]
        total += 0.9**t * (alpha - alpha.detach().max()).sum()
    return total


@pytest.mark.parametrize("f", [gated_cell, volatility_in_place, discounted_forward_algorithm])
def test_a_loop_in_pytorch_has_pytorchs_gradient(f, one_length):
    arrays = arguments(40)
    given = [torch.tensor(each, requires_grad=True) for each in arrays]
    expected = f(*given)
    fused = Fused(lambda w, x: [f(w, x)], 2, "float64", "torch")
    [value], gradients = fused(*arrays)
    assert len(scans_in(fused.generated[0])) == 1
    np.testing.assert_allclose(value, expected.item(), 1e-12)
    for ours, theirs in zip(gradients, torch.autograd.grad(expected, given), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-13)


def test_a_loop_in_jax_has_the_gradient_of_jaxs_scan(one_length):
    def f(w, x):
        h = jnp.zeros(x.shape)
        for t in range(1, len(x)):
            h = h.at[t].set(jax.nn.relu(w @ h[t - 1] + x[t]))
        return (h * x).sum()

    def by_a_scan(w, x):
        _, h = jax.lax.scan(lambda h, row: (jax.nn.relu(w @ h + row),) * 2, 0 * x[0], x[1:])
        return (h * x[1:]).sum()

    arrays = arguments(36)
    with jax.enable_x64(True):
        fused = Fused(lambda w, x: [f(w, x)], 2, "float64", "jax")
        [value], gradients = fused(*arrays)
        expected, slopes = jax.jit(jax.value_and_grad(by_a_scan, (0, 1)))(*arrays)
    assert len(scans_in(fused.generated[0])) == 1
    for ours, theirs in zip([value, *gradients], [expected, *slopes], strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-13)


def smoothed(w, x):
    level, levels = w[0], []
    for t in range(len(x)):
        level = 0.5 * level + x[len(x) - 1 - t] * (t / len(x))
        levels.append((level * level).sum())
    return [sum(levels) / len(x)]


def test_new_lengths_need_no_new_kernel():
    fused, kernels = Fused(smoothed, 2, "float64"), []
    for length in (35, 37, 51, 99):
        arrays = arguments(length)
        np.testing.assert_allclose(fused(*arrays)[0], smoothed(*arrays), 1e-12)
        kernels.append(len(fused.generated))
    assert kernels[1] == kernels[-1]


def test_a_derived_kernel_keeps_the_length_of_its_loop():
    arrays = arguments(35)
    generated = Fused(smoothed, 2, "float64").for_a_file(arrays, ["w", "x"])
    assert len(scans_in(generated)) == 2
    np.testing.assert_allclose(generated.evaluate(*arrays)[0], smoothed(*arrays), 1e-12)
    with pytest.raises(ValueError, match="35"):
        generated.evaluate(*arguments(36))


def test_a_derived_kernel_serves_any_length_that_its_loop_does_not_run_over():
    def f(w, x):
        level = w[0]
        for t in range(40):
            level = 0.9 * level + x[len(x) - 1 - t] * x.mean()
        return [level.sum()]

    generated = Fused(f, 2, "float64").for_a_file(arguments(50), ["w", "x"])
    assert len(scans_in(generated)) == 1
    for length in (50, 61):
        arrays = arguments(length)
        np.testing.assert_allclose(generated.evaluate(*arrays)[0], f(*arrays), 1e-12)
    with pytest.raises(ValueError):
        generated.evaluate(*arguments(39))
