"""Kernels for the parts of a JAX function around the operations that JAX keeps."""

import re

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402

import gradmark  # noqa: E402
from gradmark.acceleration import racing  # noqa: E402
from gradmark.acceleration.jax.regions import Kernels, Route, Split  # noqa: E402


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def smoothed(rate, xs):
    return jax.lax.scan(lambda h, x: (jnp.tanh(rate * h + x),) * 2, jnp.zeros_like(xs[0]), xs)[1]


def filtered(xs):
    return jnp.fft.irfft(jnp.fft.rfft(xs) ** 2, len(xs)) / len(xs)


def around_an_fft(rate, xs):
    return [jnp.mean(smoothed(rate, filtered(smoothed(rate, xs))) ** 2)]


def split_of(f, *arrays, variables=1):
    return Split(jax.make_jaxpr(f)(*arrays), variables)


def staged(f, *arrays, variables=1, kernels=None):
    def retrace(shapes):
        pairs = zip(shapes, arrays, strict=True)
        return jax.make_jaxpr(f)(*(jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in pairs))

    split = split_of(f, *arrays, variables=variables)
    return split.compiled(kernels or Kernels(), arrays, retrace if kernels else None)


def assert_same(made, f, *arrays, kernels, variables=1):
    def with_aux(*arrays):
        value, *aux = f(*arrays)
        return value, aux

    own = jax.value_and_grad(with_aux, tuple(range(variables)), has_aux=True)
    traced = jax.jit(lambda *arrays: made(*arrays)).trace(*arrays)
    assert str(traced.jaxpr).count("ffi_call") == kernels
    results = traced.lower().compile()(*arrays)
    for ours, theirs in zip(results, jax.tree.leaves(jax.jit(own)(*arrays)), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=1e-6, equal_nan=False)


def test_regions_around_an_fft_serve_other_lengths_too():
    kernels, rate = Kernels(), np.float32(0.5)
    first = staged(around_an_fft, rate, normal(100), kernels=kernels)
    assert [part.what for part in first.parts] == ["arithmetic with 1 loop"] * 2
    assert re.match(r"JAX keeps fft \(at test_jax_regions.py:\d+: return jnp.fft", first.reason)
    assert_same(first, around_an_fft, rate, normal(100), kernels=3)

    second = staged(around_an_fft, rate, normal(131), kernels=kernels)
    assert second.key == first.key
    assert_same(second, around_an_fft, rate, normal(131), kernels=3)


def test_a_region_follows_a_length_that_none_of_its_inputs_has():
    def loss(rate, xs):
        spectrum = jnp.fft.irfft(jnp.fft.rfft(xs), 80)
        return [jnp.sum(smoothed(rate, spectrum)) / len(xs)]

    kernels, rate = Kernels(), np.float32(0.5)
    for xs in normal(100), normal(120):
        made = staged(loss, rate, xs, kernels=kernels)
        assert_same(made, loss, rate, xs, kernels=1)


def test_a_region_that_loses_its_race_is_left_and_the_other_is_not(race, monkeypatch):
    times = iter([(1.0, 2.0), (2.0, 1.0)])
    monkeypatch.setattr(racing, "race", lambda own, new: next(times))
    arrays = np.float32(0.5), normal(100)
    for _ in range(2):  # the second time, the verdicts are read from the disk
        made = staged(around_an_fft, *arrays)
        assert "JAX is as fast as the kernel of one region (at test_jax_regions" in made.reason
    assert_same(made, around_an_fft, *arrays, kernels=1)


def test_what_only_an_auxiliary_output_reads_gets_no_cotangent():
    def loss(rate, zeros, xs):
        states = smoothed(rate, xs)
        kept_root = jnp.sqrt(filtered(zeros))  # its slope is infinite
        own_root = jnp.sqrt(states - states)
        value = jnp.sum(smoothed(rate, filtered(states)))
        return [value, value + kept_root.sum(), filtered(own_root), jnp.argmax(states)]

    arrays = np.float32(0.5), np.zeros(8, np.float32), normal(100)
    assert_same(staged(loss, *arrays, variables=2), loss, *arrays, kernels=3, variables=2)


def test_a_callback_on_what_a_region_makes_of_the_data_needs_no_derivative():
    def loss(rate, xs):
        both = smoothed(jnp.stack([0.5, rate]), jnp.stack([xs, xs], 1))
        of_data = jnp.cos(xs)
        ranked = jax.pure_callback(np.sort, of_data, of_data)
        return [jnp.sum(filtered(both[:, 1] * of_data) * ranked)]

    arrays = np.float32(0.5), normal(100)
    assert_same(staged(loss, *arrays), loss, *arrays, kernels=2)


def test_random_numbers_jitted_helpers_and_mixed_floats():
    weights = normal(100, seed=1)

    @jax.jit
    def noisy(scale, key):
        return smoothed(0.5, weights + scale * jax.random.normal(key, (100,), jnp.float32))

    def loss(scale, key):
        one, other = jax.random.split(key)
        return [jnp.sum(noisy(scale, one).astype(jnp.float64) * noisy(2 * scale, other))]

    arrays = np.float32(0.5), jax.random.PRNGKey(0)
    with jax.enable_x64(True):
        made = staged(loss, *arrays)
        assert made.reason.startswith("JAX keeps random numbers")
        assert_same(made, loss, *arrays, kernels=1)


def test_a_scan_that_draws_random_numbers_is_kept_and_the_reason_says_so():
    def loss(rate, key):
        def step(h, key):
            return rate * h + jax.random.normal(key), None

        return [jax.lax.scan(step, 0.0, jax.random.split(key, 100))[0]]

    split = split_of(loss, np.float32(0.5), jax.random.PRNGKey(0))
    assert split.routes == ()
    assert split.reason.startswith("JAX keeps a scan that holds random numbers (at ")
    assert "return rate * h + jax.random.normal(key)" in split.reason


@pytest.mark.parametrize("backward", [lambda g: jnp.clip(g, -0.01, 0.01), lambda g: g + 1])
@pytest.mark.parametrize("is_in_a_scan", [False, True])
def test_a_rule_that_is_not_linear_gets_the_callers_cotangent(backward, is_in_a_scan):
    ruled = jax.custom_vjp(lambda x: x)
    ruled.defvjp(lambda x: (x, None), lambda _, g: (backward(g),))

    def loss(rate, xs):
        rate = jax.lax.map(ruled, rate[None])[0] if is_in_a_scan else ruled(rate)
        return jnp.mean(smoothed(rate, xs) ** 2)

    arguments = jnp.float32(0.5), normal(100)
    left = gradmark.accelerate(loss, *arguments)
    ours, theirs = (jax.vjp(jax.jit(f), *arguments)[1](jnp.float32(100)) for f in (left, loss))
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-5)
    assert left.report.reason.startswith("the compiler does not take the custom rule of")


def attention(w, x):
    q = (x @ w).reshape(4, 64, 16)
    return [jnp.sum(jax.nn.softmax(q @ q.mT) @ q)]


def convolution(w, x):
    return [jnp.sum(jnp.tanh(jax.lax.conv(x[None], w[:, :, None], (1,), "SAME")))]


@pytest.mark.parametrize(
    ("f", "side", "routes", "kept"),
    [
        (lambda w, x: [jnp.sum(smoothed(w[0], x @ w))], 4, (Route.WHOLE,), None),
        (
            lambda w, x: [jnp.sum(smoothed(w[0], x @ w))],
            40,
            (Route.WHOLE, Route.REGIONS),
            "a large",
        ),
        (lambda w, x: [jnp.sum(jnp.tanh(x @ w))], 512, (), "a large matrix product"),
        (attention, 64, (), "a large matrix product"),
        (convolution, 64, (), "a convolution"),
    ],
)
def test_what_is_tried_depends_on_how_much_is_kept(f, side, routes, kept):
    split = split_of(f, normal(side, side), normal(side, side))
    assert split.routes == routes
    assert split.reason.startswith(f"JAX keeps {kept}") if kept else split.reason is None


def test_an_accelerated_function_with_regions_is_the_same_function():
    def loss(rate, xs, key):
        noisy = smoothed(rate, xs) + jax.random.normal(key, xs.shape, xs.dtype)
        return jnp.mean(smoothed(rate, noisy) ** 2), noisy

    arguments = jnp.float32(0.5), normal(100), jax.random.key(0)
    fast = gradmark.accelerate(loss, *arguments, has_aux=True)
    assert fast.report.accelerated
    assert fast.report.reason.startswith("JAX keeps random numbers (at test_jax_regions.py")

    def derivatives(f):
        slope = jax.grad(f, has_aux=True)
        return jax.jit(lambda *given: [slope(*given), jax.grad(slope, has_aux=True)(*given)])

    other = jnp.float32(0.7), normal(130, seed=1), jax.random.key(1)
    assert "gradmark_" in derivatives(fast).lower(*other).as_text()
    found, expected = derivatives(fast)(*other), derivatives(loss)(*other)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=1e-6)
