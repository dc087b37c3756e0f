"""Sparse Jacobians and Hessians, beside finite differences."""

from functools import cache, partial

import numpy as np
import pytest
from sparse_functions import EXACT, SCALAR, SUPERSET, N, ruled
from sparse_operations import adapter_of, sparse_operation

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS, ORDERS

pytestmark = pytest.mark.filterwarnings("ignore:Output seems independent")
AD = [f"{name}-{mode}" for name in ("jax", "torch", "autograd") for mode in ("reverse", "forward")]
SEEDS = range(1, 13)


def values(seed):
    """At seed 0, where the pattern is found, half of the numbers are zero."""
    x, c = np.random.default_rng(seed).normal(size=(2, N)) * (1 + seed % 3)
    x[::2] *= seed > 0
    c[1::2] *= seed > 0
    return {"x": x, "c": c}


def differences(f, x, h):
    return np.stack([(f(x + step) - f(x - step)).ravel() / (2 * h) for step in h * np.eye(N)], 1)


@cache
def on_numpy(f):
    with adapter_of("autograd-reverse") as adapter:
        return partial(f, adapter.xp)


@cache
def true_matrices(value, op):
    """One for each seed."""

    def true(x, c):
        if op == "jacobian":
            return differences(lambda y: value(y, c), x, 1e-6)
        return differences(lambda y: differences(lambda z: value(z, c), y, 1e-4), x, 1e-4)

    return [true(**values(seed)) for seed in SEEDS]


def on_its_framework(adapter, f):
    staged = adapter.staged(f)
    return lambda x, c: adapter.get(staged(adapter.put(x), adapter.put(c)))


def sparse_results(adapter, f, op="jacobian", using=None, **options):
    """For each seed, its sparse matrix and one from finite differences."""
    value = on_its_framework(adapter, f) if using else on_numpy(f)
    shape = value(**values(1)).shape

    def point(seed):
        return InputValues(values(seed), ("x",)).cast("float64").seeded(OPERATORS[op], shape, 0)

    operation = sparse_operation(adapter, f, using, point(0), op, **options)
    bound, matrices = BoundCall(operation, point(0)), []
    for seed in SEEDS:
        bound.move_to(point(seed))
        matrices.append(operation.read(bound.call()).matrix)
    return [*zip(matrices, true_matrices(value, op), strict=True)]


def assert_right(name, results, is_exact):
    for matrix, true in results:
        assert matrix.format == "csr"
        tolerance = 1e-5 * max(1, np.abs(true).max())
        np.testing.assert_allclose(matrix.toarray(), true, atol=tolerance, err_msg=name)
    anywhere = sum(np.abs(true) > 1e-6 * max(1, np.abs(true).max()) for _, true in results)
    assert not is_exact or matrix.nnz == np.count_nonzero(anywhere), name


@pytest.mark.parametrize("backend", AD)
def test_a_pattern_found_among_zeros_holds_at_other_values(backend):
    found = {}
    with adapter_of(backend) as adapter:
        for name, f in (EXACT | SUPERSET).items():
            try:
                found[name] = sparse_results(adapter, f)
            except UnsupportedError as error:
                assert name in SUPERSET and not backend.startswith("jax"), name
                assert "depends on the inputs' values" in str(error), name
    for name, results in found.items():
        assert_right(name, results, name in EXACT)
    assert {"slogdet", "look-up", "loop"} <= found.keys()
    if not backend.startswith("autograd"):
        assert found["constant matrix"][0][0].nnz == 2 * N - 1
        assert found["sort"][0][0].nnz == 4 * 9


@pytest.mark.parametrize("backend", AD[::2])
def test_hessians_in_each_order_and_a_custom_rule(backend):
    with adapter_of(backend) as adapter:
        assert_right("ruled", sparse_results(adapter, ruled), is_exact=True)
        for order in ORDERS:
            for name, f in SCALAR.items():
                results = sparse_results(adapter, f, "hessian", order=order, chunk=2)
                assert_right(f"{name}, {order}", results, is_exact=True)


def jax_code():
    import jax
    import jax.numpy as jnp
    from jax import lax

    def stepping(x, c):
        return lax.fori_loop(1, N, lambda i, y: y.at[i].set(x[i] * x[i - 1]), jnp.zeros(N))

    return {
        "set": lambda x, c: x.at[1:-1].set(x[2:] * x[:-2]).at[jnp.array([0, 0])].add(x[3:5]),
        "pad": lambda x, c: jnp.diff(jnp.pad(x**2, 1, "edge"))[1:-1] + jnp.pad(x, 1)[:-3],
        "convolve": lambda x, c: jnp.convolve(x**2, c[:3], "same"),
        "pool": lambda x, c: lax.reduce_window(x**2, 0.0, lax.add, (3,), (2,), "SAME"),
        "cond": lambda x, c: lax.cond(x[1] > 0, jnp.sin, lambda y: jnp.roll(y, 1), x),
        "fori": stepping,
        "relu": lambda x, c: jax.checkpoint(jax.nn.relu)(x)[::-1],
        "along": lambda x, c: jnp.take_along_axis(
            x.reshape(4, 3), c.reshape(4, 3).argmax(1, keepdims=True), 1
        ),
    }


def torch_code():
    import torch
    from torch.nn import functional

    def in_place(x, c):
        y = torch.zeros_like(x)
        y[1:-1] = x[2:] * x[:-2]
        y[:2] += x[5]
        y[4] = 0.0
        y[torch.tensor([7, 8])] = x[:2]
        return y

    def masked(x, c):
        y = x.roll(1)
        y[x > 0] = 0.0
        return y

    return {
        "in place": in_place,
        "masked": masked,
        "pad": lambda x, c: (
            functional.pad(x[None] ** 2, (1, 1), "replicate")[0, 2:]
            + functional.pad(x, (1, 1), value=3.0)[:-2]
        ),
        "convolve": lambda x, c: functional.conv1d(x[None] ** 2, c[None, None, :3], None, 2, 1),
        "linear": lambda x, c: functional.linear(x.view(4, 3), c[:6].view(2, 3), c[:2]).relu(),
        "layer norm": lambda x, c: functional.layer_norm(x.view(3, 4), (4,)),
        "unfold": lambda x, c: x.unfold(0, 3, 2).square().sum(1),
        "along": lambda x, c: x.view(4, 3).gather(1, c.view(4, 3).argmax(1, keepdim=True)),
    }


@pytest.mark.parametrize("backend", AD[:4])
def test_a_frameworks_own_code(backend):
    family = BACKENDS[backend].family.name
    cases = {"jax": jax_code, "torch": torch_code}[family]
    with adapter_of(backend) as adapter:
        for name, f in cases().items():
            assert_right(name, sparse_results(adapter, f, using=family), is_exact=True)
