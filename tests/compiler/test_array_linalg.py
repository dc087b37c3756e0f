"""Linear algebra on tensors, written out and by LAPACK, against SciPy and JAX."""

import jax.scipy.linalg
import numpy as np
import pytest
import scipy.linalg
from array_programs import (
    assert_as_jax,
    assert_as_numpy,
    gradients,
    operations,
    values,
    values_both_ways,
)

from gradmark.compiler.arrays import linalg, products

LARGE = linalg.MAX_WRITTEN_OUT + 1


def of_xp(xp, a, b):
    sign, size = xp.linalg.slogdet(a)
    factor = xp.linalg.cholesky(a @ xp.matrix_transpose(a) + xp.eye(a.shape[-1]))
    return [xp.linalg.solve(a, b), xp.linalg.inv(a[0]), xp.linalg.det(a), sign, size, factor]


def factors(xp, a, b):
    lower = linalg.solve_triangular(a[0], b, is_lower=True)
    return [lower, linalg.solve_triangular(a, b, False, True), *linalg.lu(a)]


def jaxs_factors(xp, a, b):
    lower = jax.vmap(lambda it: jax.scipy.linalg.solve_triangular(a[0], it, lower=True))(b)
    both, _, order = jax.lax.linalg.lu(a)
    return [lower, jax.scipy.linalg.solve_triangular(a, b, unit_diagonal=True), both, order]


def scipys_factors(xp, a, b):
    lower = [scipy.linalg.solve_triangular(a[0], it, lower=True) for it in b]
    upper = [
        scipy.linalg.solve_triangular(*it, unit_diagonal=True) for it in zip(a, b, strict=True)
    ]
    places, left, right = scipy.linalg.lu(a, p_indices=True)
    return [np.stack(lower), np.stack(upper), left + right - np.eye(len(a[0])), np.argsort(places)]


def system(n, dtype):
    """Its rows must be swapped."""
    rng = np.random.default_rng(n)
    a = rng.normal(size=(2, n, n)) / 3 + np.eye(n) + 3 * np.roll(np.eye(n), 1, 0)
    return a.astype(dtype), rng.normal(size=(2, n, 2)).astype(dtype)


def joined(*functions):
    return lambda *given: [result for f in functions for result in f(*given)]


@pytest.mark.parametrize(("n", "dtype"), [(2, "float32"), (LARGE, "float64")])
def test_values_and_gradients(n, dtype):
    reference = joined(of_xp, scipys_factors)
    assert_as_numpy(joined(of_xp, factors), *system(n, dtype), variables=2, reference=reference)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 3, 4, LARGE - 1, LARGE])
def test_values_and_gradients_are_jaxs(n, dtype):
    reference = joined(of_xp, jaxs_factors)
    assert_as_jax(joined(of_xp, factors), *system(n, dtype), variables=2, reference=reference)


def test_only_a_large_matrix_goes_to_lapack():
    routines = {"lu", "cholesky", "triangular_solve"}
    for n, wanted in [(3, set()), (LARGE, routines)]:
        assert operations(of_xp, np.ones((2, n, n)), np.ones((n, 2))) & routines == wanted


@pytest.mark.parametrize("n", [2, 4, LARGE - 1])
def test_ties_and_zero_pivots_are_as_lapacks(n):
    a = np.random.default_rng(0).integers(-1, 2, (40, n, n)) * 2.0 ** np.arange(n)
    both, order = values(lambda xp, a: linalg.lu(a), a)
    for matrix, ours, rows in zip(a, both, order, strict=True):
        places, lower, upper = scipy.linalg.lu(matrix, p_indices=True)
        np.testing.assert_allclose(ours, lower + upper - np.eye(n), atol=1e-13)
        assert rows.tolist() == np.argsort(places).tolist()


@pytest.mark.parametrize(("n", "dtype"), [(2, "float64"), (LARGE, "float32")])
def test_a_bad_matrix_spoils_only_its_own_results(n, dtype):
    a = np.stack([np.eye(n, dtype=dtype)] * 4)
    a[1:, 0, 0] = 0, -1, np.nan
    factor, inverse, sign, size = values_both_ways(
        lambda xp, a: [xp.linalg.cholesky(a), xp.linalg.inv(a), *xp.linalg.slogdet(a)], a
    )
    np.testing.assert_array_equal(factor[:3], [a[0], *[np.tril(np.full((n, n), np.nan))] * 2])
    assert np.isnan(factor[3, -1, -1])
    assert np.isfinite(inverse).all(axis=(1, 2)).tolist() == [True, False, True, False]
    np.testing.assert_array_equal([sign, size], [[1, 0, -1, np.nan], [0, -np.inf, 0, np.nan]])


@pytest.mark.parametrize("n", [3, 4, LARGE])
def test_a_singular_determinant_has_its_cofactors_for_a_gradient(n):
    a = np.random.default_rng(0).normal(size=(n, n))
    a[:, 1] = 0
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(n)] for i in range(n)]
    cofactors = np.linalg.det(minors) * (-1) ** np.add.outer(range(n), range(n))
    [found] = gradients(lambda xp, a: [xp.linalg.det(a)], a)
    np.testing.assert_allclose(found, cofactors, atol=1e-11)


def test_a_factor_reads_one_triangle():
    for n in (2, LARGE):
        a = np.tril(np.ones((n, n)) + np.eye(n)) + np.triu(np.full((n, n), np.nan), 1)
        found = values(
            lambda xp, a: [xp.linalg.cholesky(a), xp.linalg.cholesky(a.T, upper=True)], a
        )
        np.testing.assert_allclose([found[0], found[1].T], [np.linalg.cholesky(a)] * 2)


def test_large_products_go_to_blas(monkeypatch):
    monkeypatch.setattr(products, "is_large_product", lambda *sides: min(sides) > 3)
    functions = [
        lambda xp, t, m: t @ m,
        lambda xp, t, m: xp.einsum("bij,bkj->kbi", t, t),
        lambda xp, t, m: xp.einsum("bij,jk,kl->li", t, m, m.T),
        lambda xp, t, m: xp.vmap(lambda row: xp.tanh(row @ m))(t[0]),
        lambda xp, t, m: xp.vmap(lambda matrix: m.T @ matrix.T)(t),
    ]
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(2, 4, 5)), rng.normal(size=(5, 6))
    for f in functions:
        assert "matrix_product" in operations(lambda *given, f=f: [f(*given)], *arrays)
    assert "matrix_product" not in operations(lambda xp, t, m: [t[0, :2] @ m], *arrays)
    assert_as_numpy(lambda *given: [f(*given) for f in functions], *arrays, variables=2)
