"""`xp`'s loops, running sums and `vmap` on tensors, against NumPy and JAX."""

import numpy as np
import pytest
from array_programs import (
    REFERENCES,
    assert_as_numpy,
    gradients,
    operations,
    values,
    values_both_ways,
)

from gradmark.backends.conformance import expected
from gradmark.backends.conformance.cases import CASES
from gradmark.compiler.arrays import batching, control, cumulative, linalg, updates
from gradmark.compiler.errors import UnsupportedError

LONG = control.MAX_WRITTEN_OUT + 3
RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(LONG, 3)), RNG.normal(size=(3, 3))


def test_every_function_but_these_has_numpys_value():
    lacking = set()
    for case in CASES:
        given = expected.inputs(case)

        def f(xp, _, *arrays, case=case, given=given):
            return [case.function(xp, **dict(zip(given, arrays, strict=True)))]

        try:
            [found] = values(f, X, *given.values())
        except UnsupportedError:
            lacking.add(case.subject)
        except AttributeError:
            assert case.subject == "grad"  # which an adapter adds
        else:
            np.testing.assert_allclose(
                found, expected.value(case), 1e-6, 1e-7, err_msg=case.expression
            )
            assert found.shape == np.shape(expected.value(case))
    complex_ones = {"abs", "real", "imag", "angle"}
    spectral = {f"linalg.{name}" for name in "pinv eigh eigvalsh qr svd svdvals".split()}
    lacking = {name for name in lacking if not name.startswith("fft.")}
    assert lacking - {"grad"} == {*complex_ones, *spectral}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_running_results_at_edge_values(dtype):
    columns = [[-0.0] * 3, [0, np.inf, 1], [1, np.nan, 1], [-np.inf, -np.inf, 2], [1e-40, 3, 3]]
    x = np.tile(np.array(columns, dtype).T, (LONG, 1))
    pairs = [
        (cumulative.cumsum, np.add),
        (cumulative.cumprod, np.multiply),
        (cumulative.cummax, np.maximum),
        (cumulative.cummin, np.minimum),
        (cumulative.cumlogsumexp, np.logaddexp),
    ]

    def both_directions(xp, x):
        return [result for f, _ in pairs for result in (f(x, 0), f(x.T, -1, True))]

    for rows, evaluate in [
        (x[:0], values),
        (x[:1], values),
        (x[:3], values),
        (x, values_both_ways),
    ]:
        found = evaluate(both_directions, rows)
        for (_, theirs), ahead, back in zip(pairs, found[::2], found[1::2], strict=True):
            with np.errstate(all="ignore"):
                wanted = theirs.accumulate(rows), theirs.accumulate(rows[::-1])[::-1].T
            np.testing.assert_allclose(ahead, wanted[0], 1e-6, strict=True)
            np.testing.assert_allclose(back, wanted[1], 1e-6, strict=True)


def test_the_gradients_of_running_results_and_of_products_with_zeros():
    x = X.copy()
    x[1, 0] = x[2, 1] = x[5, 1] = 0

    def sums_and_products(xp, x):
        products = [xp.prod(x, axis=0), xp.prod(x, axis=1), xp.cumprod(x, 0), xp.prod(x[:0])]
        return [*products, xp.cumsum(x)]

    def f(xp, x):
        running = [cumulative.cummax(x, 0, True), cumulative.cumlogsumexp(x, 0)]
        return [*running, *sums_and_products(xp, x)]

    def reference(xp, x):
        running = [np.maximum.accumulate(x[::-1])[::-1], np.logaddexp.accumulate(x)]
        return [*running, *sums_and_products(xp, x)]

    assert_as_numpy(f, x, reference=reference)


def test_integers_are_summed_and_searched_as_in_numpy():
    small, ordered = np.full(LONG, 100, np.int8), np.array([0, 1, 1, 1, 4, np.inf, np.nan])
    wanted = np.array([-np.inf, 0, 1, 2, np.inf, np.nan])

    def f(xp, ordered, wanted, small):
        searches = [xp.searchsorted(ordered, wanted, side) for side in ("left", "right")]
        return [xp.cumsum(small), xp.prod(small[:4]), xp.cumsum(small > 0), *searches]

    arrays = ordered, wanted, small
    for ours, theirs in zip(values(f, *arrays), f(np, *arrays), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_sort_is_stable_and_puts_nans_last():
    x = np.array([[np.nan, 0.0, np.inf, -0.0, np.nan, -np.inf, 0.0], [3, 1, 3, 2, 1, 0, 3]])

    def f(xp, x):
        return [xp.argsort(x, stable=True), xp.sort(x, 0), xp.sort(x, None)]

    for ours, theirs in zip(values_both_ways(f, x), f(np, x), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    with pytest.raises(UnsupportedError, match="a sort of 65 entries"):
        values(f, np.zeros((1, 65)))


def test_a_segment_sum_drops_the_rows_that_are_not_kept():
    x, ids = np.array([[1.0, 2], [3, 4], [np.nan, 6], [7, 8]]), np.array([2, 0, 0, -1])
    [sums] = values(lambda xp, x, ids: [updates.segment_sum(x, ids, 3, x[:, 1] != 6)], x, ids)
    assert sums.tolist() == [[3, 4], [0, 0], [8, 10]]


def recurrence(xp, x, w):
    def step(state, row):
        h = xp.tanh(state["h"] @ w + row[0] * state["count"])
        return {"count": state["count"] + 1, "h": h, "nothing": None}, (h * row[1], None)

    init = {"h": x[0], "nothing": None, "count": 0}
    last, (rows, _) = xp.scan(step, init, (x, x[:, 0]), reverse=True)
    return last["h"] + rows


def square_root(xp, a):
    def improved(state):
        return state[0] + 1, (state[1] + a / state[1]) / 2

    count, root = xp.while_loop(lambda s: abs(s[1] ** 2 - a) > 0.01, improved, (0, 1.0), 4)
    return count * root


@pytest.mark.parametrize("assert_as", REFERENCES)
def test_loops_with_trees_for_states(assert_as):
    assert_as(
        lambda xp, x, w: [recurrence(xp, x, w), square_root(xp, 2 + w[0, 0] ** 2)],
        X,
        W,
        variables=2,
    )


def test_a_state_that_starts_as_an_integer_is_not_cut_short():
    def f(xp, x):
        return xp.scan(lambda s, row: ((s[0] + row, s[0]), None), (0, 0), x)[0]

    np.testing.assert_allclose(values(f, X[:, 0]), [X[:, 0].sum(), X[:-1, 0].sum()])


@pytest.mark.parametrize("assert_as", REFERENCES)
def test_vmap_of_loops_scatters_and_routines(assert_as):
    n = linalg.MAX_WRITTEN_OUT + 1

    def of_one(xp, x, w, i):
        matrix = xp.outer(x[:n, 0], x[:n, 0]) + xp.eye(n)
        shared = xp.diag(xp.tile(w[0], n)[:n] ** 2 + 1)
        return [
            recurrence(xp, x, w),
            xp.scan(lambda s, row: (xp.scatter_add(s, i, row), s * x[0]), w[0], w)[1],
            xp.vmap(lambda column: xp.cumsum(column * i[0]), 1, 1)(x),
            xp.linalg.solve(xp.linalg.cholesky(matrix), xp.linalg.solve(shared, x[:n])),
        ]

    def f(xp, xs, w, i):
        return xp.vmap(lambda x, i: of_one(xp, x, w, i))(xs, i)

    assert_as(f, np.stack([X, X[::-1] / 2]), W, np.array([[1, 1, 2], [2, 0, -1]]), variables=2)


def test_vmap_of_a_loop_whose_rows_take_different_steps():
    def logarithms(xp, a):
        """A spare step would take the logarithm of a negative number."""
        return xp.while_loop(lambda s: s > 0, lambda s: xp.log(s) - xp.sqrt(s) / a, a)

    def walk(xp, a):
        """A spare step would read beyond the end."""
        return xp.while_loop(lambda s: s[1] > 1, lambda s: (s[0] + 1, s[1] / a[s[0]]), (0, a[1]))[1]

    def together(xp, a):
        return [xp.vmap(lambda it: square_root(xp, it) + logarithms(xp, it))(a)]

    def apart(xp, a):
        return [xp.vmap(lambda row: walk(xp, row) + together(xp, row)[0])(a)]

    a, rows = np.array([1.005, 2.0, 1e3, 9.0]), np.array([[2.0, 3.0], [9.0, 3.0]])
    assert "scan" not in operations(together, a) and "scan" in operations(apart, rows)
    assert_as_numpy(together, a)
    assert_as_numpy(apart, rows)


def test_vmap_of_branches_and_windows():
    def f(xp, x, at):
        def of_one(row):
            branches = [lambda it: [it[0] * 2], lambda it: [it[0] + x[row]]]
            [chosen] = control.cond(at[0], branches, [x[row]])
            return [updates.update_slice(chosen, x[0, :1], [start]) for start in (at[row], 1)]

        return batching.vmap(of_one, 2)

    x, at = np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([1, 2])
    assert np.array(values_both_ways(f, x, at)).tolist() == [
        [[2, 1, 6], [8, 10, 1]],
        [[2, 1, 6], [8, 1, 12]],
    ]
    assert "scan" not in operations(f, x, at)
    [slopes] = gradients(lambda *given: [f(*given)[0].sum()], x, at)
    assert slopes.tolist() == [[4, 0, 2], [2, 2, 0]]
