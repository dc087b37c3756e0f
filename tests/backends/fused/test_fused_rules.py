"""A generated kernel follows a custom derivative rule, or refuses it. It never drops one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from generated import by_jax, derived_file, value_and_grad
from jax.scipy import special, stats

from gradmark import UnsupportedError

BOTH = pytest.mark.parametrize("written_in", ["xp", "jax"])
ROWS = np.array([[0.0, 0.0], [0.0, 2.0], [100.0, 1.0], [0.4, -1.6], [-3.0, 0.7]])


def with_rule(xp, function, backward):
    """`backward` takes the argument and the cotangent."""

    def layer(x):
        return function(x)

    ruled = xp.custom_vjp(layer)
    ruled.defvjp(lambda x: (function(x), x), lambda x, g: (backward(x, g),))
    return ruled


def assert_as_jax(loss, *arrays, written_in="jax"):
    found, wanted = value_and_grad(loss, *arrays, written_in=written_in), by_jax(loss, *arrays)
    assert np.isfinite(wanted[1]).all()
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-13)


@BOTH
def test_a_straight_through_rule_passes_the_gradient_on(written_in):
    def loss(xp, x):
        return xp.sum((with_rule(xp, xp.round, lambda x, g: g)(x) - 0.3) ** 2)

    _, gradient = value_and_grad(loss, ROWS, written_in=written_in)
    np.testing.assert_allclose(gradient, 2 * (ROWS.round() - 0.3))


@BOTH
def test_reverse_rules_that_move_their_cotangent_about(written_in):
    def loss(xp, x):
        reversal = with_rule(xp, lambda x: x, lambda x, g: -0.5 * g)
        masked = with_rule(xp, xp.sign, lambda x, g: xp.where(xp.abs(x) <= 1, g, 0.0))
        centred = with_rule(xp, xp.tanh, lambda x, g: g - xp.mean(g, axis=0))
        swapped = with_rule(xp, xp.sin, lambda x, g: g[:, ::-1] / (1 + x * x))
        total = with_rule(xp, lambda x: xp.sum(x, axis=1), lambda x, g: g[:, None] * x)
        padded = with_rule(
            xp, lambda x: x[:, :1], lambda x, g: xp.concatenate([xp.zeros_like(g), g], axis=1)
        )
        layers = reversal, masked, centred, swapped, total, padded, xp.vmap(reversal)
        return sum(xp.sum(xp.cos(each(x) + at)) for at, each in enumerate(layers))

    assert_as_jax(loss, ROWS, written_in=written_in)


@BOTH
@pytest.mark.parametrize("backward", [lambda xp, g: xp.clip(g, -10, 10), lambda xp, g: g + 1])
def test_a_rule_that_is_not_linear_is_refused_by_name(written_in, backward):
    def loss(xp, x):
        return xp.sum(with_rule(xp, lambda x: x, lambda x, g: backward(xp, g))(x) ** 2)

    with pytest.raises(UnsupportedError, match="custom rule of layer"):
        value_and_grad(loss, ROWS, written_in=written_in)


def test_a_forward_rule_of_jaxs_keeps_a_norm_finite_at_zero():
    @jax.custom_jvp
    def norm(x):
        return jnp.sqrt(jnp.sum(x**2))

    @norm.defjvp
    def _(primals, tangents):
        length = norm(*primals)
        return length, jnp.sum(primals[0] * tangents[0]) / jnp.where(length > 0, length, 1)

    _, gradient = value_and_grad(lambda xp, x: jax.vmap(norm)(x).sum(), ROWS, written_in="jax")
    assert gradient[0].tolist() == [0, 0]
    np.testing.assert_allclose(gradient[1:], ROWS[1:] / np.hypot(*ROWS[1:].T)[:, None])


def test_jaxs_gamma_density_at_a_shape_of_one():
    def loss(xp, p, y):
        return jnp.sum(stats.gamma.logpdf(y, jnp.exp(p[0]), scale=jnp.exp(p[1])))

    y = np.array([0.2, 0.5, 0.7])
    _, gradient = value_and_grad(loss, np.zeros(2), y, written_in="jax")
    np.testing.assert_allclose(gradient, [np.sum(np.log(y) + np.euler_gamma), np.sum(y - 1)])


def test_jaxs_log_ndtr_where_its_series_meet():
    x = np.array([-20.0, 0.0, 8.0, -30.0, 1.5])
    _, gradient = value_and_grad(lambda xp, x: special.log_ndtr(x).sum(), x, written_in="jax")
    wanted = np.exp(-x * x / 2 - scipy.special.log_ndtr(x)) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(gradient, wanted, rtol=1e-7)


def test_jaxs_own_rules_and_conventions_at_their_special_points():
    functions = [
        *(jax.nn.relu, jax.nn.relu6, jax.nn.softplus, jax.nn.hard_tanh, jax.nn.elu, jnp.abs),
        lambda x: special.xlogy(x, 2.0) + special.xlog1py(x, 0.5),
        lambda x: jnp.logaddexp(x, 0.0) + jnp.hypot(x, 1.0),
        lambda x: jax.lax.clamp(0.0, x, 1.0),
        lambda x: jnp.clip(x, 0.0, 1.0),
        lambda x: jnp.max(jnp.stack([x, -x, 0 * x], axis=1), axis=1),
    ]

    def loss(xp, x):
        return sum(jnp.sum(each(x)) * 1.7**at for at, each in enumerate(functions))

    assert_as_jax(loss, np.array([0.0, 1.0, -1.0, 6.0, 0.5, -40.0]))


def test_xlogy_of_xp_has_a_slope_at_zero():
    _, gradient = value_and_grad(lambda xp, x: xp.sum(xp.xlogy(x[:, 0], x[:, 1])), ROWS[1:3])
    np.testing.assert_allclose(gradient, [[np.log(2), 0], [0, 100]])


STRAIGHT_THROUGH = """
import jax, jax.numpy as jnp

@jax.custom_vjp
def ste_round(x):
    return jnp.round(x)

ste_round.defvjp(lambda x: (jnp.round(x), None), lambda _, g: (g,))

@gradmark.problem(lambda rng: {"x": rng.uniform(0.1, 2, 50)}, wrt="x")
def loss(x):
    return jnp.sum((ste_round(x) - 0.3) ** 2) + 0.01 * jnp.sum(x**2)
"""


def test_a_surrogate_of_jaxs_is_derived_only_if_it_is_named(project):
    project.write("p.py", "import gradmark\n", STRAIGHT_THROUGH)
    done = project.bench("derive --problem p.py --out rule.py --backend jax-reverse --quick", 1)
    assert "surrogate" in done.stdout and not (project.folder / "rule.py").exists()
    rule = derived_file(project, STRAIGHT_THROUGH, "--surrogate ste_round")
    assert rule["value_and_grad"](x=np.array([100.0]))[1] == pytest.approx([201.4])
