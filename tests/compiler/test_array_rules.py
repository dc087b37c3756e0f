"""Custom rules whose derivatives pass through updates, routines and loops."""

import jax
import numpy as np
import pytest
from array_programs import gradients, traced

from gradmark.compiler.arrays import control, routines, rules, tensors, updates
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.errors import UnsupportedError

X, COTANGENT = np.random.default_rng(0).normal(size=(2, 3, 3))
PLACES = np.array([2, 0, 2])


def with_rule(xp, backward):
    layer = xp.custom_vjp(lambda x: x)
    layer.defvjp(lambda x: (x, x), lambda x, g: (backward(xp, x, g),))
    return layer


BACKWARD = [
    lambda xp, x, g: tensors.apply("select", x > 0, g, 2 * g.T),
    lambda xp, x, g: g[PLACES] * x + xp.diagonal(g) + g[::2, ::-2].sum(),
    lambda xp, x, g: xp.scatter_add(g, PLACES, g * x) + xp.scatter_add(np.zeros((3, 3)), PLACES, g),
    lambda xp, x, g: updates.scatter_rows("set", g, PLACES, 3 * g, x[0] > -99),
    lambda xp, x, g: updates.scatter_rows("set", g, PLACES, 3 * g, np.array([True, True, False])),
    lambda xp, x, g: updates.update_slice(g, 2 * g[:2, :1], [1, 2]),
    lambda xp, x, g: routines.matrix_product(x, routines.matrix_product(g, x)),
    lambda xp, x, g: routines.triangular_solve(x, g, True, False),
    lambda xp, x, g: xp.linalg.solve(x, g) * xp.cumsum(x)[-1],
]


def test_a_reverse_rule_gives_what_its_backward_function_does():
    def loss(xp, xs):
        pairs = zip(BACKWARD, xs, strict=True)
        return [sum((with_rule(xp, backward)(x) * COTANGENT).sum() for backward, x in pairs)]

    def directly(xp, x, g):
        return [backward(xp, x, g) for backward in BACKWARD]

    [found] = gradients(loss, np.stack([X] * len(BACKWARD)))
    np.testing.assert_allclose(found, replay(traced(directly, [X, X]), [X, COTANGENT]), 1e-11)


@pytest.mark.parametrize(
    ("backward", "cause"),
    [
        (lambda xp, x, g: routines.matrix_product(g, g), "not linear"),
        (lambda xp, x, g: routines.triangular_solve(g, x, True, False), "not linear"),
        (lambda xp, x, g: xp.scan(lambda s, _: (s * s, None), g, length=2)[0], "not linear"),
        (lambda xp, x, g: xp.scatter_add(x, PLACES, g), "not in proportion"),
        (lambda xp, x, g: xp.scan(lambda s, _: (s * x, None), g, length=2)[0], "through a loop"),
    ],
)
def test_a_reverse_rule_that_cannot_be_transposed_is_refused(backward, cause):
    with pytest.raises(UnsupportedError, match=cause):
        traced(lambda xp, x: [with_rule(xp, backward)(x)], [X])


def test_a_forward_rule_may_carry_its_tangent_through_a_scan():
    def loss(xp, x):
        fixed, tangent = rules.held(x), rules.placeholder(x.shape, x.dtype)

        def body(step, states):
            value, slope = states
            return [xp.sin(value), 2 * xp.cos(value) * slope], []  # twice the true slope

        [value, slope], _ = control.scan(body, [fixed, tangent], 3)
        return [rules.from_tangents("sines", [value], [slope], {tangent: x})[0].sum()]

    with jax.enable_x64(True):
        true = jax.grad(lambda x: jax.numpy.sin(jax.numpy.sin(jax.numpy.sin(x))).sum())(X)
    np.testing.assert_allclose(gradients(loss, X)[0], 8 * np.asarray(true), 1e-12)
