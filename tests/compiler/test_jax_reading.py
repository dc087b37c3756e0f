"""What JAX code becomes as an array program: its form, its lines, its lengths, and refusals."""

import inspect
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from against_jax import in_dtype
from jax import lax
from jax.extend import core

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.jax import reader

X = np.linspace(0.5, 2.0, 12).reshape(4, 3)


@pytest.fixture(autouse=True)
def in_float64():
    with in_dtype("float64"):
        yield


def traced(f, *arrays):
    with dtypes.tracing_in("float64"):
        given = [tensors.argument(at, x.shape, x.dtype, at == 0) for at, x in enumerate(arrays)]
        outputs = reader.trace(lambda *each: [f(*each)], given)
    verify(outputs)
    return outputs


def operations(f, *arrays):
    return {x.op for x in in_order(traced(f, *arrays))}


@pytest.mark.parametrize("how", ["set", "add"])
def test_a_write_at_one_index_changes_only_a_window_of_the_state(how):
    def f(x, places):
        return lax.scan(lambda rows, at: (getattr(rows.at[at], how)(x[0]), None), x, places)[0]

    [loop] = [x for x in in_order(traced(f, X, np.array([1, 9]))) if x.op == "scan"]
    following = loop.args[-1]
    assert (following.op, following.args[0].op) == ("update_slice", "state")
    assert following.args[1].shape == (1, 3)


def test_a_loops_counter_is_no_state_and_needs_no_clamp():
    def f(x):
        return lax.fori_loop(1, 4, lambda t, rows: rows.at[t].set(rows[t - 1] * 2), x)

    found = in_order(traced(f, X))
    assert [x.shape for x in found if x.op == "state"] == [X.shape]
    assert not {x.op for x in found} & {"where", "minimum", "maximum"}


def test_constant_indices_need_no_clamp_unless_they_are_out_of_range():
    assert "minimum" not in operations(lambda x: x[np.array([3, 0])].at[0, -1].set(1.0), X)
    assert "minimum" in operations(lambda x: x[np.array([4, 0])], X)


def test_an_index_that_overflows_wraps_as_in_jax():
    def f(x):
        return x[jnp.arange(4, dtype="int8") * 86]

    np.testing.assert_array_equal(replay(traced(f, X), [X])[0], f(jnp.asarray(X)))


def line_of(function, text):
    source, first = inspect.getsourcelines(function)
    return __file__, first + next(at for at, line in enumerate(source) if text in line)


def test_a_tensor_has_the_users_line_even_from_a_function_that_jax_has_kept():
    def f(x):
        first = jnp.linalg.norm(x)

        def step(total, row):
            return jnp.tanh(total * row[0]), None

        second = jnp.linalg.norm(x + first)
        return lax.scan(step, second, x)[0]

    found = in_order(traced(f, X))
    assert {x.line for x in found if x.op == "sqrt"} == {line_of(f, "first"), line_of(f, "second")}
    assert [x.line for x in found if x.op == "tanh"] == [line_of(f, "tanh")]


@jax.custom_jvp
def squared_tangent(x):
    return x


squared_tangent.defjvp(lambda primals, tangents: (primals[0], tangents[0] * tangents[0]))


def cubed(matvec, b):
    return b**3


opaque = core.Primitive("opaque")
opaque.def_impl(np.sort)
opaque.def_abstract_eval(lambda x: x)

REFUSED = {
    "JAX's eigh": lambda x: jnp.linalg.eigvalsh(x[:3]),
    "JAX's conv_general_dilated": lambda x: lax.map(lambda row: jnp.convolve(row, row), x),
    "JAX's pure_callback": lambda x: jax.pure_callback(np.sin, x, x),
    "JAX's opaque": lambda x: opaque.bind(x),
    "JAX's .at": lambda x: x.at[0].apply(jnp.sin),
    "JAX's reduce_precision": lambda x: lax.reduce_precision(x, 5, 10),
    "JAX's polygamma": lambda x: jax.scipy.special.polygamma(2, x),
    "random numbers": lambda x: x * jax.random.normal(jax.random.key(0)),
    "float16 numbers": lambda x: x.astype("float16").astype(float),
    "complex128 numbers": lambda x: (x * 1j).real,
    "a sort of 120 entries": lambda x: jnp.sort(jnp.tile(x.ravel(), 10)),
    "top_k of 9 among 120": lambda x: lax.top_k(jnp.tile(x.ravel(), 10), 9)[0],
    "not square": lambda x: lax.linalg.lu(x)[0],
    "squared_tangent, which is not linear": lambda x: squared_tangent(x),
    "custom_linear_solve": lambda x: lax.custom_linear_solve(jnp.copy, x, cubed, cubed),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_anything_else_is_refused_at_once_with_its_line(cause):
    start = time.thread_time()
    with pytest.raises(UnsupportedError, match=cause) as refusal:
        traced(REFUSED[cause], X)
    assert time.thread_time() - start < 1
    assert (__file__, REFUSED[cause].__code__.co_firstlineno) in refusal.value.frames


def with_any_length(x, ids):
    def step(t, rows):
        return rows.at[t].set(jnp.tanh(rows[t - 1]) + x[t])

    rows = lax.fori_loop(1, len(x), step, jnp.zeros_like(x))
    _, sums = lax.scan(lambda h, row: (h / 2 + row, h), x[0], rows[1:], reverse=True)
    groups = jax.ops.segment_sum(jnp.cumsum(x, 0), ids, 3)
    early = jnp.where(jnp.arange(len(x)) < 20, x[ids, 0], 0.0)
    return [jnp.sum(sums**2) + jnp.sum(groups**2) + early @ jnp.pad(x[:-1, 1], (1, 0))]


def test_loops_and_indices_keep_a_symbolic_length():
    def arrays(length):
        rng = np.random.default_rng(length)
        return rng.normal(size=(length, 2)), rng.integers(-2, length + 3, length)

    trace = Fused(with_any_length, 1, "float64", "jax").for_a_file(arrays(12), ["x", "ids"]).trace
    assert trace.shapes[0][0] == Symbol("n0", 12)
    assert "while" not in {x.op for x in in_order(trace.outputs)}
    assert all(eval(guard, {"n0": 31}) for guard in trace.requirements)
    found = replay(trace.outputs, arrays(31), lengths={"n0": 31})
    np.testing.assert_allclose(found, jax.jit(with_any_length)(*arrays(31)), rtol=1e-12)
