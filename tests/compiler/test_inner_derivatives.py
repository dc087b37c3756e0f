"""Derivatives that are taken while tracing, in both modes and nested, against autograd's."""

from functools import partial

import autograd
import numpy as np
import pytest
import random_losses
from array_programs import compiled, traced, values

from gradmark.backends.adapter import load_adapter
from gradmark.backends.autograd import xp as autograd_xp
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators.second_order import PRODUCTS
from gradmark.backends.settings import Settings
from gradmark.compiler.errors import UnsupportedError

ADAPTER = load_adapter(Settings(BACKENDS["numba-fused"]))
ON_AUTOGRAD = autograd_xp.make("float64")
MODES = ["reverse", "forward"]
RNG = np.random.default_rng(0)
X, W, T = RNG.normal(size=(6, 3)), RNG.normal(size=(3, 3)) / 2, RNG.normal(size=(6, 3))


def assert_close(found, wanted, name=""):
    size = max(1.0, *(np.abs(each).max(initial=0) for each in wanted))
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-9 * size, err_msg=str(name))


def autograds_product(f, variables, tangents):
    def slope(*moved):
        gradients = autograd.grad(f)(moved)
        return sum(ON_AUTOGRAD.sum(g * t) for g, t in zip(gradients, tangents, strict=True))

    with np.errstate(all="ignore"):
        return [f(variables), *autograd.grad(slope, tuple(range(len(variables))))(*variables)]


def our_product(order, loss, count):
    """A function of the variables, their tangents, and the loss's other arrays."""

    def product(xp, *arrays):
        variables, tangents, rest = arrays[:count], arrays[count : 2 * count], arrays[2 * count :]
        value, lines = PRODUCTS[order](ADAPTER, lambda x: loss(xp, *x, *rest), variables, tangents)
        return [value, *lines]

    return product


@pytest.mark.filterwarnings("ignore:Output seems independent")
@pytest.mark.parametrize(
    ("seeds", "run"),
    [
        (range(15), values),
        pytest.param(range(15, 150), values, marks=pytest.mark.slow),
        pytest.param(range(12), lambda f, *it: compiled(f, it, 0)[0], marks=pytest.mark.slow),
    ],
    ids=["replayed", "more", "compiled"],
)
def test_a_random_loss_has_autograds_hessian_product_in_every_order(seeds, run):
    count, compared = len(random_losses.VARIABLES), 0
    for seed in seeds:
        arrays, loss = random_losses.random_inputs(seed, 9), random_losses.random_loss(seed)[1]
        variables, rest = tuple(arrays[:count]), arrays[count:]
        tangents = random_losses.random_inputs(seed + 1, 9)[:count]
        theirs = partial(lambda loss, rest, x: loss(ON_AUTOGRAD, *x, *rest), loss, rest)
        wanted = autograds_product(theirs, variables, tangents)
        if all(np.isfinite(each).all() for each in wanted):
            order, compared = [*PRODUCTS][seed % len(PRODUCTS)], compared + 1
            found = run(our_product(order, loss, count), *variables, *tangents, *rest)
            assert_close(found, wanted, (seed, order))
    assert compared > 0.7 * len(seeds)


def recurrent(xp, x, w):
    def step(carry, row):
        state, scale, count = carry
        following = xp.tanh(state @ w + row * scale)
        return (following, scale * 0.9, count + 1), xp.sum(state * following) * count

    (last, _, _), ys = xp.scan(step, (x[0], xp.ones(()), xp.ones(())), x, reverse=True)
    return xp.sum(last**3) + xp.sum(xp.sin(ys))


def scan_in_a_scan(xp, x, w):
    def outer(state, row):
        inner, ys = xp.scan(lambda it, column: (xp.sin(it * column + row), it), state, w)
        return inner * xp.sum(ys, axis=0), None

    return xp.sum(xp.scan(outer, x[1], x)[0] ** 2)


def vmap_of_scans(xp, x, w):
    def of_a_row(row):
        return xp.scan(lambda it, column: (xp.cos(it + row * column), None), row, w)[0]

    return xp.sum(xp.vmap(of_a_row)(x) ** 2)


def vmaps_in_a_scan(xp, x, w):
    def step(state, row):
        pairs = xp.vmap(lambda a: xp.vmap(lambda b: xp.sin(a @ b + row[0]))(state))(w)
        return pairs + state / 2, xp.max(pairs)

    return xp.sum(xp.scan(step, w * x[2], x)[1] ** 2)


def large_product(xp, x, w):
    wide = xp.sin(xp.reshape(x, (-1,))[:, None] * xp.arange(70.0))
    square = xp.cos(xp.concatenate([wide] * 4) * w[0, 0])
    return xp.mean(xp.tanh(square @ square.T / 50))


@pytest.mark.parametrize("order", PRODUCTS)
@pytest.mark.parametrize(
    "loss", [recurrent, scan_in_a_scan, vmap_of_scans, vmaps_in_a_scan, large_product]
)
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_loops_and_products_have_autograds_hessian_product(loss, order, is_compiled):
    wanted = autograds_product(lambda it: loss(ON_AUTOGRAD, *it), (X, W), (T, W.T))
    product, arrays = our_product(order, loss, 2), (X, W, T, W.T)
    found = compiled(product, arrays, 0)[0] if is_compiled else values(product, *arrays)
    assert_close(found, wanted)


@pytest.mark.parametrize("mode", MODES)
def test_a_kernel_differentiates_a_gradient_that_is_taken_in_each_step_of_a_loop(mode):
    def descended(xp, rate, x):
        slope = xp.grad(lambda it: xp.sum(rate * it * it) / 2, mode=mode)
        return [xp.sum(xp.scan(lambda it, _: (it - slope(it), None), x, length=9)[0])]

    rate, x = np.array([0.1, 0.2, 0.3]), X[0]
    [value], gradients = compiled(descended, [rate, x], 2)
    wanted = [np.sum(x * (1 - rate) ** 9), -9 * x * (1 - rate) ** 8, (1 - rate) ** 9]
    assert_close([value, *gradients], wanted)


@pytest.mark.parametrize("mode", MODES)
def test_a_variable_that_the_function_also_captures_is_a_constant_there(mode):
    [found] = values(lambda xp, x: [xp.grad(lambda it: xp.sum(it * x), mode=mode)(x)], X)
    assert_close([found], [X])


@pytest.mark.parametrize("order", PRODUCTS)
def test_softplus_has_its_curvature_at_zero(order):
    product = our_product(order, lambda xp, x: xp.sum(xp.logaddexp(0, x)), 1)
    assert_close(values(product, np.zeros(2), np.ones(2)), [np.log(4), np.full(2, 0.25)])


def test_forward_mode_goes_through_a_while_loop_and_reverse_mode_refuses_it():
    def slope(mode, xp, x):
        def power(base):
            return xp.while_loop(lambda it: it < 100, lambda it: it * base, base)

        return [xp.grad(power, mode=mode)(x)]

    assert values(partial(slope, "forward"), np.array(3.0)) == [5 * 3.0**4]
    with pytest.raises(UnsupportedError, match="while_loop"):
        values(partial(slope, "reverse"), np.array(3.0))


def tripled_slope(xp, x):
    same = xp.custom_vjp(lambda it: it)
    same.defvjp(lambda it: (it, None), lambda _, cotangent: (3 * cotangent,))
    return xp.sum(same(x))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("f", "wanted"),
    [
        (tripled_slope, np.full((3, 3), 3.0)),
        (lambda xp, a: xp.linalg.slogdet(a)[1], np.linalg.inv(W).T),
    ],
)
def test_a_rule_gives_a_first_derivative_and_is_refused_for_a_second(f, wanted, mode):
    def gradient(xp, _, a):
        return [xp.grad(partial(f, xp), mode=mode)(a)]

    assert_close(values(gradient, X, W), [wanted])
    with pytest.raises(UnsupportedError, match="second derivative"):
        traced(gradient, [X, W], variables=2)
