"""TensorFlow's backends, against NumPy, autograd and closed forms."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import suite
from gradmark.backends.conformance.cases import CASES, Case
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.loading import load_problems
from gradmark.problems.operators import OPERATORS, ORDERS
from gradmark.worker.faults import diagnose
from gradmark.worker.meters import memory

pytestmark = pytest.mark.slow

REVERSE, XLA = "tensorflow-reverse", "tensorflow-xla"
X = np.array([0.3, 1.1, -0.7])
PROBLEMS = "trimap gemm contraction embedding kalman hmm ode".split()
TRAPS = [
    Case(*map(str.strip, line.split("≡")))
    for line in """
        0.1 * grid + grid / 3 + xp.where(a > 0.5, 0.1, 0.2) + xp.full((), 0.1) * a
        xp.sum((a > 0.5) * b) + xp.sum((a > 0.5) & ~(b > 0.5))
        t[0, :, back[:2]] + t[[1, 0], ..., 1] + t[:, back, [1, 0, -1]][::-1]
        m[rows - 3, None] + m[[True, False, True]]
        np.arange(3.0) * v + np.eye(3) @ v + v @ m.T
        xp.cumprod(v - held["v"][1])
        xp.checkpoint(lambda x: xp.sin(x * b))(a) ≡ xp.sin(a * b)
        xp.checkpoint(lambda x: xp.sin(v @ x))(a.T) ≡ xp.sin(a @ v)
        xp.linspace(v[0], a[0], 3) @ xp.triu(m, 1) + xp.tril(m) + xp.eye(3, k=-1)
        xp.grad(lambda x: xp.sum(x * a))(a) ≡ a
        xp.scan(lambda c, x: (c + x, None), 0, a)[0] ≡ a.sum(0)
        xp.switch(rows[1], [lambda y: (y * v,), lambda y: (xp.log(-y),)], a)[0] ≡ a * v
        xp.top_positions(a, 2) ≡ xp.argsort(-a)[:, :2]
        xp.nextafter(xp.stop_gradient(v), 2.0) > v ≡ v > 0
        xp.update_slice(m, a, (rows[3], 0)) ≡ xp.concatenate([m[:1], a])
        xp.scan(lambda c, x: (xp.checkpoint(lambda y: y * v)(c), None), a[0], b)[0] ≡ a[0] * v * v
        xp.scan(lambda c, x: (xp.scan(lambda d, y: (d * y, d), c, x)[0], c), 1.0, a)[0] ≡ a.prod()
    """.strip().splitlines()
]


def adapter_of(backend, dtype="float64"):
    return load_adapter(Settings(BACKENDS[backend], dtype))


def derivative(adapter, implementation, point, op="gradient", **options):
    operation = make_operation(adapter, implementation, point, op, options)
    operation.complete()
    outcome = operation.read(operation.bind(operation.signature.put(point))())
    return np.concatenate([outcome.value.ravel(), *map(np.ravel, outcome.derivative)])


def error_of(adapter, implementation, point, op="gradient", **options):
    """Relative to autograd's result."""
    want = derivative(adapter_of("autograd-reverse"), implementation, point, op)
    got = derivative(adapter, implementation, point, op, **options)
    return np.abs(got - want).max() / np.abs(want).max()


def at_tiny_size(name):
    problem = load_problems(name)[name]
    return problem.definition, InputValues.make(problem, problem.sizes["tiny"], 0, "float64")


def check_cases():
    results = suite.run(adapter_of(REVERSE), TRAPS)
    results += suite.run(adapter_of(XLA, "float32"), CASES[::16])
    assert [(it.case.expression, it.reason) for it in results if it.status != "ok"] == []


def check_problems():
    for name in PROBLEMS:
        assert error_of(adapter_of(REVERSE), *at_tiny_size(name)) < 1e-12, name
    assert error_of(adapter_of(XLA), *at_tiny_size("hmm")) < 1e-12


def check_operators():
    def waves(xp, x):
        return xp.sum(xp.sin(xp.take(x, [0, 2, 2]) * x))

    function, point = Implementation("f", waves, "variant"), InputValues({"x": X}, ("x",))
    ways = [(REVERSE, op, {}) for op in ("jvp", "vjp", "jacobian")]
    ways += [(REVERSE, "hvp", {"order": order}) for order in ORDERS]
    for backend, op, options in [*ways, (XLA, "hessian", {})]:
        seeded = point.seeded(OPERATORS[op], (), 0)
        assert error_of(adapter_of(backend), function, seeded, op, **options) < 1e-12, (op, options)


def check_windows():
    """Against sums over NumPy's sliding windows."""
    adapter, rng = adapter_of(REVERSE), np.random.default_rng(0)
    xp, x = adapter.xp, rng.normal(size=(1, 4, 6, 5))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)])[..., :-1]
    for groups, gap in [(1, 2), (2, 1), (4, 1)]:
        kernel = rng.normal(size=(8, 4 // groups, 2, 2))
        windows = sliding_window_view(padded, (gap + 1, gap + 1), (2, 3))
        windows = windows[0, :, ::2, ::2, ::gap, ::gap]
        pairs = zip(np.split(windows, groups), np.split(kernel, groups), strict=True)
        want = np.concatenate([np.einsum("chwij,ocij->ohw", *pair) for pair in pairs])
        options = (2, 2), ((1, 0), (0, -1)), (gap, gap), groups
        got = xp.convolve(adapter.put(x), adapter.put(kernel), *options)
        np.testing.assert_allclose(adapter.get(got)[0], want)
    windows = sliding_window_view(x, (2, 3), (2, 3))[:, :, ::2]
    for pool, reduce in [(xp.max_pool, np.max), (xp.average_pool, np.mean)]:
        got = pool(adapter.put(x), (2, 3), (2, 1))
        np.testing.assert_allclose(adapter.get(got), reduce(windows, (-2, -1)))


def check_tracing():
    """A negative index must not reach a graph that was traced for indices without any."""
    adapter = adapter_of(XLA)
    take, counts = adapter.compile(lambda x, index: x[index]), []
    for index in ([0, 1], [2, 2], [0, -1], [0, 1, 2]):
        got = take(adapter.put(X), adapter.put(np.array(index)))
        assert adapter.get(got).tolist() == X[index].tolist()
        counts.append(adapter.compilations())
    assert counts == [1, 1, 2, 3]


def check_memory():
    for backend in (REVERSE, XLA):
        adapter, x = adapter_of(backend), np.ones(1 << 18)
        call = adapter.binder(adapter.xp.sin)(adapter.put(x))
        call()
        peak = memory.peak(adapter, call, 2, Path.cwd())
        assert peak.method == "memray"
        assert x.nbytes <= peak.size < 1.1 * x.nbytes


def check_limits():
    def mapped_rule(xp, x):
        identity = xp.custom_vjp(lambda y: y)
        identity.defvjp(lambda y: (y, None), lambda _, cotangent: (2 * cotangent,))
        return xp.sum(xp.vmap(identity)(x))

    def unbounded(xp, x):
        return xp.sum(xp.while_loop(lambda y: y[0] < 9, lambda y: y * y + 1, x))

    def forward_loop(xp, x):
        return xp.grad(lambda y: xp.scan(lambda c, _: (c * y, c), y, length=2)[0], "forward")(x[0])

    def mapped_loop(xp, x):
        return xp.sum(xp.vmap(lambda y: xp.scan(lambda c, _: (c * y, c), y, length=2)[1])(x))

    for backend, function, remedy in [
        (REVERSE, mapped_rule, "drops a custom rule"),
        (REVERSE, lambda xp, x: x[0] if x[1] > 0 else x[2], "cannot branch"),
        (REVERSE, forward_loop, "forward mode for a loop"),
        (XLA, unbounded, "steps are bounded"),
        (XLA, mapped_loop, "cannot batch a loop"),
    ]:
        adapter, variant = adapter_of(backend), Implementation("f", function, "variant")
        with pytest.raises(Exception) as raised:
            derivative(adapter, variant, InputValues({"x": X}, ("x",)))
        cell = diagnose(raised.value, adapter)
        assert (cell.status, remedy in str(cell)) == ("unsupported", True), str(cell)


def check_all():
    """In one process, since importing TensorFlow takes longer than any of these."""
    check_cases()
    check_problems()
    check_operators()
    check_windows()
    check_tracing()
    check_memory()
    check_limits()


def test_the_adapter_gives_numpys_values_and_true_derivatives_or_says_why_not(peer):
    peer("tensorflow").call(check_all)


NATIVE = """
import tensorflow as tf
import gradmark

def inputs(rng):
    return {"x": tf.constant(rng.normal(size=4), tf.float32)}

@gradmark.problem(inputs, wrt="x")
def stepped(x):
    total = tf.zeros(())
    for t in tf.range(4):
        if x[t] > 0:
            total += tf.sin(x[t]) * tf.stop_gradient(x[0])
    return total + tf.constant(0.5) * tf.reduce_sum(x * x)

@tf.custom_gradient
def cube(x):
    return x**3, lambda cotangent: 2 * x * x * cotangent

@gradmark.problem(inputs, wrt="x", using="tensorflow")
def mistaken(x):
    return tf.reduce_sum(cube(x))

@gradmark.problem(inputs, wrt="x", using="tensorflow", surrogate=[cube])
def meant(x):
    return tf.reduce_sum(cube(x))
"""


def test_its_own_code_runs_with_autograph_and_is_checked(peer, forking):
    peer("tensorflow")
    (forking.folder / "own.py").write_text(NATIVE)
    command = f"check --problem own.py --backend {REVERSE} --dtype float32"
    cells = forking.by("problem", command, status=1)
    statuses = {name: cell["status"] for name, cell in cells.items()}
    assert statuses == {"stepped": "ok", "mistaken": "wrong", "meant": "ok"}
    assert "stops a gradient" in " ".join(cells["stepped"]["notes"])
