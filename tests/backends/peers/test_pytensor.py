"""PyTensor. Numba takes seconds for the smallest graph, so most graphs here run in Python."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import suite
from gradmark.backends.conformance.cases import CASES, Case
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.diagnostics import diagnostic_of
from gradmark.problems import contraction, embedding, gemm, hmm, kalman, ode, trimap
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

pytestmark = pytest.mark.slow


def without_numba(dtype="float64"):
    """The adapter, with PyTensor's Python linker."""
    adapter = load_adapter(Settings(BACKENDS["pytensor-reverse"], dtype))
    import pytensor

    from gradmark.backends.pytensor import compiling

    pytensor.config.mode = "FAST_COMPILE"
    mode = pytensor.compile.get_mode("FAST_COMPILE").including("stabilize")
    compiling.link = partial(pytensor.function, mode=mode, on_unused_input="ignore")
    return adapter


# Each is a way in which PyTensor differs from NumPy, or in which a graph could be cut wrongly.
TRAPS = """
    xp.sqrt(2) * a + 100 * (xp.astype(a > 0, xp.int32) * 100) / 1e4 + grid * a
    xp.roll(t, (1, 2), (0, 1))[:1] * t
    xp.diagonal(m[:, None] * p[:, :, None] * v[:, None, None], 0, 0, 1)
    xp.stable_argsort(xp.tile(rows, 9), 0) ≡ xp.argsort(xp.tile(rows, 9), stable=True)
    xp.logaddexp(0, 1000 + a) - 1000 ≡ a
    xp.logaddexp(a, xp.stop_gradient(a)) ≡ xp.logaddexp(a, held["a"])
    xp.scan(lambda c, x: (c, xp.logsumexp(x - 200) + 200), 0, a)[1] ≡ xp.logsumexp(a, axis=1)
    xp.scan(lambda c, x: (c + x @ xp.sin(v), None), 0, a)[0] ≡ xp.sum(a @ xp.sin(v))
    xp.scan(lambda c, x: (c, xp.stop_gradient(x) * x), (), a)[1] ≡ held["a"] * a
    xp.scan(lambda c, x: (c * x, c), v, a[:1])[0] ≡ v * a[0]
    xp.scan(lambda c, x: (c * x, c), v, a[:0])[0] ≡ v + 0 * a[0]
    xp.update_slice(v, a[0, :2], [rows[3]]) ≡ xp.concatenate([v[:1], a[0, :2]])
    xp.linalg.solve_triangular(p, m, True) ≡ xp.linalg.solve(xp.tril(p), m)
    xp.while_loop(lambda x: x > 0, lambda x: xp.sqrt(x) - 1, 0 * v[0], 3) + v ≡ v
    xp.vmap(lambda x: xp.scan(lambda c, y: (c * y, None), 1.0, x)[0])(a) ≡ xp.prod(a, axis=1)
    xp.vmap(lambda x: x * xp.stop_gradient(x))(a) ≡ a * held["a"]
    xp.vmap(lambda x: v)(a) ≡ v + 0 * a
    xp.grad(lambda x: xp.sum(x * xp.sin(a)))(a) ≡ xp.sin(a)
    xp.grad(xp.logsumexp)(v) ≡ xp.softmax(v)
    xp.checkpoint(lambda x: x * xp.sin(v))(a) ≡ a * xp.sin(v)
"""


def conformance_faults():
    traps = [Case(*map(str.strip, line.split("≡"))) for line in TRAPS.strip().splitlines()]
    adapter = without_numba("float32")
    results = [suite.run(adapter, [case])[0] for case in [*traps, *CASES[::12]]]
    return [
        (each.case.expression, each.reason)
        for each in results
        if each.status == "failed" or (each.status != "ok" and each.case in traps)
    ]


def test_xp_has_numpys_values_and_their_derivatives(peer):
    assert peer("pytensor").call(conformance_faults) == []


def assert_same_as_autograd(adapter, implementation, point, op, options=None):
    outcomes = []
    autograd = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    for each, its_options in ((adapter, options), (autograd, None)):
        operation = make_operation(each, implementation, point, op, its_options)
        operation.complete()
        outcome = operation.read(operation.bind(operation.signature.put(point))())
        outcomes.append([outcome.value, *outcome.numbers])
    for got, want in zip(*outcomes, strict=True):
        np.testing.assert_allclose(got, want, 1e-8, 1e-10, err_msg=f"{implementation.name} {op}")


def compare_problems():
    adapter = without_numba()
    for module in (trimap, gemm, contraction, embedding, kalman, hmm, ode):
        problem = getattr(module, module.__name__.rpartition(".")[2])
        inputs = module.inputs(np.random.default_rng(0), **problem.sizes["tiny"])
        point = InputValues(inputs, tuple(problem.wrt)).cast("float64")
        assert_same_as_autograd(adapter, problem.definition, point, "gradient")


def test_the_built_in_problems_have_autograds_gradients(peer):
    peer("pytensor").call(compare_problems)


def rows(xp, w, data):
    return xp.logsumexp(xp.sin(data * w), axis=1)


def loss(xp, w, data):
    return xp.sum(rows(xp, w, data) ** 2)


def looped(xp, w, data):
    return xp.sum(xp.scan(lambda c, x: (xp.sin(c * x) * w, None), w, data)[0])


def compare_operators():
    adapter, rng = without_numba(), np.random.default_rng(0)
    point = InputValues({"w": rng.normal(size=3), "data": rng.normal(size=(4, 3))}, ("w",))
    for function, op, options in [
        (rows, "value", {}),
        (rows, "jvp", {}),
        (rows, "vjp", {}),
        (rows, "jacobian", {"chunk": 3}),
        (loss, "hvp", {"order": "forward-over-reverse"}),
        (loss, "hessian", {}),
        (loss, "per-example", {"batching": "vmap"}),
        (looped, "hessian", {}),
    ]:
        at = point.seeded(OPERATORS[op], (4,) if function is rows else (), 0).cast("float64")
        at = replace(at, batch=("data",)) if op == "per-example" else at
        implementation = Implementation(function.__name__, function, "variant")
        assert_same_as_autograd(adapter, implementation, at, op, options)


def test_the_other_operators_agree_with_autograd(peer):
    peer("pytensor").call(compare_operators)


X = np.array([0.3, 0.5, 0.7])


def gradient_of(adapter, f):
    """Of the sum of `f(x, data)`, at x = X and data = 2·X."""
    bind = adapter.gradient(lambda variables, constants: f(*variables, *constants).sum())
    _, [gradient] = bind((X,), (2 * X,))()
    return gradient


def check_rules_and_refusals():
    adapter = without_numba()
    xp = adapter.xp

    def tripled(x, data):
        """Its `fwd` calls it, it has a closure, and it takes and returns an integer."""
        ruled = xp.custom_vjp(lambda x, n: (xp.sin(x) * data, n + 1))
        ruled.defvjp(
            lambda x, n: (ruled(x, n), x), lambda x, seeds: (3 * seeds[0] * xp.cos(x) * data, None)
        )
        return ruled(x, xp.argmax(data))[0]

    for f in (
        tripled,
        lambda x, data: xp.vmap(tripled)(x, data),
        lambda x, data: xp.scan(lambda c, row: (c, tripled(*row)), (), (x, data))[1],
    ):
        np.testing.assert_allclose(gradient_of(adapter, f), 6 * np.cos(X) * X)

    for code, f in {
        "pytensor-needs-numbers": lambda x, _: x if x[0] > 0 else -x,
        "pytensor-shape-from-values": lambda x, _: x[x > 0.4],
        "pytensor-has-no-complex-gradient": lambda x, _: xp.abs(x * 1j),
        "pytensor-unbounded-loop": lambda x, _: xp.while_loop(lambda s: s[0] < 1, xp.exp, x),
    }.items():
        with pytest.raises(UnsupportedError) as raised:
            gradient_of(adapter, f)
        assert diagnostic_of(raised.value).code == code


def test_custom_rules_are_kept_and_limits_are_named(peer):
    peer("pytensor").call(check_rules_and_refusals)


def compilations_after_each_call():
    adapter = without_numba()
    bind, counts = adapter.gradient(lambda x, _: (x[0] * x[0]).sum()), []
    for x in (X, 2 * X, X[:2], X):
        np.testing.assert_allclose(bind((x,), ())()[1][0], 2 * x)
        counts.append(adapter.compilations())
    return counts


def test_it_compiles_once_for_each_shape(peer):
    assert peer("pytensor").call(compilations_after_each_call) == [1, 1, 2, 2]


OWN_STYLE = """
import gradmark
import numpy as np
import pytensor
import pytensor.tensor as pt

scale = pytensor.shared(np.arange(5.0))

@gradmark.problem(lambda rng: {"x": rng.normal(size=5)}, wrt="x", using="pytensor")
def own_style(x):
    return pt.sum(pt.tanh(scale * x)) / x.shape[0].astype(x.dtype)
"""


def test_numba_compiles_code_in_pytensors_own_style(peer, forking, tmp_path):
    peer("pytensor")
    (tmp_path / "own.py").write_text(OWN_STYLE)
    [cell] = forking.cells(f"check --problem {tmp_path / 'own.py'} --backend pytensor-reverse")
    assert cell["status"] == "ok", cell["reason"]
