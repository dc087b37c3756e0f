"""Array programs, replayed on NumPy and on JAX, against results worked out by hand."""

import numpy as np
import pytest

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import control, replay_jax, routines, rules, tensors, updates
from gradmark.compiler.arrays.replay import replay


def check(f, arrays, values, gradient):
    given = [tensors.argument(at, it.shape, it.dtype, at == 0) for at, it in enumerate(arrays)]
    outputs = f(*given)
    by_jax, [found] = replay_jax.value_and_grad(outputs, arrays)
    for ours, theirs, wanted in zip(replay(outputs, arrays), by_jax, values, strict=True):
        np.testing.assert_allclose(ours, wanted, 1e-13)
        np.testing.assert_allclose(theirs, wanted, 1e-13)
    np.testing.assert_allclose(found, gradient, 1e-13)


def test_a_scan_stops_at_its_count_and_nests():
    def f(x, count):
        def outer(step, states):
            inner = control.scan(lambda k, s: ([s[0] * x[step]], [k + step]), states, 2)
            return inner[0], [inner[0][0], inner[1][0]]

        [product], rows = control.scan(outer, [tensors.cast(1, float)], 3, count)
        return [product, *rows]

    values = [36, [4, 36, 0], [[0, 1], [1, 2], [0, 0]]]
    check(f, [np.array([2.0, 3, 5]), np.array(2)], values, [36, 24, 0])


def test_a_while_loop_around_a_branch():
    def f(x):
        def body(step, states):
            return control.cond(step % 2, [lambda s: [s[0] * x], lambda s: [s[0] + 1]], states)

        return control.while_loop(lambda step, states: states[0] < 20, body, [x])

    check(f, [np.array(3.0)], [(9 + 1) * 3], 3 * 9 + 1)


def test_updates_and_rules():
    def f(x, i):
        scattered = updates.scatter("set", XP.zeros(3), [i], x, x < 4)
        added = updates.scatter("add", scattered, [i], XP.vmap(lambda it: it * it)(x))
        last = updates.update_slice(added, rules.ruled(x[:1], 10 * x[:1]), [1])
        return [last.sum(), scattered, last]

    arrays = [np.array([1.0, 2, 3, 4]), np.array([0, -1, 0, 0])]
    check(f, arrays, [36, [3, 0, 2], [29, 1, 6]], [12, 5, 7, 8])


def test_routines():
    def f(b, a):
        factor = routines.cholesky(a)
        solved = routines.triangular_solve(factor, b, True, False)
        return [solved.sum(), routines.matrix_product(factor, factor.T), routines.lu(a[::-1])]

    a = np.array([[4.0, 2], [2, 10]])
    check(f, [np.array([[2.0], [7]]), a], [3, a, [[4, 2], [0.5, 9], [1, 0]]], [[1 / 3], [1 / 3]])


def test_a_window_that_sticks_out_is_an_error():
    with pytest.raises(IndexError):
        replay([updates.update_slice(XP.zeros(3), XP.ones(2), [2])], [])


def test_a_condition_that_fails_is_an_error():
    x = tensors.argument(0, (), float, True)
    outputs = [tensors.required(2 * x, x > 0, "x must be positive")]
    assert replay(outputs, [1.5]) == [3]
    with pytest.raises(ValueError, match="x must be positive"):
        replay(outputs, [-1.5])


def test_a_tensor_knows_the_bodies_that_it_lies_in():
    seen = {}

    def outer(i, _):
        def inner(j, _):
            seen.update(i=i, j=j, both=i + j)
            return [], [seen["both"]]

        [seen["row"]] = control.scan(inner, [], 2)[1]
        return [], [seen["row"]]

    [table] = control.scan(outer, [], 2)[1]
    assert seen["both"].open_steps == {seen["i"], seen["j"]}
    assert seen["row"].open_steps == {seen["i"]}
    assert not table.open_steps
