"""JAX's loops, branches, linear algebra and custom rules, in programs, against JAX itself."""

import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from against_jax import Batch, assert_same, interpreted, varied
from jax import lax
from jax.scipy import linalg, stats

# Each program takes a vector, a matrix with a row for each step, and some integers.


def tree_state(w, xs, ids):
    def step(state, x):
        mean = state["mean"] + jnp.tanh(w * x - state["mean"]) / state["seen"][0]
        seen = state["seen"][0] + 1, state["seen"][1] ^ (x[0] > 0)
        return {"mean": mean, "seen": seen}, (mean @ x, seen)

    return lax.scan(step, {"mean": w, "seen": (1, False)}, xs, unroll=2)


def backwards(w, xs, ids):
    return lax.scan(lambda h, row: (jnp.sin(h * row[0]) + row[1], h), w, (xs, ids), reverse=True)


def without_rows(w, xs, ids):
    return lax.scan(
        lambda pair, _: ((pair[1], pair[0] * jnp.cos(w)), pair[0]), (w, xs[0]), length=5
    )


def without_steps(w, xs, ids):
    return lax.scan(lambda h, x: (h * x, h), w, xs[:0])


def history(w, xs, ids):
    """Its last steps read and write beyond the end."""

    def step(t, rows):
        return rows.at[t].set(jnp.tanh(w * rows[t - 1] + rows[t - 2])).at[0, 1].add(rows[t, 0])

    return lax.fori_loop(1, len(xs) + 2, step, xs)


def updates_by_data(w, xs, ids):
    def step(table, row):
        x, at = row
        table = lax.dynamic_update_slice(table, (table[at] * x)[None, :2], (at, 1))
        return table.at[at - 1].add(w), table[0]

    return lax.scan(step, xs[:4], (xs, ids))


def nested(w, xs, ids):
    def outer(h, x):
        def inner(at, h):
            return lax.cond(h[at] > x[at], lambda: h.at[at].multiply(w[at]), lambda: jnp.sin(h + x))

        h = lax.fori_loop(0, 3, jax.checkpoint(inner), h)
        return h, lax.scan(lambda total, each: (total * each + 1, total), 0.0, h)[1]

    return lax.scan(outer, w, xs)


def switch(w, xs, ids):
    """The root of a negative number is in a branch that is not taken."""
    branches = [lambda x: x * w, lambda x: lax.cond(x[0] > 0, lambda: x * x[0] ** 0.5, lambda: x)]
    branches.append(lambda x: lax.fori_loop(0, 4, lambda _, h: jnp.cos(h * w), x))
    return lax.map(lambda row: lax.switch(row[0], branches, row[1]), (ids, xs))


def mapped_loops(w, xs, ids):
    def of_row(x):
        start = x[0] * root(1 + x[1] ** 2)
        return lax.fori_loop(0, 4, lambda _, h: lax.cond(h > w[0], jnp.sin, jnp.exp, h), start)

    return jax.vmap(of_row)(xs)


def newton(square):
    def is_far(root):
        return abs(root * root - square) > 1e-14 * square

    return lax.while_loop(is_far, lambda root: (root + square / root) / 2, 1 + square)


@jax.custom_jvp
def root(square):
    return newton(square)


root.defjvp(lambda primals, tangents: (root(*primals), tangents[0] / (2 * root(*primals))))


@jax.custom_vjp
def rounded(x):
    return jnp.round(x)


rounded.defvjp(lambda x: (rounded(x), x), lambda x, g: (jnp.where(abs(x) < 1, g, 0.1 * g),))


@jax.custom_jvp
def filtered(x, at):
    """Its rule is wrong on purpose, and has a loop, an index and itself among the tangents."""
    return 2 * x


@filtered.defjvp
def _(primals, tangents):
    (x, at), tangent = primals, tangents[0]
    _, sums = lax.scan(lambda h, row: (h * row[0] + row[1],) * 2, 0.0, (x, tangent))
    return filtered(x, at), filtered(sums, at) + tangent[at]


def rules_in_a_loop(w, xs, ids):
    def step(h, row):
        h = rounded(h * row[0]) + jax.nn.relu(h) * w / 2 + root(1 + h[0] ** 2)
        return jnp.sin(filtered(h, row[1])), h

    return lax.scan(step, jnp.zeros(3), (xs, ids))


def implicit_root(w, xs, ids):
    square = 1 + w[0] ** 2
    return lax.custom_root(
        lambda y: y * y - square, 1.0, lambda f, _: newton(square), lambda f, y: y / f(1.0)
    )


def gradient_of_a_loop(w, xs, ids):
    step = jax.checkpoint(lambda h, x: (jnp.sin(h * x) * jnp.cos(w), h))
    return jax.grad(lambda xs: jax.checkpoint(partial(lax.scan, step))(w, xs)[1].sum())(xs)


def unused_key(w, xs, ids):
    def step(state, x):
        jax.debug.callback(lambda _: None, x)
        return (jax.random.split(state[0])[0], state[1] * x), None

    return lax.scan(step, (jax.random.key(0), w), xs)[0][1]


def kalman(w, xs, ids):
    moves = jnp.eye(3).at[0, 2].set(0.5).at[2, 2].set(jnp.tanh(w[0]))

    def step(state, seen):
        mean, spread = moves @ state[0], moves @ state[1] @ moves.T + jnp.diag(jnp.exp(w))
        error, total = seen[:2] - mean[:2], spread[:2, :2] + jnp.eye(2)
        gain = jnp.linalg.solve(total, spread[:2]).T
        density = stats.multivariate_normal.logpdf(error, jnp.zeros(2), total)
        return (mean + gain @ error, spread - gain @ total @ gain.T), density

    return lax.scan(step, (jnp.zeros(3), jnp.eye(3)), xs)[1]


def rough_solve(w, xs, ids):
    """The two solves are not each other's transposes, and the gradient is by the second."""
    a = xs[:3] + 4 * jnp.eye(3)
    return lax.custom_linear_solve(
        partial(jnp.dot, a), w, lambda _, b: b / jnp.diag(a), lambda _, b: b[::-1] / 4 + b[0]
    )


PROGRAMS = {
    each.__name__: each
    for each in (
        *(tree_state, backwards, without_rows, without_steps, history, updates_by_data, nested),
        *(switch, mapped_loops, rules_in_a_loop, implicit_root, gradient_of_a_loop, unused_key),
        *(kalman, rough_solve),
    )
}


def inputs(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=3), rng.normal(size=(6, 3)), rng.permutation([-7, -1, 0, 1, 2, 9])]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_jaxs_value_and_gradient(name):
    for found, wanted in outcomes_of_programs():
        assert_same(found[name].values, wanted[name].values, "float64", "value", floor=100)
        assert_same(found[name].gradients, wanted[name].gradients, "float64", "gradient", floor=100)


@functools.cache
def outcomes_of_programs():
    draws = [dict.fromkeys(PROGRAMS, inputs(seed)) for seed in range(2)]
    batch = Batch(PROGRAMS, draws[0], "float64")
    return [(batch.by_the_compiler(x, varied), batch.by_jax(x, varied)) for x in draws]


def test_a_while_loop_has_a_gradient_although_jax_has_none_in_reverse():
    def steps(x, count):
        return lax.fori_loop(0, count, lambda _, h: h * x, newton(x))

    given = {"steps": [np.array(1.7), np.array(3)]}
    found = Batch({"steps": steps}, given, "float64").by_the_compiler(given, np.ones, interpreted)
    [value], [gradient] = found["steps"]
    np.testing.assert_allclose([value, gradient], [1.7**3.5, 3.5 * 1.7**2.5])


# Each takes a matrix whose symmetric part is positive definite, and a matrix of right-hand sides.
LINEAR_ALGEBRA = {
    "cholesky": lambda a, b: jnp.linalg.cholesky(a),
    "cholesky of one triangle": lambda a, b: linalg.cholesky(a),
    "cho_solve": lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b),
    "positive solve": lambda a, b: linalg.solve(a, b, assume_a="pos"),
    "triangular solves": lambda a, b: [
        lax.linalg.triangular_solve(a, b, left_side=True, lower=True, transpose_a=True),
        lax.linalg.triangular_solve(a, b.T, unit_diagonal=True),
        lax.linalg.triangular_solve(a, b.T, transpose_a=True),
    ],
    "solve": lambda a, b: jnp.linalg.solve(jnp.stack([a[::-1], a.T]), jnp.stack([b, b])),
    "inv": lambda a, b: jnp.linalg.inv(a[::-1]),
    "lu": lambda a, b: lax.linalg.lu(jnp.roll(a, 1, 0)),
    "lu_solve": lambda a, b: linalg.lu_solve(linalg.lu_factor(jnp.roll(a, 2, 0)), b, trans=1),
    "det": lambda a, b: jnp.linalg.det(jnp.roll(a, 1, 0)),
    "slogdet": lambda a, b: jnp.linalg.slogdet(jnp.roll(a, 1, 0)),
}


@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        (4, "float64"),  # which is written out
        pytest.param(2, "float32", marks=pytest.mark.slow),
        pytest.param(9, "float32", marks=pytest.mark.slow),  # which goes to LAPACK
        pytest.param(9, "float64", marks=pytest.mark.slow),
    ],
)
def test_linear_algebra_has_jaxs_value_and_gradient_and_fails_as_it_does(size, dtype):
    rng = np.random.default_rng(size)
    a, b = np.eye(size) + rng.uniform(-0.5, 0.5, (size, size)) / size, rng.normal(size=(size, 2))
    batch = Batch(LINEAR_ALGEBRA, dict.fromkeys(LINEAR_ALGEBRA, (a, b)), dtype)
    indefinite = a - 2 * np.diag(np.arange(size) == size - 1)
    singular = a * (np.arange(size) != 0)
    for kind, matrix in {"definite": a, "indefinite": indefinite, "singular": singular}.items():
        given = dict.fromkeys(LINEAR_ALGEBRA, (matrix, b))
        found = batch.by_the_compiler(given, varied)
        for name, wanted in batch.by_jax(given, varied).items():
            for ours, theirs in zip(found[name], wanted, strict=True):
                assert_same(*map(failures_as_nan, (ours, theirs)), dtype, f"{name}, {kind}", 10)


def failures_as_nan(arrays):
    """Which entries of a failed solve are infinite, NaN or even finite differs among BLASes."""
    return [x if np.isfinite(x).all() else np.full_like(x, np.nan) for x in arrays]


def diffrax_solve(rates, start):
    diffrax = pytest.importorskip("diffrax")
    term = diffrax.ODETerm(lambda t, y, rates: -rates * y)
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.125, start, rates)


def test_a_solve_by_diffrax_has_the_gradient_of_its_steps():
    rates, start = np.array([0.5, 2.0]), np.array([1.0, 3.0])
    given = {"solve": [rates, start]}
    batch = Batch({"solve": lambda *x: diffrax_solve(*x).ys}, given, "float64")
    [end], gradients = batch.by_the_compiler(given, np.ones)["solve"]
    factor = 1 - rates / 8
    wanted = [start * factor**8, -start * factor**7, factor**8]
    np.testing.assert_allclose([end[0], *gradients], wanted, rtol=1e-12)


def test_equinoxs_check_raises_its_error():
    equinox = pytest.importorskip("equinox")
    checked = {"log": lambda x: jnp.log(equinox.error_if(x, x <= 0, "x must be positive"))}
    batch = Batch(checked, {"log": [np.array(2.0)]}, "float64")
    assert batch.by_the_compiler({"log": [np.array(2.0)]}, np.ones)["log"].gradients == [0.5]
    with pytest.raises(ValueError, match="x must be positive"):
        batch.by_the_compiler({"log": [np.array(-2.0)]}, np.ones)
