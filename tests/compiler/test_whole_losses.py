"""Whole losses as kernels, against JAX in float64."""

import math
import tracemalloc
from collections import defaultdict
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gradmark import UnsupportedError
from gradmark.backends.conformance import expected
from gradmark.backends.conformance.cases import CASES, FLOATS
from gradmark.backends.fused.xp import XP
from gradmark.backends.jax import xp as jax_xp
from gradmark.backends.xp import names
from gradmark.compiler import tracing
from gradmark.compiler.compiling import Fused
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.interpreter import interpret
from gradmark.compiler.lengths import generalising
from gradmark.compiler.loops.program import Instruction, functions, statements
from gradmark.compiler.loops.verifier import verify
from gradmark.compiler.runtime.linking import free_kept_memory

JAX = jax_xp.make("float64")


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def fused(loss, variables=1, dtype="float64", as_jax=False):
    xp, front_end = (JAX, "jax") if as_jax else (XP, "xp")
    return Fused(lambda *arrays: [loss(xp, *arrays)], variables, dtype, front_end)


def interpreted(function, arrays):
    program = function.generate(arrays).program
    return interpret(program.results, [*arrays, *program.captured])


def compiled(function, arrays):
    outputs, gradients = function(*arrays)
    verify(function.generate(arrays).loops)
    return [*outputs, *gradients]


def instructions(function, arrays):
    found = defaultdict(list)
    for each in functions(function.generate(arrays).loops.main):
        for statement in statements(each.body):
            if isinstance(statement, Instruction):
                found[statement.op].append(statement)
    return found


def by_jax(loss, arrays, variables=1):
    value, gradients = jax.value_and_grad(partial(loss, JAX), range(variables))(
        *map(jnp.asarray, arrays)
    )
    return [value, *gradients]


def assert_close(found, wanted, tolerance=1e-10, about=""):
    size = max(1.0, *(np.abs(each).max(initial=0) for each in wanted))
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * size, err_msg=about)


def test_every_function_that_it_has_matches_numpy():
    supported = set()
    for case in CASES:
        given = expected.inputs(case)
        floats = [name for name in given if name in FLOATS]

        def loss(xp, *arrays, case=case, given=given):
            value = case.function(xp, **dict(zip(given, arrays, strict=True)))
            return xp.sum(value * expected.weights(case).astype(float))

        try:
            found = interpreted(fused(loss, len(floats)), [*given.values()])
        except UnsupportedError:
            continue
        value = np.sum(expected.value(case) * expected.weights(case))
        wanted = [value, *(expected.gradient(case, name) for name in floats)]
        assert_close(found, wanted, 1e-6, case.expression)
        supported.add(case.subject)
    promised = {*names.UNARY, *names.BINARY, *names.SPECIAL} - {"imag", "angle", "real", "conj"}
    promised |= {*"where take sum mean max einsum matmul linalg.norm vmap custom_vjp".split()}
    assert promised <= supported


@pytest.mark.parametrize("as_jax", [False, True])
def test_a_new_length_needs_no_compilation(as_jax):
    def loss(xp, x, i):
        n = len(x)
        chain = xp.mean((x[1:] - x[:-1]) ** 2) * math.log(n)
        return chain + xp.sum(x[i] * x[i]) / (n * (n - 1)) + len(i) * xp.var(x)

    function, rng = fused(loss, as_jax=as_jax), np.random.default_rng(0)
    for rows, picks in [(50, 50), (1000, 3), (3, 2), (33, 257)]:
        arrays = rng.normal(size=(rows, 2)), rng.integers(-rows, rows, picks)
        assert_close(compiled(function, arrays), by_jax(loss, arrays))
    assert len(function.generated) == 1


def test_a_short_states_length_is_compiled_into_the_first_kernel_alone():
    def loss(xp, x):
        return xp.sum(xp.scan(lambda it, _: (it * 2, None), x, length=10)[0])

    function = fused(loss)
    for length in (20, 30, 400):
        assert_close(compiled(function, [np.ones(length)]), [1024 * length, np.full(length, 1024)])
    first, _ = function.generated
    assert first.trace.shapes == [(20,)]


def test_a_last_batch_of_one_row_gets_its_own_kernel():
    function, x = fused(lambda xp, x, i: xp.sum(x[i] ** 2)), np.arange(40.0).reshape(5, 8)
    for picks in ([0, 3, 3], [4]):
        assert compiled(function, [x, np.array(picks)])[0] == np.sum(x[picks] ** 2)


def test_trying_other_lengths_of_a_double_loop_stops_at_a_limit(monkeypatch):
    steps = []

    def loss(xp, x):
        total = 0
        for a in x:
            for b in x:
                steps.append(total := xp.sin(total) + a * b)
        return total

    monkeypatch.setattr(generalising, "MAX_MADE_BY_PROBES", 5000)
    function = fused(loss)
    for length in (12, 13, 14):
        assert compiled(function, [np.ones(length)])[0] == pytest.approx(1.93456321)  # its limit
    assert len(steps) < 3000


def test_a_branch_on_a_length_is_followed():
    function = fused(lambda xp, x: xp.sum(x * (2 if len(x) < 10_000 else 3)))
    assert [compiled(function, [np.ones(n)])[0] for n in (5, 20_000)] == [10, 60_000]


@pytest.mark.parametrize(("width", "kind"), [(2, np.int64), (2, np.int32), (40, np.int8)])
def test_an_index_out_of_range_is_an_error(width, kind):
    function, x = fused(lambda xp, x, i: xp.sum(x[i] ** 2)), np.ones((5, width))
    assert compiled(function, [x, np.array([-5, 4, -1], kind)])[1][:, 0].tolist() == [2, 0, 0, 0, 4]
    for stray in (5, -6, np.iinfo(kind).max, np.iinfo(kind).min):
        for at in (0, 40, 69):
            index = np.zeros(70, kind)
            index[at] = stray
            with pytest.raises(IndexError):
                function(x, index)


def test_a_nan_in_the_branch_not_taken_stays_out():
    x = np.array([4.0, -1.0, 0.0, 9.0])
    function = fused(lambda xp, x: xp.sum(xp.where(x > 0, xp.sqrt(x) * xp.log(x * x), 2 * x)))
    slopes = [math.log(16) / 4 + 1, 2, 2, math.log(81) / 6 + 2 / 3]
    assert_close(compiled(function, [x]), [2 * math.log(16) - 2 + 3 * math.log(81), slopes])


def test_a_long_float32_sum_does_not_drift():
    x = np.full(5_000_000, 0.1, np.float32)
    [value] = compiled(fused(lambda xp, x: xp.sum(x), 0, "float32"), [x])
    assert value.dtype == np.float32 and value == pytest.approx(500_000, rel=1e-6)


def test_a_normaliser_takes_a_second_pass_and_a_plain_sum_does_not():
    def passes(loss):
        return fused(loss).generate([np.ones((5000, 2))]).source.count("in_parts(")

    assert passes(lambda xp, x: xp.mean(xp.tanh(x)) + xp.sum(x * x)) == 1
    assert passes(lambda xp, x: xp.log(xp.sum(xp.tanh(x)))) == 2


def test_equal_expressions_are_one_node():
    t, x = graph.new_axis(9, []), graph.argument(0, "float")
    assert graph.load(x, (11,), [t + 1 + 1]) * 1 is graph.load(x, (11,), [t + 2])
    assert graph.new_axis(9, [t]) is not t
    assert not graph.reduce("sum", t, graph.load(x, (9,), [t])).free


@pytest.mark.parametrize(
    "loss", [lambda xp, x: xp.mean(x[::2] ** 2), lambda xp, x: xp.mean(x[int(0.8 * len(x)) :] ** 3)]
)
def test_a_kernel_rounds_other_lengths_as_the_loss_does(loss):
    evaluate = fused(loss).generate([np.ones(1000)]).evaluate
    for length in (5, 7, 1001, 1003):
        x = np.random.default_rng(length).normal(size=length)
        assert_close([each for part in evaluate(x) for each in part], by_jax(loss, [x]))


def test_a_kernel_refuses_lengths_that_the_loss_would():
    evaluate = fused(lambda xp, x: xp.sum(x[::2] * x[1::2])).generate([np.ones(1000)]).evaluate
    assert evaluate(np.ones(6))[0] == [3]
    with pytest.raises(ValueError, match="lengths"):
        evaluate(np.ones(7))


def test_integers_stay_exact_in_float32():
    def loss(xp, x, times):
        return xp.sum(x * (times - xp.min(times))) + xp.sum(times) % 7

    times = 1_700_000_001 + np.arange(100)
    value, gradient = compiled(fused(loss, dtype="float32"), [np.ones(100, np.float32), times])
    assert (value, gradient.tolist()) == (4950 + times.sum() % 7, [*range(100)])
    with pytest.raises(UnsupportedError, match="unsigned"):
        fused(lambda xp, x, i: xp.sum(x[i - 1]))(np.ones(3), np.zeros(3, np.uint64))


def test_an_endless_python_loop_is_refused_at_the_limit(monkeypatch):
    def loss(xp, x):
        while True:
            x = xp.sin(x)

    monkeypatch.setattr(tracing, "MAX_TRACED", 1000)
    with pytest.raises(UnsupportedError, match="over 1,000 operations"):
        fused(loss)(np.ones(3))


@pytest.mark.parametrize("shape", [(3,), (2, 3), (40, 3), (5, 70)])
def test_a_tie_is_shared_equally_among_all_its_entries(shape):
    x = np.zeros(shape)
    x.flat[[0, 1, -1]] = 1
    value, gradient = compiled(fused(lambda xp, x: xp.max(x)), [x])
    assert value == 1
    np.testing.assert_allclose(gradient, x / 3)


def test_what_depends_on_captured_data_alone_is_computed_when_compiling():
    counts, is_seen = np.arange(1.0, 101), np.ones(100, bool)

    def loss(xp, x):
        return xp.sum(xp.where(is_seen, counts * x - xp.gammaln(xp.asarray(counts) + 1), -np.inf))

    function, x = fused(loss), np.linspace(0, 1, 100)
    wanted = counts @ x - sum(math.lgamma(count + 1) for count in counts)
    assert_close(compiled(function, [x]), [wanted, counts])
    assert not {"gammaln", "where"} & instructions(function, [x]).keys()


def test_a_dear_basis_is_computed_when_compiling_but_not_for_a_file():
    def basis(xp):
        return xp.sin(xp.arange(40.0)[:, None] * xp.arange(300.0) / 100)

    def loss(xp, x):
        return xp.sum((x[0] @ basis(xp)) ** 2) / 2

    function, x, waves = fused(loss), np.linspace(0, 1, 40)[None], basis(np)
    assert_close(compiled(function, [x]), [loss(np, x), x @ waves @ waves.T])
    assert "sin" not in instructions(function, [x])
    assert [it.shape for it in function.generate([x]).program.captured] == [(300, 40)]
    assert not function.for_a_file([x], ["x"]).program.captured


def test_a_history_that_is_written_row_by_row_is_neither_copied_nor_stored_whole():
    def loss(xp, x):
        def step(t, history):
            return history.at[t].set(jnp.sin(history[t - 1]))

        return jax.lax.fori_loop(1, 2000, step, jnp.zeros((2000, 50)).at[0].set(x))[-1].sum()

    x, function = np.linspace(0.1, 1, 50), fused(loss, as_jax=True)
    last, slope = x, np.ones(50)
    for _ in range(1999):
        last, slope = np.sin(last), slope * np.cos(last)
    assert_close(compiled(function, [x]), [last.sum(), slope])
    free_kept_memory()
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2000 * x.nbytes < peak < 8 * 2000 * x.nbytes


def test_a_loop_that_takes_no_step_lets_in_no_nan_of_its_invariant_work():
    def loss(xp, x, counts):
        def add_a_row(total, row):
            return jax.lax.fori_loop(0, row[1], lambda _, it: it / 2 + jnp.log(row[0]), total), None

        return jax.lax.scan(add_a_row, 0.0, (x, counts))[0]

    found = compiled(fused(loss, as_jax=True), [np.array([0.0, 1, 2]), np.array([0, 2, 1])])
    assert_close(found, [math.log(2), [0, 0.75, 0.5]])


def test_a_state_that_a_branch_updates_is_changed_in_place():
    def loss(xp, x, targets, sources):
        def step(table, pair):
            to, entry = pair[0], table[pair[1]]
            branches = [
                lambda: table,
                lambda: table.at[to].set(jnp.tanh(table[pair[1]] * table[0])),
                lambda: table.at[0].mul(1.01).at[to].add(entry * table[to - 1]),
            ]
            return jax.lax.switch((entry > 0) * 1 + (entry > 1), branches), None

        return jnp.sum(jnp.sin(jax.lax.scan(step, x, (targets, sources))[0]))

    rng, function = np.random.default_rng(0), fused(loss, as_jax=True)
    arrays = [rng.normal(size=1000), *rng.integers(30, size=(2, 500))]
    assert_close(compiled(function, arrays), by_jax(loss, arrays))
    free_kept_memory()
    tracemalloc.start()
    function(*arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * arrays[0].nbytes  # and not 500 times, for a copy in each step


def test_the_largest_of_nothing_is_the_initial_value():
    function = fused(lambda xp, x: jnp.max(x, initial=-2.0), as_jax=True)
    assert compiled(function, [np.ones(0)])[0] == -2


def test_a_residual_network_computes_each_layer_once():
    def loss(xp, x, w):
        for _ in range(3):
            x = x + xp.tanh(x @ w)
        return xp.sum(x * x)

    rng, function = np.random.default_rng(0), fused(loss, 2)
    arrays = [rng.normal(size=(70, 48)), rng.normal(size=(48, 48)) / 7]
    assert_close(compiled(function, arrays), by_jax(loss, arrays, 2))
    assert len(instructions(function, arrays)["tanh"]) == 3


def test_a_steps_exponentials_run_in_vectors_and_what_needs_no_state_leaves_the_loop():
    def loss(xp, x, ys):
        def step(state, y):
            return xp.exp(-state * state + xp.sin(y)), None

        return xp.sum(xp.scan(step, x[:4], ys)[0])

    function, arrays = fused(loss), [np.linspace(0, 1, 4), np.linspace(0, 3, 50)]
    assert_close(compiled(function, arrays), by_jax(loss, arrays))
    found = instructions(function, arrays)
    assert all(it.results[0].lanes for it in [*found["exp"], *found["sin"]])


def test_jaxs_usual_spellings():
    def loss(xp, w, x, y):
        logits = jax.nn.log_softmax(jax.nn.relu(x) @ w)
        filled = jnp.take(w, y - 9, axis=0, mode="fill", fill_value=0.5)
        return logits[jnp.arange(len(y)), y].sum() + jnp.diag(logits).sum() + (filled**2).sum()

    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(6, 10)), rng.normal(size=(300, 6)).round(), rng.integers(10, size=300)
    function = fused(loss, 2, as_jax=True)
    assert_close(compiled(function, arrays), by_jax(loss, arrays, 2))
