"""The backend enzyme-reverse. Expected values are closed forms, or JAX's own derivatives."""

import inspect
from importlib import import_module

import numpy as np
import pytest

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import suite
from gradmark.backends.conformance.cases import CASES
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.second_order import PRODUCTS
from gradmark.backends.settings import Settings
from gradmark.diagnostics.diagnostic import diagnostic_of

pytestmark = pytest.mark.slow

X = np.array([0.3, 0.5, 0.7])
TINY = {
    "trimap": (["Y"], {"n": 30, "data": "swiss-roll"}),
    "gemm": (["W"], {"m": 4, "k": 5, "n": 3}),
    "contraction": (["W"], {"k": 4, "l": 5}),
    "embedding": (["table"], {"vocab": 7, "width": 3, "batch": 4}),
    "kalman": (["transition", "log_process", "log_noise"], {"steps": 6}),
    "hmm": (["initial", "transition", "means", "log_scales"], {"steps": 6}),
    "ode": (["start"], {"n": 5, "steps": 10}),
}


def enzyme(dtype="float64"):
    return load_adapter(Settings(BACKENDS["enzyme-reverse"], dtype))


def gradient(adapter, f, x=X):
    _, [found] = adapter.gradient(lambda variables, _: f(*variables).sum())((adapter.put(x),), ())()
    return np.asarray(found)


def with_reverse_rule(f, rule):
    import jax

    ruled = jax.custom_vjp(f)
    ruled.defvjp(lambda x: (f(x), x), lambda x, cotangent: (rule(x, cotangent),))
    return ruled


def tripled_sine():
    """Its rule says three times the true slope."""
    import jax

    ruled = jax.custom_jvp(lambda x: jax.numpy.sin(x))
    ruled.defjvp(lambda x, dx: (ruled(*x), 3 * jax.numpy.cos(*x) * dx[0]))
    return ruled


def compare_with_jax(adapter, name):
    import jax

    module, (wrt, size) = import_module(f"gradmark.problems.{name}"), TINY[name]
    f, made = (
        getattr(module, name).definition.function,
        module.inputs(np.random.default_rng(0), **size),
    )
    inputs = {key: made[key] for key in list(inspect.signature(f).parameters)[1:]}
    arrays = {key: adapter.put(it) for key, it in inputs.items() if isinstance(it, np.ndarray)}

    def objective(variables, constants):
        return f(adapter.xp, **(inputs | constants | dict(zip(wrt, variables, strict=True))))

    arguments = tuple(arrays.pop(key) for key in wrt), arrays
    got = adapter.gradient(objective)(*arguments)()
    want = jax.jit(jax.value_and_grad(objective))(*arguments)
    for pair in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-12, err_msg=name)


def seven_problems():
    adapter = enzyme()
    for name in TINY:
        compare_with_jax(adapter, name)


def test_the_seven_problems_have_jaxs_gradients(peer):
    peer("enzyme").call(seven_problems)


def without_jaxs_rule_for_the_sine():
    import jax
    from jax._src.interpreters import ad

    adapter, sin = enzyme(), jax.lax.sin
    del ad.primitive_jvps[jax.lax.sin_p]
    ad.primitive_linearizations.pop(jax.lax.sin_p, None)
    with pytest.raises(NotImplementedError):
        jax.grad(sin)(0.5)

    np.testing.assert_allclose(gradient(adapter, sin), np.cos(X))
    np.testing.assert_allclose(adapter.xp.grad(lambda x: sin(x).sum())(X), np.cos(X))
    rows = adapter.batch(adapter.vjp(lambda x: sin(*x), (X,))[1])(np.eye(3))
    np.testing.assert_allclose(rows[0], np.diag(np.cos(X)))
    for product in PRODUCTS.values():
        _, [found] = product(adapter, lambda x: sin(*x).sum(), (X,), (2 * X,))
        np.testing.assert_allclose(found, -2 * X * np.sin(X))


def test_it_is_enzyme_that_differentiates_in_every_operator(peer):
    peer("enzyme").call(without_jaxs_rule_for_the_sine)


def stops_and_rules():
    import jax
    import jax.numpy as jnp
    from enzyme_ad.jax import enzyme_jax_ir
    from jax.lax import stop_gradient

    def in_a_loop(f):
        return lambda x: jax.lax.scan(lambda total, _: (total + f(x), None), 0 * x, length=6)[0] / 6

    def stopped(x):
        return x * stop_gradient(x)

    masked = with_reverse_rule(jnp.floor, lambda x, cotangent: jnp.where(x > 0.4, cotangent, 0))
    adapter = enzyme()
    for f, slope in [
        (stopped, X),
        (enzyme_jax_ir()(stopped), X),
        (in_a_loop(lambda x: stopped(x) + tripled_sine()(x)), X + 3 * np.cos(X)),
        (in_a_loop(masked), [0, 1, 1]),
        (lambda x: x * stop_gradient(jnp.linalg.eigvalsh(jnp.diag(x))), X),
        (lambda x: jax.nn.relu(x - 0.5), [0, 0, 1]),
        (lambda x: jnp.logaddexp(x, x - jnp.inf), [1, 1, 1]),
    ]:
        np.testing.assert_allclose(gradient(adapter, f), slope)

    def curved(x):
        return jnp.sum(x[0] * stopped(*x) + jax.nn.softplus(*x))

    sigmoid = 1 / (1 + np.exp(-X))
    for product in PRODUCTS.values():
        _, [found] = product(adapter, curved, (X,), (np.ones(3),))
        np.testing.assert_allclose(found, 2 * X + sigmoid * (1 - sigmoid))


def test_stops_and_custom_rules_are_kept(peer):
    peer("enzyme").call(stops_and_rules)


def refusals():
    import jax
    import jax.numpy as jnp

    adapter, found = enzyme(), []
    for f in [
        with_reverse_rule(jnp.sin, lambda x, cotangent: jnp.clip(cotangent, -0.1, 0.1)),
        with_reverse_rule(jnp.sin, lambda x, cotangent: cotangent + x),
        adapter.xp.grad(lambda x: tripled_sine()(x).sum()),
        lambda x: jnp.linalg.eigvalsh(jnp.diag(x)),
        lambda x: jax.scipy.special.digamma(x),
        lambda x: jax.lax.while_loop(lambda y: y.sum() < 9, lambda y: y + x, x),
        lambda x: jax.debug.print("{}", x) or x,
    ]:
        with pytest.raises(UnsupportedError) as caught:
            gradient(adapter, f)
        assert __file__ in dict(caught.value.frames)
        found.append(diagnostic_of(caught.value).code)
    return found


def test_what_enzyme_cannot_do_is_refused_with_its_line(peer):
    assert peer("enzyme").call(refusals) == [
        "enzyme-rule-not-linear",
        "enzyme-rule-not-linear",
        "enzyme-rule-order",
        "enzyme-has-no-derivative",
        "enzyme-has-wrong-derivative",
        "enzyme-reverses-while-loop",
        "enzyme-callback",
    ]


def substitutes():
    import jax
    import jax.numpy as jnp
    from jax.lax.linalg import triangular_solve

    def factors(a):
        """The matrix is too large to be unrolled."""
        lower = jnp.linalg.cholesky(a @ a.T)
        solved = triangular_solve(lower, a, lower=True) + triangular_solve(
            a, lower, left_side=True, transpose_a=True, unit_diagonal=True
        )
        return jnp.sin(solved + jax.scipy.linalg.lu_factor(a)[0])

    def running(a):
        return (
            jnp.sin(jax.lax.cummax(a) + jax.lax.cumlogsumexp(a, 1, True)) + jax.lax.top_k(a, 1)[0]
        )

    adapter, matrix = enzyme(), np.random.default_rng(0).normal(size=(9, 9))
    for f in (factors, running):
        want = jax.jit(jax.grad(lambda a, f=f: f(a).sum()))(matrix)
        np.testing.assert_allclose(gradient(adapter, f, matrix), want, rtol=1e-7, atol=1e-9)


def test_substitutes_have_the_derivatives_of_what_they_stand_for(peer):
    peer("enzyme").call(substitutes)


def zeros_and_ties():
    import jax.numpy as jnp

    adapter, with_zeros = enzyme(), np.array([[2.0, 0.0, 3.0], [0.0, 5.0, 0.0]])
    for f, slope in [
        (lambda a: a.prod(1), [[0, 6, 0], [0, 0, 0]]),
        (lambda a: a[:, 0] * a[:, 1] * a[:, 2], [[0, 6, 0], [0, 0, 0]]),
        (lambda a: (a + 1).prod() * a[:0].prod(), 72 / (with_zeros + 1)),
    ]:
        np.testing.assert_allclose(gradient(adapter, f, with_zeros), slope)
    for pick in (jnp.maximum, jnp.minimum):
        slopes = gradient(adapter, lambda x, pick=pick: pick(pick(x[0], x[1]), x[2]), np.ones(3))
        assert slopes.sum() == 1


def test_products_are_right_at_zeros_and_pairwise_extremes_at_ties(peer):
    peer("enzyme").call(zeros_and_ties)


def conformance_in_float32():
    """The cases that Enzyme alone gets wrong, lacks or aborts on."""
    subjects = "tan arctanh arccosh cumprod sort linalg.solve linalg.det custom_vjp".split()
    cases = [it for it in CASES if it.subject in subjects or "::2" in it.expression]
    adapter = enzyme("float32")

    def looped(x):
        return adapter.xp.scan(lambda y, _: (y * x, None), x, length=6)[0]

    np.testing.assert_allclose(gradient(adapter, looped, np.float32(X)), 7 * X**6, rtol=1e-5)
    return {(it.status, it.reason) for it in suite.run(adapter, cases)}


def test_float32_conforms_where_enzyme_needs_help(peer):
    assert peer("enzyme").call(conformance_in_float32) == {("ok", "")}


def with_aux():
    import jax.numpy as jnp

    def objective(variables, _):
        [x] = variables
        return jnp.sum(x * x), {"best": jnp.argmax(x), "sizes": jnp.linalg.eigvalsh(jnp.diag(x))}

    value, [slope], aux = enzyme().gradient_with_aux(objective)((X,), ())()
    np.testing.assert_allclose([value, *slope], [X @ X, *(2 * X)])
    np.testing.assert_allclose([aux["best"], *aux["sizes"]], [2, *X])


def test_an_aux_is_computed_and_needs_no_derivative(peer):
    peer("enzyme").call(with_aux)


def profiled_lines():
    import jax.numpy as jnp

    def objective(variables, _):
        return jnp.take(variables[0], jnp.argsort(variables[0])[:2]).prod()

    def locate(frames):
        return next((frame for frame in frames if frame[0] == __file__), None)

    adapter = load_adapter(Settings(BACKENDS["enzyme-reverse"], profiled=True))
    call = adapter.gradient(objective)((X,), ())
    adapter.wait(call())
    spans = adapter.profile(lambda: lambda: adapter.wait(call()), 1, locate)
    first = objective.__code__.co_firstlineno
    return {(span.frame[1] - first, span.phase) for span in spans if span.frame}


def test_a_profile_has_the_users_lines_and_claims_no_pass(peer):
    assert (1, None) in peer("enzyme").call(profiled_lines)
