"""Each of JAX's transformations, of an accelerated function and of the plain one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import gradmark

W, XS = np.float32([0.3, -0.2, 0.5]), np.linspace(0, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module", autouse=True)
def without_x64():
    with jax.enable_x64(False):
        yield


def loss(w, xs):
    return jnp.sum(jnp.sin(xs * w) ** 2)


def with_aux(w, xs):
    rows = jnp.sum(jnp.sin(xs * w), 1)
    return jnp.sum(rows**2), {"rows": rows, "best": rows.argmax(), "name": "fit", "top": xs.max()}


@pytest.fixture(scope="module")
def fast(won_races):
    accelerated = gradmark.accelerate(loss, jnp.array(W), jnp.array(XS))
    assert accelerated.report.accelerated, accelerated.report
    return accelerated


@pytest.fixture(scope="module")
def fast_with_aux(won_races):
    accelerated = gradmark.accelerate(with_aux, jnp.array(W), jnp.array(XS))
    assert accelerated.report.accelerated, accelerated.report
    return accelerated


def assert_alike(ours, theirs):
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, theirs)
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-5, atol=1e-6)


def compiled_alike(transform, fast, plain, *args):
    """Gives the text of what XLA is handed."""
    lowered = jax.jit(transform(fast)).lower(*args)
    assert_alike(lowered.compile()(*args), jax.jit(transform(plain))(*args))
    return lowered.as_text()


def kernels_in(text):
    return text.count("custom_call @gradmark_")


def batch(x, size=7):
    return x + jnp.arange(size).reshape(-1, *(1 for _ in x.shape)) / 10


def descent(f):
    def steps(w, xs):
        return jax.lax.scan(lambda w, _: (w - 0.1 * jax.grad(f)(w, xs), None), w, length=3)[0]

    return steps


def summed_in_a_scan(f):
    return lambda w, xs: jax.lax.scan(lambda s, k: (s + f(k * w, xs), None), 0.0, w)[0]


BY_THE_KERNEL = {
    "value": lambda f: f,
    "value_and_grad": jax.value_and_grad,
    "jvp": lambda f: lambda w, xs: jax.jvp(lambda w: f(w, xs), (w,), (w + 1,)),
    "jacfwd": jax.jacfwd,
    "linearize": lambda f: lambda w, xs: jax.linearize(lambda w: f(w, xs), w)[1](w + 1),
    "chain_rule": lambda f: jax.grad(lambda w, xs: jnp.log(f(w**2, xs))),
    "grad_in_scan": descent,
    "grad_of_scan": lambda f: jax.grad(summed_in_a_scan(f)),
    "grad_of_cond": lambda f: jax.grad(lambda w, xs: jax.lax.cond(w[0] > 0, f, f, w, xs)),
    "checkpoint": lambda f: jax.value_and_grad(jax.checkpoint(f)),
    "vmap_of_grad": lambda f: lambda w, xs: jax.vmap(jax.grad(f), (1, None))(batch(w).T, xs),
    "grad_of_vmap": lambda f: jax.grad(
        lambda w, xs: jax.vmap(f, (None, 0))(w, batch(xs))[2:].sum()
    ),
    "grad_of_two_vmaps": lambda f: jax.grad(
        lambda w, xs: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(batch(w, 2), batch(xs, 2))[1, 0]
    ),
}
BY_THE_ORIGINAL = {
    "outside_wrt": lambda f: jax.grad(f, (0, 1)),
    "hessian": jax.hessian,
    "reverse_over_reverse": lambda f: jax.grad(lambda w, xs: jax.grad(f)(w, xs) @ w),
    "mixed_second": lambda f: jax.jacfwd(jax.grad(f), 1),
    "through_a_descent": lambda f: jax.grad(lambda w, xs: descent(f)(w, xs).sum()),
    "empty_batch": lambda f: lambda w, xs: jax.vmap(jax.grad(f), (0, None))(batch(w, 0), xs),
}


@pytest.mark.parametrize("name", BY_THE_KERNEL)
def test_a_first_derivative_runs_the_kernel_alone(fast, name):
    text = compiled_alike(BY_THE_KERNEL[name], fast, loss, W, XS)
    assert kernels_in(text)
    assert "sine" not in text


@pytest.mark.parametrize("name", BY_THE_ORIGINAL)
def test_what_a_kernel_cannot_do_is_the_originals(fast, name):
    assert not kernels_in(compiled_alike(BY_THE_ORIGINAL[name], fast, loss, W, XS))


def test_the_forward_pass_of_a_checkpoint_computes_no_gradient(fast):
    text = jax.jit(jax.value_and_grad(jax.checkpoint(fast))).lower(W, XS).as_text()
    results = [line.rpartition("->")[2] for line in text.splitlines() if kernels_in(line)]
    assert sorted(each.count("tensor") for each in results) == [1, 2]


def test_a_batch_that_loses_its_race_is_left_to_jax(fast, race):
    race.new_s = race.own_s
    transforms = (
        lambda f: lambda w, xs: jax.vmap(jax.grad(f), (0, None))(batch(w, 30), xs),
        lambda f: jax.grad(lambda w, xs: jax.vmap(f, (None, 0))(w, batch(xs, 30)).sum()),
    )
    for transform in transforms:
        assert not kernels_in(compiled_alike(transform, fast, loss, W, XS))
    assert race.count == 2


def test_unused_tangents_of_an_auxiliary_output_are_never_computed(fast_with_aux):
    def transform(f):
        def rows_and_gradient(w, xs):
            gradient, aux = jax.grad(f, has_aux=True)(w, xs)
            assert [*aux] == [*jax.grad(with_aux, has_aux=True)(w, xs)[1]]
            assert aux.pop("name") == "fit"
            return gradient, aux

        return rows_and_gradient

    text = compiled_alike(transform, fast_with_aux, with_aux, W, XS)
    assert kernels_in(text) == 1
    assert "sine" not in text


@pytest.mark.parametrize("derivative", [jax.jacrev, jax.jacfwd, jax.hessian])
def test_an_auxiliary_output_has_its_derivatives(fast_with_aux, derivative):
    def transform(f):
        return derivative(lambda w, xs: f(w, xs)[0] * f(w, xs)[1]["rows"])

    compiled_alike(transform, fast_with_aux, with_aux, W, XS)


def test_an_output_that_is_not_mapped_need_not_be_stacked(fast_with_aux):
    def transform(f):
        one = jax.vmap(lambda w, xs: (f(w, xs)[0], f(w, xs)[1]["top"]), (0, None), (0, None))
        return lambda w, xs: one(batch(w, 2), xs)

    assert kernels_in(compiled_alike(transform, fast_with_aux, with_aux, W, XS))


def test_a_reverse_rule_is_followed_and_can_be_reversed_again():
    @jax.custom_vjp
    def doubled_slope(x):
        return jnp.sin(x)

    doubled_slope.defvjp(lambda x: (doubled_slope(x), x), lambda x, g: (2 * jnp.cos(x) * g,))

    def ruled(w, xs):
        return jnp.sum(doubled_slope(xs * w) ** 2)

    accelerated = gradmark.accelerate(ruled, jnp.array(W), jnp.array(XS))
    assert kernels_in(compiled_alike(jax.grad, accelerated, ruled, W, XS))
    compiled_alike(BY_THE_ORIGINAL["reverse_over_reverse"], accelerated, ruled, W, XS)


def test_x64_may_be_switched_on_later(fast):
    with jax.enable_x64(True):
        w, xs = np.float64(W), np.float64(XS)
        assert kernels_in(compiled_alike(jax.grad, fast, loss, w, xs))
        np.testing.assert_allclose(jax.grad(fast)(w, xs), jax.grad(loss)(w, xs), rtol=1e-13)
        assert kernels_in(compiled_alike(jax.value_and_grad, fast, loss, W, xs))


def test_checkify_and_debug_nans_see_into_the_function(fast):
    xs = np.full_like(XS, np.inf)
    error, _ = checkify.checkify(fast, checkify.float_checks)(W, xs)
    assert "sin" in error.get()
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="sin"):
        fast(W, xs)


def test_an_export_has_the_original(fast):
    exported = jax.export.export(jax.jit(jax.grad(fast)), platforms=["cpu", "cuda"])(W, XS)
    assert_alike(exported.call(W, XS), jax.grad(loss)(W, XS))


def test_threads_may_meet_new_shapes_at_once(fast):
    def gradient(f, rows):
        with jax.enable_x64(False):
            return jax.jit(jax.grad(f))(W, XS[:rows]), jax.grad(f)(W, XS[:rows])

    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda rows: gradient(fast, rows), [2, 3, 2, 3])]
    assert_alike(found, 2 * [gradient(loss, 2), gradient(loss, 3)])


def test_lbfgs_finds_the_least_squares_solution():
    optax = pytest.importorskip("optax")
    xs = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    ys = np.sin(xs.sum(1))

    def squares(w):
        return jnp.sum((jnp.sum(xs * w, 1) - ys) ** 2)

    f, solver = gradmark.accelerate(squares, jnp.zeros(3)), optax.lbfgs()

    def step(_, carried):
        w, state = carried
        value, gradient = optax.value_and_grad_from_state(f)(w, state=state)
        updates, state = solver.update(gradient, state, w, value=value, grad=gradient, value_fn=f)
        return optax.apply_updates(w, updates), state

    fit = jax.jit(lambda w: jax.lax.fori_loop(0, 12, step, (w, solver.init(w)))[0]).lower(W)
    assert kernels_in(fit.as_text())
    np.testing.assert_allclose(fit.compile()(W), np.linalg.lstsq(xs, ys)[0], atol=1e-3)


ON_TWO_DEVICES = """
import gradmark, jax, jax.numpy as jnp, numpy as np
from gradmark.acceleration import racing
from jax.sharding import PartitionSpec as P

racing.race = lambda own, new: (1.0, 0.1)

def loss(w, xs, axis=None):
    total = jnp.sum(jnp.sin(xs * w))
    return jax.lax.psum(total, axis) if axis else total

w, xs = jnp.arange(3.0), jnp.linspace(0, 1, 24).reshape(2, 4, 3)
fast = gradmark.accelerate(loss, w, xs[0])
mesh = jax.sharding.Mesh(jax.devices(), ("i",))

def mapped(f, *axis):
    step = lambda w, xs: jax.lax.pmean(jax.grad(f)(w, xs, *axis), "i")
    return jax.pmap(step, "i", in_axes=(None, 0))

def sharded(f):
    return jax.jit(jax.shard_map(jax.grad(f), mesh=mesh, in_specs=(P(), P("i")), out_specs=P()))

assert "@gradmark_" in mapped(fast).lower(w, xs).as_text()
for transform in mapped, lambda f: mapped(f, "i"), sharded:
    np.testing.assert_allclose(transform(fast)(w, xs), transform(loss)(w, xs), rtol=1e-5)
"""


def test_pmap_runs_the_kernel_on_each_device_and_a_collective_is_left():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], env=environment, check=True, timeout=200)
