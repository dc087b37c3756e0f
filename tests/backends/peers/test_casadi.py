"""The backend `casadi-reverse`. A function that `peer` calls runs where CasADi is installed."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import suite
from gradmark.backends.conformance.cases import CASES, Case
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.settings import Settings

pytestmark = pytest.mark.slow

# Where this backend takes a path that the conformance suite's small cases do not.
OWN_CASES = """
    t[:, xp.argmax(a, axis=1), None, xp.argmin(m[:2, :2], axis=0)]
    t[..., xp.argmax(m[:2], axis=0) - 2]
    xp.scatter_add(m, xp.argmax(a, axis=1), b)
    xp.scatter_add(xp.tile(m, (1, 6)), back, xp.tile(m * m, (1, 6)))
    v[back < 0]
    xp.scan(lambda c, i: (c * m[i], c[i]), v, rows[:2])[1] ≡ xp.stack([v[2], v[0] * m[2, 0]])
    xp.scan(lambda c, _: (c * (1 + v / 500), c), v, length=437)[1][-1] ≡ v * (1 + v / 500) ** 436
    xp.scan(lambda c, x: (c + x, c), v, xp.tile(v, (301, 1)), reverse=True)[1][0] ≡ 301 * v
    xp.scan(lambda c, x: (c * xp.stop_gradient(c), None), v, length=1)[0] ≡ v * held["v"]
    xp.vmap(lambda x, i: x[i])(a, rows[:2]) ≡ a[[0, 1], [2, 0]]
    xp.vmap(_doubled(xp.custom_vjp(lambda x, y: x * y)))(a, b) ≡ 2 * a * b - held["a"] * held["b"]
    xp.grad(lambda x: xp.scan(lambda c, y: (c * y * x, None), x, v[:1])[0])(v[1]) ≡ 2 * v[0] * v[1]
    xp.grad(lambda x: xp.sum(xp.tile(x, (9, 11)) @ xp.tile(m, (11, 9))))(p) ≡ 891 * (p**0 @ m.T)
    xp.einsum("ijkl,jl->ik", xp.tile(t[..., None] / 99, (1, 1, 10, 1100)), xp.tile(m[:, :1], 1100))
    xp.einsum("ijk,kj,j,ab->ia", t, a, v, m) + xp.einsum("ij,ij->", a[:1], b)
    xp.swapaxes(t, 1, 2)[:, None] @ t
    xp.linalg.solve(xp.kron(p, p), xp.ravel(m))
    xp.linalg.det(xp.stack([p[::-1], m, p[[1, 2, 0]]]))
    xp.logsumexp(xp.stack([0 * a, 1000 + a, a, a - xp.inf]), axis=0)
    xp.logaddexp(a, a) + xp.logaddexp(-xp.inf, b) + xp.expit(-2000 * a)
    (rows - 2) // 3 + (rows - 2) % -3 + xp.astype(xp.round(xp.arange(-1.5, 2)), xp.int64)
    xp.where(xp.sqrt(xp.floor(4 * a) - 2) != xp.sqrt(xp.floor(4 * a) - 2), a, b)
    xp.sum(a[:, :0], axis=1) + xp.prod(a[:, :0], axis=1) + xp.concatenate([v[:0], v[:2]])
"""


def new_adapter(compiler=None):
    if compiler:
        os.environ["CC"] = compiler
    return load_adapter(Settings(BACKENDS["casadi-reverse"]))


def notes_of(adapter):
    return [str(note) for note in adapter.parts.report.remarks()]


def results_in_the_virtual_machine():
    adapter = new_adapter("no-such-compiler")
    own = [Case(*map(str.strip, line.split("≡"))) for line in OWN_CASES.strip().splitlines()]
    results = [suite.run(adapter, [case])[0] for case in (*CASES, *own)]
    missed = [(it.status, it.case.expression, it.reason) for it in results if it.status != "ok"]
    return missed, notes_of(adapter)


def test_without_a_c_compiler_it_is_right_and_lacks_only_what_casadi_does(peer):
    missed, notes = peer("casadi").call(results_in_the_virtual_machine)
    lacking = ("1j", "fft", "sort", "pinv", "eig", "svd", "qr")
    for status, expression, reason in missed:
        assert status == "unsupported", (expression, reason)
        assert any(name in expression for name in lacking), (expression, reason)
    assert any("virtual machine, because there is no no-such-compiler" in note for note in notes)


def special_functions(x):
    adapter = new_adapter("no-such-compiler")
    x.flags.writeable = False
    names = ("erfc", "gammaln", "digamma")
    return {name: adapter.compile(getattr(adapter.xp, name))(x) for name in names}


def test_the_special_functions_keep_their_digits(peer):
    x = np.concatenate([-np.geomspace(1e-3, 20.3, 30), np.geomspace(1e-9, 25, 60), [2.0001, 1e9]])
    for name, got in peer("casadi").call(special_functions, x).items():
        floor = 0 if name == "erfc" else 1e-13  # the others have zeros
        np.testing.assert_allclose(got, getattr(scipy.special, name)(x), rtol=1e-12, atol=floor)


def gradients_at_changing_indices(batches):
    adapter = new_adapter("no-such-compiler")
    bind = adapter.gradient(lambda x, rest: adapter.xp.sum(x[0][rest[0]] * rest[1]))
    calls = [bind((np.ones(4),), (index, np.array([at, 1]))) for at, index in enumerate(batches)]
    results = [call() for call in [*calls, *calls]]
    return [gradient for _, (gradient,) in results], adapter.compilations()


def test_indices_are_compiled_in_until_they_keep_changing(peer):
    """Integers that are not indices stay inputs, and calls do not share their results."""
    batches = np.array([[0, 1], [0, 1], [1, 1], [2, 0], [3, -1], [-4, 2], [3, 1], [0, 1]])
    gradients, compilations = peer("casadi").call(gradients_at_changing_indices, batches)
    expected = [np.bincount(index % 4, [at, 1], 4) for at, index in enumerate(batches)]
    np.testing.assert_array_equal(gradients, expected + expected)
    assert compilations == 4


def forms_and_files():
    def unrolled(x):
        for _ in range(2100):
            x = adapter.xp.sin(x) + 1
        return x

    def looped(x):
        return adapter.xp.scan(lambda c, _: (adapter.xp.sin(c) * c + 1, None), x, length=9000)[0]

    notes = []
    for f, size in [(abs, 3), (lambda x: x @ x, (30, 30)), (looped, 3), (unrolled, 3000)]:
        adapter = new_adapter()
        adapter.compile(f)(np.ones(size))
        notes += notes_of(adapter)
    adapter = new_adapter("false")
    assert adapter.compile(abs)(np.array(-2.0)) == 2
    return notes + notes_of(adapter), [each.name for each in Path().iterdir()]


def test_the_form_follows_the_size_and_leaves_no_file(peer):
    notes, files = peer("casadi").call(forms_and_files)
    assert notes[:4] == [
        "CasADi ran an SX graph, compiled as C",
        "CasADi ran an MX graph, compiled as C",
        "CasADi ran an MX graph that calls SX functions, compiled as C",
        "CasADi ran an MX graph in its virtual machine, because it is too large to compile as C",
    ]
    assert "the C compiler failed" in notes[4]
    assert files == ["call.pickle"]


def rules_and_refusals():
    adapter = new_adapter("no-such-compiler")
    xp, x = adapter.xp, np.array([1.0, 2.0])

    def pushed(f):
        return adapter.compile(lambda x: adapter.jvp(lambda at: f(at[0]), (x,), (x,))[1])(x)

    def with_rule(f, jvp=None):
        return xp.with_rule(f, lambda y: (f(y), None), lambda _, g: (g,), jvp)

    assert pushed(with_rule(xp.floor, lambda at, seeds: 3 * seeds[0])).tolist() == [3, 6]
    with pytest.raises(RuntimeError) as raised:
        pushed(with_rule(xp.floor))
    assert adapter.cannot(raised.value).code == "no-forward-rule"
    for f, words in [
        (lambda y: with_rule(lambda z: z * y)(y), "pass it as an argument"),
        (lambda y: y if y[0] > 0 else -y, "branch on it"),
        (lambda y: xp.while_loop(lambda z: z[0] < 3, lambda z: z + 1, y), "max_steps"),
    ]:
        with pytest.raises(UnsupportedError, match=words):
            pushed(f)


def test_a_rule_holds_in_forward_mode_and_what_cannot_be_traced_is_refused(peer):
    peer("casadi").call(rules_and_refusals)


def test_the_seven_problems_pass_their_checks(peer, project):
    peer("casadi")
    problems = "trimap,gemm,contraction,embedding,kalman,hmm,ode"
    variants = "trimap,gemm,einsum,embedding,kalman,hmm,scan"
    command = f"check --problem {problems} --variant {variants} --size tiny --backend casadi"
    cells = project.cells(command)
    assert {cell["problem"] for cell in cells} == set(problems.split(","))
    assert {cell["status"] for cell in cells} == {"ok"}


@pytest.mark.parametrize(
    "asked",
    [
        "gemm --variant gemm --op jvp",
        "gemm --variant gemm --op hessian",
        "brusselator --op jacobian --option sparse=true",
    ],
)
def test_other_operators_pass_their_checks(peer, project, asked):
    peer("casadi")
    cells = project.cells(f"check --problem {asked} --size tiny --backend casadi")
    assert {cell["status"] for cell in cells} == {"ok"}


def gradient_through_an_integrator():
    import casadi

    def decayed(rate):
        x, p = casadi.SX.sym("x"), casadi.SX.sym("p")
        equation, options = {"x": x, "p": p, "ode": -p * x}, {"abstol": 1e-12, "reltol": 1e-12}
        return casadi.integrator("decay", "cvodes", equation, 0, 1, options)(x0=1, p=rate)["xf"]

    adapter = load_adapter(Settings(BACKENDS["casadi-reverse"], using="casadi"))
    f = adapter.parts.user_code.under_options(decayed)
    _, [gradient] = adapter.gradient(lambda x, _: f(*x))((np.array(0.5),), ())()
    return gradient


def test_casadi_code_may_call_a_solver(peer):
    assert peer("casadi").call(gradient_through_an_integrator) == pytest.approx(-np.exp(-0.5))


def test_casadi_code_gets_matrices_and_its_memory_is_counted(peer, project):
    peer("casadi")
    source = """
        import casadi
        import gradmark

        def inputs(rng):
            return {"W": rng.normal(size=(3, 4)), "x": rng.normal(size=(5000, 4))}

        @gradmark.problem(inputs, wrt="W", using="casadi")
        def loss(W, x):
            return casadi.sumsqr(casadi.tanh(x @ W.T))
    """
    project.write("own.py", source)
    [cell] = project.cells("run --problem own.py --backend casadi")
    assert cell["status"] == "ok"
    assert cell["check"] == "full"
    assert cell["peak_bytes"] >= 5000 * 3 * 8  # the product alone
