"""An accelerated JAX function is the same function, whatever it is given and whatever it reads."""

import copy
import inspect
import pickle
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gradmark
from gradmark.acceleration.jax import eager, programs
from gradmark.compiler import compiling

W, XS = np.float32([0.3, -0.2, 0.5]), np.linspace(0, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def without_x64():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def kernel_calls(monkeypatch):
    """Has an item for each call that has not gone to the original."""
    calls, function_of = [], programs.function_of

    def counted(program):
        function = function_of(program)
        return lambda *arrays: calls.append(program.engine.key) or function(*arrays)

    monkeypatch.setattr(programs, "function_of", counted)
    return calls


def loss(w, xs, power=2, scale=1.0):
    """A sum of sines."""
    return scale * jnp.sum(jnp.sin(xs * w) ** power)


def accelerated(f, *args, **options):
    fast = gradmark.accelerate(f, *args, **options)
    assert fast.report.accelerated, fast.report
    return fast


def assert_same(fast, plain, *args, **kwargs):
    ours, theirs = (jax.value_and_grad(f)(*args, **kwargs) for f in (fast, plain))
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, theirs)
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-5, atol=1e-6)


def under_jit(f):
    return lambda *args, **kwargs: jax.jit(lambda w: f(w, *args[1:], **kwargs))(args[0])


def test_other_lengths_and_floats_need_no_kernel_and_no_race(race, kernel_calls, monkeypatch):
    fast = accelerated(loss, W, XS, kwargs={"scale": 0.5})
    monkeypatch.setattr(compiling, "bind", None)
    for rows, scale in (4, 0.5), (4, 0.7), (3, 0.1):
        assert_same(fast, loss, W, XS[:rows], scale=scale)
    assert_same(under_jit(fast), loss, W, XS[:2], scale=3.0)
    assert (len(kernel_calls), len({*kernel_calls}), race.count) == (4, 1, 1)
    race.new_s = race.own_s
    assert_same(fast, loss, W, np.tile(XS, (9, 1)), scale=0.5)
    assert (len(kernel_calls), race.count) == (4, 2)


def test_each_static_argument_has_its_own_kernel_up_to_a_bound(race, kernel_calls, monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    fast = accelerated(loss, W, XS, 2)
    for power in 3, 2, 4, 3:
        assert_same(fast, loss, W, XS, power)
    assert (len(kernel_calls), len({*kernel_calls}), race.count) == (3, 2, 2)


def test_a_lost_race_leaves_the_function(race):
    race.new_s = race.own_s
    left = gradmark.accelerate(loss, W, XS)
    assert (left.report.accelerated, left.report.time_ratio) == (False, 1)
    assert str(jax.make_jaxpr(left)(W, XS)) == str(jax.make_jaxpr(loss)(W, XS))


REVERSAL = 1.0
reversed_slope = jax.custom_vjp(lambda w: w)
reversed_slope.defvjp(lambda w: (w, None), lambda _, g: (-REVERSAL * g,))


def test_what_it_reads_counts_as_it_is_at_each_call(kernel_calls):
    settings = SimpleNamespace(power=2, shift=jnp.ones(3), xs=XS.copy())

    def reading(w):
        return loss(w + settings.shift, settings.xs, settings.power)

    def assert_current():
        assert_same(under_jit(fast), reading, W)
        assert_same(fast, reading, W)

    fast = accelerated(reading, W)
    assert_current()
    settings.power = 3
    assert_current()
    settings.shift = jnp.zeros(3)
    assert_current()
    settings.xs[0] = 5
    assert_current()
    assert len(kernel_calls) == 8


def test_what_a_custom_rule_reads_counts_as_it_is_too(kernel_calls, monkeypatch):
    def reversing(w):
        return loss(reversed_slope(w), XS)

    fast = accelerated(reversing, W)
    assert_same(fast, reversing, W)
    monkeypatch.setitem(globals(), "REVERSAL", 3.0)
    assert_same(fast, reversing, W)
    assert len(kernel_calls) == 2


def test_an_eager_call_is_traced_once_and_only_so_often(monkeypatch):
    fast, traces, watched_trace = accelerated(loss, W, XS), [], eager.watched_trace
    monkeypatch.setattr(eager, "watched_trace", lambda *it: traces.append(0) or watched_trace(*it))
    for shift in range(3):
        assert_same(fast, loss, W + shift, XS)
    assert len(traces) == 1
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 1)
    monkeypatch.setattr(eager, "MAX_TRACES", 2)
    for power in range(3, 7):
        assert_same(fast, loss, W, XS, power)
    assert len(traces) == 3


def test_a_tracer_that_it_closes_over_is_an_input_and_has_a_gradient(kernel_calls):
    held = SimpleNamespace(xs=XS)

    def closure(w):
        return loss(w, held.xs)

    def passing(w, xs):
        held.xs = xs
        return fast(w)

    fast = accelerated(closure, W)
    assert_same(jax.jit(passing), loss, W, XS + 1)
    assert kernel_calls
    for f in passing, jax.jit(passing):
        np.testing.assert_allclose(jax.grad(f, 1)(W, XS), jax.grad(loss, 1)(W, XS), rtol=1e-5)


def test_a_dict_keeps_its_order_and_other_leaves_pass(kernel_calls):
    def of_trees(params, data, key, mode):
        xs, rows = data.values()
        return loss(params["w"] * params["gain"], xs[rows]) * len(mode)

    params, data = {"w": W, "gain": 1.5, "unused": W}, {"xs": XS, "rows": np.array([2, 0])}
    fast = accelerated(of_trees, params, data, jax.random.key(0), "ab")
    assert_same(fast, of_trees, params, data, jax.random.key(1), "ab")
    ours, theirs = (jax.jit(partial(f, data=data, mode="ab")) for f in (fast, of_trees))
    assert_same(ours, theirs, params, key=jax.random.key(1))
    assert len(kernel_calls) == 2


def test_a_python_float_as_the_variable_stays_weak(kernel_calls):
    def cubed(x):
        return jax.lax.integer_pow(x, 3)

    assert_same(accelerated(cubed, 1.5), cubed, 2.0)
    assert kernel_calls


def by_a_mask(w, xs):
    return loss(w, xs[xs[:, 0] > 0.3])


def since_the_start(w, xs):
    return loss(w, xs - xs[0])


def by_the_type(w, xs):
    return loss(w, xs if isinstance(xs, np.ndarray) else -2 * xs)


@pytest.mark.parametrize("f", [by_a_mask, since_the_start, by_the_type])
def test_what_numpy_computes_of_an_argument_stays_numpys(f, kernel_calls):
    xs = np.float64(XS) + (1e9 if f is since_the_start else 0)
    fast = accelerated(f, W, xs)
    assert_same(fast, f, W, xs)
    xs[1] += 0.2
    assert_same(fast, f, W, xs)
    assert len(kernel_calls) == 2


def in_whole_seconds(w, xs):
    return loss(w, jnp.asarray(xs, jnp.int32) % 7)


def as_floats(w, xs):
    return loss(w, jnp.log(jnp.asarray(xs, jnp.float32)))


def with_a_factor_by_the_type(w, xs):
    return loss(w, xs) * (2 if isinstance(xs, np.ndarray) else 3)


@pytest.mark.parametrize(
    ("f", "first", "later"),
    [
        (since_the_start, np.float64(XS), np.float64(XS) + 1.7e9),
        (in_whole_seconds, np.float64(9 * XS), np.float64(9 * XS) + 1.7e9),
        (as_floats, np.int64([1, 2, 3]), np.int64([1, 2, 3]) * 10**10),
        (lambda w, t: loss(w, XS, scale=t % 7), 0.5, 1.7e9 + 0.5),
        (with_a_factor_by_the_type, XS, XS + 1),
    ],
)
def test_later_numbers_lose_nothing_that_numpy_keeps(f, first, later, kernel_calls):
    fast = accelerated(f, W, first)
    for numbers in first, later:
        assert_same(fast, f, W, numbers)
    assert_same(under_jit(fast), f, W, later)
    assert len(kernel_calls) == 3


def test_a_variable_keeps_its_float64_where_no_gradient_is_taken(kernel_calls):
    def centred(w):
        return loss(w - w[0], XS)

    late = np.float64(W) + 1.7e9
    np.testing.assert_allclose(accelerated(centred, W)(late), centred(late), rtol=2e-5)
    assert not kernel_calls
    accelerated(loss, W, XS)(np.float64(W), jnp.array(XS))
    assert kernel_calls


def test_other_indices_need_no_kernel(race, kernel_calls):
    def gathered(w, indices):
        return loss(w[indices], XS)

    fast = accelerated(gathered, W, np.array([0, 2, 1]))
    assert_same(fast, gathered, W, np.array([-1, 1, 1]))
    assert (len(kernel_calls), race.count) == (1, 1)


def test_a_number_that_changes_at_each_call_is_not_compiled_at_each(race, kernel_calls):
    def annealed(w):
        return loss(w, XS, scale=settings.scale)

    settings = SimpleNamespace(scale=2.0)
    fast = accelerated(annealed, W)
    for settings.scale in 2.0, 3.0, 4.0, 5.0:
        assert_same(fast, annealed, W)
    assert (race.count, len(kernel_calls)) == (2, 2)
    assert_same(fast, annealed, W)
    assert (race.count, len(kernel_calls)) == (3, 3)


def test_a_jitted_function_keeps_its_static_arguments(race):
    jitted = jax.jit(lambda w, xs, rows, shift: loss(w, xs[:rows] + shift), static_argnames="rows")
    fast = accelerated(jitted, W, XS, 2, 1)
    assert_same(fast, jitted, W, XS, 2, 3)
    assert race.count == 1
    assert_same(pickle.loads(pickle.dumps(fast)), jitted, W, XS, rows=3, shift=0)
    assert "@gradmark_" in fast.lower(W, XS, 2, 1).as_text()


def test_it_has_the_signature_and_can_be_copied(kernel_calls):
    fast = accelerated(loss, W, XS)
    assert (fast.__name__, fast.__doc__) == ("loss", "A sum of sines.")
    assert inspect.signature(fast) == inspect.signature(loss)
    for other in pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast):
        assert_same(other, loss, W, XS)
    assert len(kernel_calls) == 2
    with pytest.raises((TypeError, ValueError), match="ncompatible shapes"):
        fast(jnp.ones(2), jnp.array(XS))


def printing(w):
    jax.debug.print("seen")
    return loss(w, XS)


@jax.custom_vjp
def logged(w):
    return w


logged.defvjp(lambda w: (w, None), lambda _, g: (jax.debug.print("seen") or g,))


def printing_in_a_rule(w):
    return loss(logged(w), XS)


@pytest.mark.parametrize("f", [printing, printing_in_a_rule])
def test_an_effect_is_not_lost_nor_caused(f, capsys):
    left = gradmark.accelerate(f, W)
    assert not left.report.accelerated
    assert "which has an effect (at test_accelerated_jax_calls.py:" in left.report.reason
    jax.grad(left)(W)
    jax.effects_barrier()
    assert capsys.readouterr().out == "seen\n"


def test_a_function_with_an_effect_in_python_is_accelerated_under_jit_alone(kernel_calls):
    calls = []

    def counting(w, xs):
        calls.append("called")
        return loss(w, xs)

    fast = accelerated(counting, W, XS)
    assert "outside jit" in fast.report.reason
    assert not calls
    assert_same(fast, loss, W, XS)
    assert (len(calls), len(kernel_calls)) == (1, 0)
    assert_same(jax.jit(fast), loss, W, XS)
    assert (len(calls), len(kernel_calls)) == (2, 1)


def test_a_function_that_stores_its_results_is_left():
    history = []

    def storing(w):
        history.append(loss(w, XS))
        return history[-1]

    def changing(params):
        params["w"] = params["w"] * 2
        return loss(params["w"], XS)

    assert "history" in gradmark.accelerate(storing, W).report.reason
    assert not history
    assert "changes its arguments" in gradmark.accelerate(changing, {"w": W}).report.reason


def test_a_function_that_is_not_a_loss_is_left():
    assert "scalar" in gradmark.accelerate(partial(jnp.multiply, 2), jnp.array(W)).report.reason


def test_jax_keeps_an_unknown_operation_and_the_loop_around_it_is_compiled(kernel_calls):
    def filtered(w, xs):
        spectrum = jnp.abs(jnp.fft.rfft(xs * w[0]))
        return jax.lax.scan(lambda s, x: (jnp.tanh(w[1] * s + x), s), 0.0, spectrum)[1].sum()

    xs = jnp.sin(jnp.arange(400.0))
    fast = accelerated(filtered, W, xs)
    assert "fft" in fast.report.reason
    assert_same(fast, filtered, W, xs)
    assert kernel_calls


def test_an_equinox_model_may_be_the_function(kernel_calls):
    eqx = pytest.importorskip("equinox")
    model = eqx.nn.MLP(3, "scalar", 4, 1, jnp.tanh, key=jax.random.key(0))
    fast = accelerated(model, jnp.array(W))
    ours, theirs = (eqx.filter_grad(lambda m: m(jnp.array(W)))(it) for it in (fast, model))
    assert kernel_calls
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-5, atol=1e-6)


def test_a_tree_that_is_new_at_each_call_is_traced_only_so_often(kernel_calls, monkeypatch):
    monkeypatch.setattr(eager, "MAX_TRACES", 2)

    def named(w, data):
        return loss(w, *data.values())

    fast = accelerated(named, W, {"a": XS})
    for name in "abc":
        assert_same(fast, named, W, {name: XS})
    assert len(kernel_calls) == 2


def test_a_flax_model_is_read_at_each_call_and_its_statistics_are_updated(kernel_calls):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it may lag behind JAX

    def normalised(model, xs):
        return jnp.sum(jnp.sin(model(xs)))

    model, xs = nnx.BatchNorm(3, rngs=nnx.Rngs(0)), jnp.array(XS)
    model.eval()
    fast = accelerated(normalised, model, xs)
    model.scale[...] = jnp.array(W)
    ours, theirs = (nnx.grad(f)(model, xs)["scale"][...] for f in (fast, normalised))
    np.testing.assert_allclose(ours, theirs, rtol=2e-5)
    assert len(kernel_calls) == 1
    model.train()
    fast(model, xs)
    np.testing.assert_allclose(model.mean[...], 0.01 * XS.mean(0), rtol=1e-4)
