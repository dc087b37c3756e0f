"""A translation keeps custom rules and checkpoints. Most of these rules are not the true slope."""

import against_source
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from against_source import compare, normal, translated
from torch.utils.checkpoint import checkpoint

VECTORS, ROWS = normal((3,), (3,)), normal((3,), (40, 3))
EAGER, SECOND_ORDER = ["torch", "autograd"], "reverse-over-reverse"


@pytest.fixture(scope="module")
def adapters():
    with against_source.adapters() as loaded:
        yield loaded


@jax.custom_vjp
def clipped(x, limit):
    return jnp.sin(x)


clipped.defvjp(
    lambda x, limit: (jnp.sin(x), (x, limit)),
    lambda saved, g: (jnp.clip(g * jnp.cos(saved[0]), -saved[1], saved[1]), None),
)


@jax.custom_jvp
def rounded(x):
    return jnp.round(x) + x * x


rounded.defjvp(lambda x, dx: (rounded(*x), dx[0] * rounded(*x)))


@jax.custom_jvp
def best(x, y):
    return (x * y).max(), (x * y).argmax(), x + y


@best.defjvp
def _(given, tangents):
    (x, y), (dx, dy) = given, tangents
    return best(x, y), (dx @ y, np.zeros((), jax.dtypes.float0), 2 * dy * x)


def test_a_reverse_rule_need_not_be_linear(adapters):
    def f(x, y):
        return 3 * clipped(x, 0.5) * y

    translation = compare(adapters, "jax", f, VECTORS, EAGER, ["gradient"])
    before_backward, _ = translation.source.split("def backward")
    assert "cos" not in before_backward
    assert translation.highest_order == 1  # JAX would go by the true slope of its `fwd`


def test_a_reverse_rule_that_calls_its_function_is_right_at_second_order(adapters):
    damped = jax.custom_vjp(lambda x: jnp.sin(x))
    damped.defvjp(lambda x: (damped(x), damped(2 * x)), lambda y, g: (g * y,))
    translation = compare(
        adapters, "jax", lambda x, y: damped(x) * y, VECTORS, EAGER, [SECOND_ORDER]
    )
    assert translation.highest_order == 2


def test_a_rule_is_kept_in_a_scan_and_a_vmap_with_a_closure(adapters):
    def f(w, rows):
        def step(h, row):
            return jax.vmap(clipped, (0, None))(h * w + row, abs(w[0])), rounded(h)

        return jax.lax.scan(step, w, rows)[1]

    compare(adapters, "jax", f, ROWS, EAGER)


@pytest.mark.parametrize("operator", ["gradient", "jvp", SECOND_ORDER, "forward-over-reverse"])
def test_a_forward_rule_is_kept_in_every_mode(adapters, operator):
    def f(x, y):
        top, position, both = best(x, y)
        return rounded(x) * top + both * position

    compare(adapters, "jax", f, VECTORS, EAGER, [operator])


def test_a_rule_makes_no_nan_of_an_infinity(adapters):
    def f(x, y):
        return jnp.exp(-passed_on(jnp.where(x > 0, x, jnp.inf))) * y

    passed_on = jax.custom_jvp(lambda x: x)
    passed_on.defjvp(lambda x, dx: (x[0], 2 * dx[0]))
    compare(adapters, "jax", f, VECTORS, EAGER)


def test_a_users_rule_for_one_of_jaxs_functions_is_kept(adapters):
    leaky = jax.custom_jvp(jax.nn.relu)
    leaky.defjvps(lambda dx, y, x: dx)
    compare(adapters, "jax", lambda x, y: leaky(x) * y, VECTORS, EAGER)


def test_an_iterative_solve_is_differentiated_implicitly(adapters):
    def f(x, y):
        return jax.scipy.sparse.linalg.cg(lambda v: (2 + x * x) * v + v.sum(), y, maxiter=2)[0]

    compare(adapters, "jax", f, VECTORS, EAGER)


def test_jaxs_checkpoint_stays_one(adapters):
    def f(w, rows):
        step = jax.checkpoint(lambda h, row: (jnp.tanh(h * w + row), None))
        return jax.lax.scan(step, w, rows)[0]

    assert "xp.checkpoint(" in compare(adapters, "jax", f, ROWS, EAGER).source


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit, y):
        result = x.round() * y
        ctx.save_for_backward(x, y, result)
        ctx.limit = limit
        return result

    @staticmethod
    def backward(ctx, g):
        x, y, result = ctx.saved_tensors
        return (g * y).clamp(-ctx.limit, ctx.limit), None, g * (x + result).sin()


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y, ctx.slope = x.exp(), x.cos()
        ctx.save_for_backward(y)
        return y, x.sign()

    @staticmethod
    def backward(ctx, g, other):
        return g * ctx.saved_tensors[0] + other * ctx.slope


def test_a_pytorch_function_keeps_its_backward(adapters):
    def f(x, y):
        return Clipped.apply(x[1:], 9.0, y[:2]) * x[0]

    targets = ["jax", "autograd"]
    translation = compare(adapters, "torch", f, VECTORS, targets, ["gradient", SECOND_ORDER])
    assert translation.highest_order == 2


def test_a_function_that_saves_what_it_has_made_is_right_only_at_first_order(adapters):
    def f(x, y):
        return torch.stack(Saving.apply(x * y))

    assert compare(adapters, "torch", f, VECTORS, ["jax", "autograd"]).highest_order == 1


def test_the_steps_of_a_python_loop_share_one_rule(adapters):
    def f(w, rows):
        h = w
        for row in rows:
            h = Clipped.apply(h + row, 0.3, w).tanh()
        return h

    source = compare(adapters, "torch", f, ROWS, ["jax", "autograd"]).source
    assert source.count("def backward") == 1
    assert "xp.scan(" in source


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_pytorchs_checkpoint_stays_one(adapters, use_reentrant):
    def layer(h, w):
        return Clipped.apply((h * w).tanh(), 0.3, w), h.sum()

    def f(x, y, run=lambda *given: checkpoint(*given, use_reentrant=use_reentrant)):
        h, total = run(layer, x, y)
        return run(layer, h, y * total)[0]

    # `torch.autograd.grad` cannot go through a reentrant one, so its plain form is the source.
    loss, _ = translated("torch", lambda x, y: f(x, y, lambda g, *given: g(*given)), VECTORS)
    _, translation = translated("torch", f, VECTORS)
    expected = against_source.derivative(adapters["torch"], loss, VECTORS, "gradient")
    for adapter in (adapters["jax"], adapters["autograd"]):
        found = against_source.derivative(adapter, translation.on(adapter), VECTORS, "gradient")
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected))
    assert "xp.checkpoint(" in translation.source


def test_a_users_rule_for_a_plain_function_of_jaxs_is_right_only_at_first_order(adapters):
    through = jax.custom_jvp(jnp.floor)
    through.defjvp(lambda x, dx: (jnp.floor(x[0]), dx[0]))
    assert compare(adapters, "jax", lambda x, y: through(x) * y, VECTORS, EAGER).highest_order == 1
