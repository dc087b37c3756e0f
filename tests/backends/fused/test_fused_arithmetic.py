"""A generated kernel computes what its framework does, at awkward numbers too, or refuses."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generated import by_jax, value_and_grad, values
from jax import lax

from gradmark import UnsupportedError
from gradmark.backends.numpy import xp as numpy_xp

BOTH = pytest.mark.parametrize("written_in", ["xp", "jax"])
FLOATS = [0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.0, 2.5, -7.0, 300.0, -1e10, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, -3, 7, 100, 127, -128]


def pairs(numbers, dtype):
    return np.array([*itertools.product(numbers, repeat=2)]).astype(dtype).T.copy()


def assert_as_the_framework(expressions, a, b, written_in, dtype="float64"):
    """An expression of `xp` is held to NumPy."""
    names = {"jnp": jnp, "lax": lax, "np": np}
    functions = [eval(f"lambda xp, a, b: {each}", names) for each in expressions]
    found = values(functions, a, b, dtype=dtype, written_in=written_in)
    for expression, function, ours in zip(expressions, functions, found, strict=True):
        with np.errstate(all="ignore"), jax.enable_x64(dtype == "float64"):
            if written_in == "jax":
                wanted = function(jnp, jnp.asarray(a), jnp.asarray(b))
            else:
                wanted = function(numpy_xp.make(dtype), a, b)
        wanted, tolerance = np.asarray(wanted).astype(dtype), 8 * np.finfo(dtype).eps
        np.testing.assert_allclose(ours, wanted, rtol=tolerance, err_msg=expression)


@BOTH
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_at_zero_infinity_and_nan(written_in, dtype):
    expressions = [
        *("a % b", "a // b", "a % 0.1", "a // 0.1", "a**b", "a**-3", "a**0", "xp.sign(a)"),
        *("xp.maximum(a, b)", "xp.minimum(a, b)", "xp.clip(a, b, 1.0)", "xp.round(a)"),
        *("xp.logaddexp(a, b) + 9", "xp.log2(a)", "xp.arctan2(a, b)", "xp.isfinite(a)", "a >= b"),
        *("xp.argmax(xp.stack([a, b]), axis=0)", "xp.min(xp.stack([a, b]), axis=0)"),
    ]
    assert_as_the_framework(expressions, *pairs(FLOATS, dtype), written_in, dtype)


@BOTH
@pytest.mark.parametrize("kind", ["int8", "uint8", "int32"])
def test_integers_wrap_and_divide(written_in, kind):
    expressions = [
        *("a + b", "a - b", "a * b * 100", "-a", "abs(a)", "a // b", "a % b", "a**5", "a < b - 1"),
        *(
            "xp.sum(a)",
            "xp.round(100 * xp.mean(a))",
            "xp.sign(a)",
            "a.astype(np.int8)",
            "a.astype(np.uint16)",
        ),
        *("(a > 0) + (b > 0)", "a @ b"),
    ]
    found = pairs(INTEGERS, kind)
    assert_as_the_framework(expressions, *found, written_in, "float64")


def test_jaxs_casts_saturate():
    kinds = "uint8 int8 int16 uint32 int32 int64 bool float32".split()
    expressions = [f"a.astype('{kind}')" for kind in kinds] + ["lax.round(a)", "lax.rem(a, b)"]
    assert_as_the_framework(expressions, *pairs(FLOATS, "float64"), "jax")


@pytest.mark.parametrize(("dtype", "whole"), [("float32", "int32"), ("float64", "int64")])
def test_jaxs_casts_of_bits(dtype, whole):
    cut = f"lax.bitcast_convert_type(lax.bitcast_convert_type(A, '{whole}') & -4096, '{dtype}')"
    expressions = [f"a - {cut.replace('A', 'a')}", cut.replace("A", "a[2]")]
    assert_as_the_framework(expressions, *pairs(FLOATS[2:-3], dtype), "jax", dtype)


def test_casts_of_xp_cut_and_round():
    x = np.array([0.1, -2.7, 3.9, 16_777_217.0, 0.0])
    expressions = [f"xp.astype(a, xp.{kind})" for kind in ("int32", "int64", "bool", "float32")]
    assert_as_the_framework([*expressions, "xp.astype(a, xp.float32) + 1 - b"], x, x, "xp")


def test_a_cast_to_float64_widens_a_float32_kernel():
    def small(xp, x):
        return (xp.astype(x, xp.float64) + 1e-10) - x

    [found] = values([small], np.ones(5, np.float32), dtype="float32")
    np.testing.assert_allclose(found, 1e-10, rtol=1e-5)


@BOTH
def test_a_cast_to_half_precision_is_refused(written_in):
    with pytest.raises(UnsupportedError, match="float16"):
        values([lambda xp, x: x.astype(np.float16) * x], np.ones(5), written_in=written_in)


@BOTH
def test_a_negative_power_does_not_overflow_on_the_way(written_in):
    r = np.array([0.02, 1, 1e7], np.float32)
    _, gradient = value_and_grad(
        lambda xp, r: xp.sum(r**-12 - r**-6), r, dtype="float32", written_in=written_in
    )
    exact = -12 * r.astype(float) ** -13 + 6 * r.astype(float) ** -7
    np.testing.assert_allclose(gradient, exact, rtol=1e-5, atol=1e-38)


def test_the_slopes_of_a_remainder():
    _, gradient = value_and_grad(lambda xp, x: xp.sum(x[0] % x[1]), np.array([[1, -7], [0.1, 2]]))
    assert gradient.tolist() == [[1, 1], [-9, 4]]  # 0.1 is a little over a tenth


@BOTH
def test_an_array_tells_its_real_dtype(written_in):
    def loss(xp, p):
        return xp.sum(xp.log(1 - xp.clip(p, 0, 1 - float(np.finfo((2 * p).dtype).eps))))

    p = np.array([1.0, 0.5], np.float32)
    value, gradient = value_and_grad(loss, p, dtype="float32", written_in=written_in)
    assert value == pytest.approx(-24 * np.log(2)) and gradient.tolist() == [0, -2]


def test_jaxs_modes_for_an_index_out_of_range():
    expressions = [
        "jnp.take(a, b)",
        "jnp.take(a, b, mode='fill', fill_value=0.5)",
        "jnp.take(a, b, mode='clip')",
        "jnp.take(a, b, mode='wrap')",
        "jnp.take(a.astype(int), b, mode='fill', fill_value=0)",
        "jnp.take(a.astype(np.int8), b)",
        "jnp.take(a > 3, b)",
        "a.at[b].get(mode='fill', fill_value=np.nan)",
        "jnp.take_along_axis(a, b, axis=0)",
        "lax.dynamic_slice(a, [b[1]], [2])",
    ]
    a, b = np.arange(3.0, 9.0), np.array([1, 9, -1, -7, 6, 0])
    assert_as_the_framework(expressions, a, b, "jax")

    def loss(xp, a, b):
        filled = jnp.take(a, b, mode="fill", fill_value=2.0)
        return jnp.sum(filled * jnp.take(a, b, mode="clip"))

    np.testing.assert_allclose(
        value_and_grad(loss, a, b, written_in="jax")[1], by_jax(loss, a, b)[1]
    )


def test_digamma_has_no_value_at_a_negative_integer():
    [found] = values([lambda xp, x: xp.digamma(x)], np.array([-3.0, 1.0]))
    np.testing.assert_allclose(found, [np.nan, -np.euler_gamma])


def test_an_infinite_term_near_the_end_of_a_sum_stays_infinite():
    logs = np.zeros(65)
    logs[-1] = -np.inf
    assert values([lambda xp, w, logs: xp.exp(xp.sum(w * logs))], np.ones(65), logs) == [0]


NEWER = {
    "fma": lambda x: lax.fma(x, x, -(x * 0 + 1)),
    "fmuladd": lambda x: lax.fmuladd(x, x, x),
    "one_minus_square": lambda x: lax.one_minus_square(x),
}


@pytest.mark.parametrize(
    "function",
    [
        *(jnp.log2, jnp.log10, jnp.exp2, jnp.arccos, jnp.sinc, jax.scipy.special.ndtr),
        *(
            pytest.param(each, marks=pytest.mark.skipif(name not in dir(lax), reason="older JAX"))
            for name, each in NEWER.items()
        ),
    ],
)
def test_what_differs_between_versions_of_jax(function):
    def loss(xp, x):
        return jnp.sum(function(x))

    x = np.linspace(0.1, 0.9, 9)
    compare = partial(np.testing.assert_allclose, rtol=1e-12)
    for pair in zip(value_and_grad(loss, x, written_in="jax"), by_jax(loss, x), strict=True):
        compare(*pair)
